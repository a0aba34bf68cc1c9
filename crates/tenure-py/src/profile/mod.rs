//! The profiler: a layer beside the hooks that notes which stack made each block. The pool knows
//! nothing of it.
//!
//! The recorder's lock is taken with or without the GIL. So nothing that holds it may wait for the GIL
//! or run Python code.

mod attribution;
mod autograd;
mod blocks;
mod bus_errors;
mod earlier;
mod files;
mod findings;
mod interpreter;
mod journal;
mod mapping;
mod names;
pub mod onset;
mod python_stack;
mod recorder;
mod resident;
mod tensors;
mod variables;
mod watcher;

use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::time::SystemTime;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tenure::worker::Worker;
use tenure_output::Output;
pub use tenure_profile::Place;
use tenure_profile::{Ending, Frame, Identity, Process, Record};

use crate::per_process::PerProcess;
use crate::redirection::warn;
use crate::system;
use autograd::Evaluation;
pub use earlier::has_recorded_since;
use files::Files;
pub use files::PROFILE;
use interpreter::Interpreter;
use journal::Journal;
pub use python_stack::set_module_call;
use recorder::Recorder;

static RECORDER: PerProcess<Recorder> = PerProcess::new();
static WATCHER: PerProcess<Worker<()>> = PerProcess::new();

#[inline]
fn record<R>(call: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let mut recorder = RECORDER.lock()?;
    let running = recorder.as_mut().filter(|recorder| !recorder.is_stopped)?;
    let (result, warning) = (call(running), running.journal.take_warning());
    drop(recorder);
    warning.inspect(|text| warn(text));
    Some(result)
}

/// Called after a block is allocated.
#[inline]
pub fn allocated(place: Place, address: usize, bytes: usize) {
    onset::allocated(bytes);
    record(|recorder| recorder.allocated(place, address, bytes, None));
}

/// Called before a block is freed, since another thread may get its address at once.
#[inline]
pub fn freeing(place: Place, address: usize) {
    record(|recorder| recorder.freed(place, address));
}

/// Wraps the resizing of a block on the host.
pub fn resizing<E>(
    address: usize,
    bytes: usize,
    resize: impl FnOnce() -> Result<NonNull<u8>, E>,
) -> Result<NonNull<u8>, E> {
    let old = record(|recorder| recorder.blocks.remove(address)).flatten();
    let result = resize();
    record(|recorder| match (&result, old) {
        (Ok(block), _) => recorder.allocated(Place::Host, block.addr().get(), bytes, old),
        (Err(_), Some(old)) => _ = recorder.blocks.insert(address, old),
        (Err(_), None) => {}
    });
    result
}

/// Called when an allocation fails. Returns a sentence to add to its error, or nothing.
#[cold]
pub fn refused(place: Place, bytes: usize) -> String {
    onset::begin();
    record(|recorder| recorder.refused(place, bytes)).unwrap_or_default()
}

/// Called as PyTorch records an autograd node.
#[inline]
pub fn node_recorded(sequence: u64) {
    record(|recorder| recorder.attribution.node(&mut recorder.journal, sequence));
}

/// Wraps PyTorch's evaluation of an autograd node, which may throw.
pub fn evaluating(sequence: u64, evaluate: impl FnOnce()) {
    // Frames are read only while recording, which ends before the interpreter frees its threads.
    match record(|_| Interpreter::get()?.own_frames().next().map(|frame| frame.address())) {
        Some(outer_frame) => Evaluation::run(sequence, outer_frame.unwrap_or(0), evaluate),
        None => evaluate(),
    }
}

pub fn step() {
    record(|recorder| recorder.journal.add(Record::Step));
}

#[pyfunction]
pub fn is_profiling() -> bool {
    RECORDER.with(|_| ()).is_some()
}

/// Whether Python's frames can be read. It must be called from Python code.
fn prepare_interpreter(py: Python<'_>) -> bool {
    let forget = |code| _ = RECORDER.with(|recorder| recorder.attribution.python.forget(code));
    Interpreter::prepare(py, forget).is_some()
}

/// Starts to record this process, as the first of its job or as another. `watches` starts a thread.
/// Returns false if the path stands for a stream.
#[pyfunction]
pub fn start_profile(
    py: Python<'_>,
    path: PathBuf,
    is_first: bool,
    rank: Option<u32>,
    command: &str,
    watches: bool,
) -> PyResult<bool> {
    if is_profiling() {
        return Err(PyRuntimeError::new_err("this process is already being profiled"));
    }
    if !prepare_interpreter(py) && is_first {
        warn("the profile will have no lines: tenure reads the stacks of CPython 3.11.1 to 3.14");
    }
    let identity = Identity {
        pid: std::process::id(),
        parent: std::os::unix::process::parent_id(),
        start: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64),
        rank,
        command: Frame::clip(command),
    };
    let files = if is_first {
        let output = Output::claim(&path, PROFILE, &[])?;
        if output.is_stream() {
            return Ok(false);
        }
        earlier::check_ended(&output)?;
        Files::of_first(output)
    } else {
        // Only the first process has an earlier file to spare.
        onset::begin();
        Files::of_other(&path, &identity)
    };
    RECORDER.set(Recorder::new(Journal::new(Process::new(identity), files)?));
    // Without the thread there are fewer samples and names, and no less of anything else.
    watches.then(watcher::start).flatten().into_iter().for_each(|worker| WATCHER.set(worker));
    Ok(true)
}

/// Takes a last look at the program, and records no more.
fn stop(py: Python<'_>) {
    if record(|recorder| recorder.is_stopped = true).is_none() {
        return;
    }
    if let Some(worker) = WATCHER.lock().and_then(|mut worker| worker.take()) {
        py.detach(|| worker.join());
    }
    watcher::sample();
    watcher::name_modules(py);
    watcher::look(py);
    watcher::find_sources(py);
}

/// Writes the file for the last time. This needs no interpreter.
pub fn finish(ending: Ending) {
    // Held to the end, so that the process does not exit while another thread is writing.
    let Some(mut recorder) = RECORDER.lock() else { return };
    recorder.take().and_then(|recorder| recorder.journal.finish(ending)).inspect(|text| warn(text));
}

/// Ends the profile of a process that goes on, or is about to exit at once with a status.
#[pyfunction]
#[pyo3(signature = (status))]
pub fn end_profile(py: Python<'_>, status: Option<u8>) {
    stop(py);
    finish(status.map_or(Ending::Exception, Ending::Status));
}

/// Called from `atexit`, when the exit status is not known yet.
#[pyfunction]
pub fn end_profile_at_exit(py: Python<'_>) {
    static WILL_HEAR: OnceLock<bool> = OnceLock::new();
    stop(py);
    if is_profiling() && !WILL_HEAR.get_or_init(|| system::on_exit(|status| finish(Ending::Status(status)))) {
        finish(Ending::Status(0));
    }
}
