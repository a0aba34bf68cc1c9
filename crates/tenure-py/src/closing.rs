//! The report and the trace that a process finishes as it ends. This needs no interpreter.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use tenure::Pool;
use tenure_output::{Kind, Output};
use tenure_profile::Ending;

use crate::hooks::small_arrays::SMALL_ARRAYS;
use crate::hooks::{FRAMEWORKS, torch_cuda};
use crate::pool::default_pool;
use crate::profile::onset;
use crate::stats::Stats;
use crate::trace_file::Recording;
use crate::{profile, redirection, termination, trace_file};

struct Closing {
    process: u32,
    pool: Pool,
    report: bool,
    trace: Option<(PathBuf, Recording)>,
    /// A child that never adds to this count, such as a helper of `multiprocessing`, leaves nothing.
    allocations_if_idle: Option<u64>,
}

fn current() -> MutexGuard<'static, Option<Closing>> {
    static CURRENT: Mutex<Option<Closing>> = Mutex::new(None);
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Refuses a job's trace and profile before either is touched. Earlier ones then stay until the job gets to work.
#[pyfunction]
pub fn check_outputs(
    py: Python<'_>,
    trace: Option<PathBuf>,
    profile: Option<PathBuf>,
    inputs: Vec<PathBuf>,
) -> PyResult<()> {
    let claim =
        |path: Option<PathBuf>, kind| path.map(|path| Output::claim(&path, kind, &inputs)).transpose();
    let outputs = [claim(trace, Kind::TRACE)?, claim(profile, profile::PROFILE)?];
    if outputs.iter().flatten().any(Output::has_content) {
        onset::await_work(py);
    }
    Ok(())
}

/// Asks for a report, a trace or both, besides what this process has asked for already.
#[pyfunction]
pub fn open(report: bool, trace: Option<PathBuf>, is_child: bool) -> PyResult<()> {
    let (pool, process) = (default_pool()?.0, std::process::id());
    if is_child {
        onset::begin();
    }
    let mut current = current();
    if current.take_if(|inherited| inherited.process != process).is_some() {
        pool.reset_peaks();
        FRAMEWORKS.iter().for_each(|framework| framework.reset_counts());
    }
    let allocations_if_idle = is_child.then(|| pool.stats().allocations);
    let closing = current.get_or_insert(Closing { process, pool, report, trace: None, allocations_if_idle });
    closing.report |= report;
    if let Some(path) = trace.filter(|_| closing.trace.is_none()) {
        let recording = Recording::start(&closing.pool, Output::claim(&path, Kind::TRACE, &[])?.grow()?)?;
        closing.trace = Some((path, recording));
        SMALL_ARRAYS.take_all();
    }
    Ok(())
}

/// Finishes everything before `SIGTERM` ends the process, unless the program handles that signal.
#[pyfunction]
pub fn close_when_terminated() {
    termination::run_first(|| {
        profile::finish(Ending::Terminated);
        finish();
    });
}

/// Mark the end of one iteration in the profile, and in the trace of `install` or `--trace`.
#[pyfunction]
pub fn step() {
    onset::begin();
    profile::step();
    current().iter().flat_map(|closing| &closing.trace).for_each(|(_, recording)| recording.step());
}

/// Called as the process exits.
#[pyfunction]
pub fn close() {
    onset::stop_watching();
    // On this thread, writing to a pipe that has no reader could end the process with `SIGPIPE`.
    match termination::spawn_without_signals(termination::THREAD, finish) {
        Ok(thread) => drop(thread.join()),
        Err(_) => finish(),
    }
    termination::end_if_signalled();
}

fn finish() {
    // Held to the end, so that the process does not exit while another thread is closing.
    let mut current = current();
    let Some(closing) = current.take_if(|closing| closing.process == std::process::id()) else { return };
    let is_idle = closing.allocations_if_idle == Some(closing.pool.stats().allocations);
    let mut text = String::new();
    if closing.report && !is_idle {
        text += &format!("tenure, process {}: {}\n", closing.process, Stats::with_frameworks(&closing.pool));
        for pool in torch_cuda::pools() {
            text += &format!("  {}: {}\n", pool.place(), Stats::new(pool.stats(), Vec::new()));
        }
    }
    if let Some((path, recording)) = closing.trace {
        match recording.finish() {
            _ if is_idle => drop(std::fs::remove_file(path)),
            Ok(()) if closing.report => text += &format!("  trace: {}\n", path.display()),
            Ok(()) => {}
            Err(error) if error.kind() == trace_file::SPARED => {
                text += &format!("tenure: warning: {}\n", onset::notice(&path))
            }
            Err(error) => text += &format!("tenure: cannot write {}: {error}\n", path.display()),
        }
    }
    // One write, so that the reports of several processes do not mix.
    redirection::report(&text);
}
