//! The report and the trace of this process.

use std::path::PathBuf;

use pyo3::prelude::*;
use tenure_os::standard_error;
use tenure_runtime::job::Job;
use tenure_runtime::{onset, recording};

use crate::errors::OrRaise;
use crate::profile;
use crate::small_arrays::SMALL_ARRAYS;

/// Whether another process leads this one's job.
#[pyfunction]
pub fn follows() -> bool {
    Job::from_env().follows()
}

/// Refuses a job's trace and profile before either is touched. Earlier ones then stay until the job gets to work.
#[pyfunction]
pub fn check_outputs(py: Python<'_>, arguments: Vec<PathBuf>) -> PyResult<()> {
    if recording::check_outputs(&Job::from_env(), &arguments)? {
        profile::prepare_interpreter(py);
        onset::await_work(profile::is_importing);
    }
    Ok(())
}

/// Asks for a report, a trace or both, besides what this process has asked for already.
#[pyfunction]
pub fn open(report: bool, trace: Option<PathBuf>, is_child: bool) -> PyResult<()> {
    recording::open(report, trace.as_deref(), is_child, true).or_raise()?;
    trace.inspect(|_| SMALL_ARRAYS.take_all());
    Ok(())
}

#[pyfunction]
pub fn close_when_terminated() {
    recording::finish_when_terminated();
}

/// Mark the end of one iteration in the profile, and in the trace of `install` or `--trace`.
#[pyfunction]
pub fn step() {
    recording::step();
}

/// Called as the process exits.
#[pyfunction]
pub fn close() {
    recording::finish(None);
}

/// Takes what descriptor 2 is now for standard error.
#[pyfunction]
pub fn note_standard_error() {
    standard_error::note();
}

/// Whether descriptor 2 may be written to.
#[pyfunction]
pub fn has_standard_error() -> bool {
    standard_error::is_known()
}
