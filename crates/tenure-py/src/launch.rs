//! `python -m tenure`.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use tenure_runtime::launch::{Library, Options, run};

/// Becomes the program, or returns an exit status and what to say.
#[pyfunction]
#[pyo3(signature = (command, library, *, profile = None, trace = None, limit = None, ram = None, spill_dir = None, report = false, cuda = false, compare = false))]
#[expect(clippy::too_many_arguments, reason = "they are keywords")]
pub fn launch(
    command: Vec<OsString>,
    library: PathBuf,
    profile: Option<PathBuf>,
    trace: Option<PathBuf>,
    limit: Option<String>,
    ram: Option<String>,
    spill_dir: Option<PathBuf>,
    report: bool,
    cuda: bool,
    compare: bool,
) -> (u8, Option<String>) {
    match run(
        &Options { profile, trace, limit, ram, spill_dir, report, cuda, compare },
        &command,
        Library::File(&library),
    ) {
        Ok(status) => (status, None),
        Err(failure) => (failure.status, Some(failure.message)),
    }
}
