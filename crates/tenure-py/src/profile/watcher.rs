//! What is too slow for an allocation, or needs the GIL. A thread does it now and then.

use std::time::{Duration, Instant};
use std::{mem, thread};

use pyo3::prelude::*;
use tenure::worker::{Paused, Shift, Worker};
use tenure::{Manager, Place};
use tenure_profile::{Frame, FrameId, Record};

use super::recorder::Recorder;
use super::variables::Variables;
use super::{RECORDER, findings};
use crate::{modules, system};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// Each job pauses this many times as long as it took.
const PAUSE: u32 = 300;
/// A short program gets this much time for each job before the pauses begin.
const HEAD_START: Duration = Duration::from_millis(3);

/// Keeps a job to its share of the time.
struct Pace {
    due: Instant,
}

impl Pace {
    fn new() -> Self {
        let now = Instant::now();
        Self { due: now.checked_sub(HEAD_START * PAUSE).unwrap_or(now) }
    }

    fn run(&mut self, job: impl FnOnce()) {
        if self.due <= Instant::now() {
            let start = system::thread_time();
            job();
            self.due = self.due.max(Self::new().due) + (system::thread_time() - start) * PAUSE;
        }
    }
}

/// `None` if there is no thread to be had. It ends when the recording stops.
pub fn start() -> Option<Worker<()>> {
    let mut paces = [(); 3].map(|()| Pace::new());
    Worker::spawn("tenure-profile", move |shift| watch(shift, &mut paces)).ok()
}

fn watch(shift: &Shift, [samples, names, looks]: &mut [Pace; 3]) -> Result<(), Paused> {
    system::leave_descriptors();
    RECORDER.with(|recorder| recorder.watcher = Some(thread::current()));
    let wishes = |recorder: &mut Recorder| {
        recorder.journal.beat();
        let wishes = (!recorder.attribution.python.new_modules.is_empty(), recorder.wants_look);
        (!recorder.is_stopped).then_some(wishes)
    };
    while let Some((wants_names, wants_look)) = RECORDER.with(wishes).flatten() {
        if wants_names {
            names.run(|| _ = Python::try_attach(name_modules));
        }
        if wants_look {
            looks.run(|| _ = Python::try_attach(look));
        }
        samples.run(sample);
        shift.sleep(SAMPLE_INTERVAL)?;
    }
    Ok(())
}

/// Measures RSS, and what the pools have held.
pub fn sample() {
    let Some((pages, places)) = RECORDER.with(|recorder| {
        let accounts = recorder.journal.process().accounts.iter();
        (recorder.pages.clone(), accounts.map(|it| (it.place, it.peak_reserved_bytes)).collect::<Vec<_>>())
    }) else {
        return;
    };
    if let Some(sample) = pages.measure() {
        RECORDER.with(|recorder| recorder.sampled(sample));
    }
    for (place, known) in places {
        let pool = Manager::global().pool(match place {
            tenure_profile::Place::Host => Place::Host,
            tenure_profile::Place::Device(number) => Place::Device(number.into()),
        });
        if let Some(bytes) =
            pool.ok().map(|it| it.stats().reserved_bytes as u64).filter(|&it| Some(it) > known)
        {
            RECORDER.with(|recorder| recorder.journal.add(Record::Reserved(place, bytes)));
        }
    }
}

/// Finds the paths of the modules that have run since the last time.
pub fn name_modules(py: Python<'_>) {
    let modules = RECORDER.with(|recorder| mem::take(&mut recorder.attribution.python.new_modules));
    let Some(modules) = modules.filter(|modules| !modules.is_empty()) else { return };
    let paths = Variables::new(py).module_paths();
    describe(modules.iter().filter_map(|(module, frame)| Some((*frame, paths.get(module)?))));
}

/// Finds how the program's variables hold its blocks.
pub fn look(py: Python<'_>) {
    let variables = Variables::new(py);
    let holders = variables.holders();
    RECORDER.with(|recorder| {
        recorder.wants_look = false;
        let found = findings::update(recorder.journal.process(), &recorder.blocks, &variables, holders);
        recorder.journal.add(Record::Findings(found));
    });
}

/// A notebook's cells are no files. Their source is in Python's `linecache`.
pub fn find_sources(py: Python<'_>) {
    let Some(cache) = modules::loaded(py, "linecache") else { return };
    let lacking = RECORDER.with(|recorder| {
        let frames = (0..).zip(recorder.journal.process().stacks.frames());
        let lacking = frames.filter(|(_, frame)| frame.detail.is_empty() && frame.is_own());
        lacking.map(|(id, frame)| (id, frame.file.clone(), frame.line)).collect::<Vec<_>>()
    });
    let source = |file, line| cache.call_method1("getline", (file, line)).ok()?.extract::<String>().ok();
    let sources =
        lacking.into_iter().flatten().filter_map(|(id, file, line)| Some((id, source(file, line)?)));
    describe(sources.collect::<Vec<_>>());
}

fn describe(details: impl IntoIterator<Item = (FrameId, impl AsRef<str>)>) {
    RECORDER.with(|recorder| {
        for (frame, detail) in details {
            recorder.journal.add(Record::Detail(frame, Frame::clip(detail.as_ref().trim())));
        }
    });
}
