//! What a profile needs of Python: its stacks, its small objects, and looks at its variables.

mod gil;
mod inspector;
mod interpreter;
mod look;
mod objects;
mod packages;
mod python_stack;
mod threads;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use tenure_os::per_process::PerProcess;
use tenure_os::reentry::inside;
use tenure_os::standard_error::warn;
use tenure_profile::{Ending, Process};
use tenure_runtime::heap;
use tenure_runtime::job::Job;
use tenure_runtime::profile::{self, Language, StackReader, Subject, with_recorder};

use crate::modules;
use crate::small_arrays::SMALL_ARRAYS;
use interpreter::Interpreter;
use python_stack::PythonStack;
pub use python_stack::set_module_call;
pub use threads::Threads;

/// What the user knows some files as.
static FILE_NAMES: PerProcess<HashMap<String, String>> = PerProcess::new();

struct CPython;

impl Language for CPython {
    fn reader(&self) -> Box<dyn StackReader> {
        Box::new(PythonStack::default())
    }

    fn innermost_frame(&self) -> usize {
        Interpreter::get().and_then(|it| it.own_frames().next()).map_or(0, |frame| frame.address())
    }

    fn complete(&self, process: &mut Process) {
        FILE_NAMES.with(|names| process.rename_files(|file| names.get(file).cloned()));
    }
}

/// Whether Python's frames can be read. It must be called from Python code.
pub fn prepare_interpreter(py: Python<'_>) -> bool {
    let forget = |code| _ = python_stack::with(|stack| stack.forget(code));
    Interpreter::prepare(py, forget).inspect(|interpreter| threads::prepare(py, interpreter)).is_some()
}

/// Whether the calling thread is in an `import`.
pub fn is_importing() -> bool {
    Interpreter::get().is_some_and(|interpreter| interpreter.own_frames().any(|frame| frame.is_import()))
}

#[pyfunction]
pub fn is_profiling() -> bool {
    profile::is_profiling()
}

/// Starts to record this process. Returns the file's path, which is another if a running job has this one, or `None` if
/// it can be no profile. A temporary one is not left to the first rank.
#[pyfunction]
pub fn start_profile(
    py: Python<'_>,
    path: PathBuf,
    is_child: bool,
    is_temporary: bool,
    command: &str,
) -> PyResult<Option<std::ffi::OsString>> {
    let (job, is_nested) = (&Job::from_env(), is_profiling());
    let is_first = !is_child && (is_temporary || job.is_first_rank);
    if !prepare_interpreter(py) && is_first {
        warn("the profile will have no lines: tenure reads the stacks of CPython 3.11.1 to 3.14");
    }
    heap::listen();
    let started = profile::start(
        &path,
        &Subject { job, is_first, is_child, command, language: &CPython, on_each_poll: heap::catch_up },
    )?;
    if started.is_some() && !is_nested {
        objects::hook(py);
        SMALL_ARRAYS.take_all();
        job.has_threads.then(inspector::start);
    }
    Ok(started.map(|path| path.into_os_string()))
}

/// Takes a last look at the program, and records no more.
fn stop(py: Python<'_>) {
    if py.detach(profile::stop) {
        inspector::finish(py);
    }
}

/// For `gc.callbacks`.
#[pyfunction]
pub fn note_collection(phase: &str, _figures: &Bound<'_, PyAny>) {
    profile::collecting(phase == "start");
}

/// Gives files other names, in the profiles that end from now on.
#[pyfunction]
pub fn name_files(names: HashMap<String, String>) {
    FILE_NAMES.set(names);
}

fn ending_of(error: &Bound<'_, PyAny>) -> Ending {
    match () {
        () if error.is_none() => Ending::Status(0),
        () if error.is_instance_of::<PyKeyboardInterrupt>() => Ending::Interrupted,
        () => Ending::Exception,
    }
}

/// Ends the innermost profile of a process that goes on. `error` is what passes through it, if anything.
#[pyfunction]
pub fn end_profile(py: Python<'_>, error: &Bound<'_, PyAny>) {
    if with_recorder(|recorder| recorder.journal.has_inner()) == Some(true) {
        inside(|| inspector::take_last_look(py));
        profile::finish_nested(ending_of(error));
    } else {
        stop(py);
        profile::finish(ending_of(error));
    }
}

/// Called before the process exits at once with a status, and from `atexit`, when that is not known yet.
#[pyfunction]
#[pyo3(signature = (status = None))]
pub fn end_profile_at_exit(py: Python<'_>, status: Option<u8>) {
    static WILL_HEAR: OnceLock<bool> = OnceLock::new();
    stop(py);
    // After Ctrl-C, Python ends itself with the signal. A prompt goes on.
    let system = modules::globals(py, "sys").filter(|it| modules::item(it, "ps1").is_none());
    let last = system.and_then(|it| modules::item(&it, "last_value")).map(|error| ending_of(&error));
    let listen = || tenure_os::exit::on_exit(|status| profile::finish(Ending::Status(status)));
    match status.map(Ending::Status).or(last.filter(|&it| it == Ending::Interrupted)) {
        Some(ending) => profile::finish(ending),
        None if is_profiling() && !WILL_HEAR.get_or_init(listen) => profile::finish(Ending::Status(0)),
        None => {}
    }
}
