//! What needs the GIL. A thread does it now and then.

use std::time::Duration;
use std::{mem, thread};

use pyo3::prelude::*;
use tenure_os::pace::Pace;
use tenure_os::per_process::PerProcess;
use tenure_os::reentry::inside;
use tenure_os::worker::{Paused, Shift, Worker};
use tenure_profile::{Frame, FrameId, Record};
use tenure_runtime::profile::{Recorder, with_recorder};

use super::look::{self, Sources, Variables};
use super::python_stack;

const INTERVAL: Duration = Duration::from_millis(50);
/// Each job pauses this many times as long as it took.
const PAUSE: u32 = 100;

static INSPECTOR: PerProcess<Worker<()>> = PerProcess::new();

/// Without the thread there are fewer names and hints, and no less of anything else.
pub fn start() {
    let mut paces = [(); 2].map(|()| Pace::new(PAUSE));
    let worker = Worker::spawn("tenure-inspect", move |shift| inside(|| inspect(shift, &mut paces)));
    worker.into_iter().for_each(|worker| INSPECTOR.set(worker));
}

/// Called once the recording has stopped.
pub fn finish(py: Python<'_>) {
    INSPECTOR.take().map(|worker| py.detach(|| worker.join()));
    take_last_look(py);
}

pub fn take_last_look(py: Python<'_>) {
    name_modules(py);
    look(py);
    find_sources(py);
}

fn inspect(shift: &Shift, [names, looks]: &mut [Pace; 2]) -> Result<(), Paused> {
    tenure_os::thread::leave_descriptors();
    with_recorder(|recorder| recorder.inspector = Some(thread::current()));
    python_stack::with(|stack| stack.inspector = Some(thread::current()));
    let wish = |recorder: &mut Recorder| (!recorder.is_stopped).then_some(recorder.wants_look);
    while let Some(wants_look) = with_recorder(wish).flatten() {
        if python_stack::with(|stack| stack.new_modules.is_empty()) == Some(false) {
            names.run(|| Python::try_attach(name_modules));
        }
        if wants_look {
            looks.run(|| Python::try_attach(look));
        }
        shift.sleep(INTERVAL)?;
    }
    Ok(())
}

/// Finds the paths of the modules that have run since the last time.
fn name_modules(py: Python<'_>) {
    let modules = python_stack::with(|stack| mem::take(&mut stack.new_modules));
    let Some(modules) = modules.filter(|modules| !modules.is_empty()) else { return };
    let paths = look::module_paths(&Variables::new(py));
    describe(modules.iter().filter_map(|(module, frame)| Some((*frame, paths.get(module)?))));
}

/// Finds how the program's variables hold its blocks.
fn look(py: Python<'_>) {
    look::record(&Variables::new(py));
}

/// Finds the source of the lines that lie in no file.
fn find_sources(py: Python<'_>) {
    let lacking = with_recorder(|recorder| {
        let frames = (0..).zip(recorder.journal.process().stacks.frames());
        let lacking = frames.filter(|(_, frame)| frame.detail.is_empty() && frame.is_own());
        lacking.map(|(id, frame)| (id, frame.clone())).collect::<Vec<_>>()
    });
    let mut sources = Sources::new(py);
    let found =
        lacking.into_iter().flatten().filter_map(|(id, it)| Some((id, sources.of(&it).text_at(it.line)?)));
    describe(found.collect::<Vec<_>>());
}

fn describe(details: impl IntoIterator<Item = (FrameId, impl AsRef<str>)>) {
    with_recorder(|recorder| {
        for (frame, detail) in details {
            recorder.journal.add(Record::Detail(frame, Frame::clip(detail.as_ref().trim())));
        }
    });
}
