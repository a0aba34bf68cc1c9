//! Tells when a job has got to work. Until then an earlier profile or trace stays as it is, so that it is not
//! lost to a misspelt name, a syntax error or `--help`.
//!
//! Work begins with the first block that is allocated outside an `import`, or when imports have allocated much.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;

use super::interpreter::Interpreter;
use crate::per_process::PerProcess;

/// More than the constants of large libraries. A module that allocates this much is loading a model, or data.
const MOST_IMPORT_BYTES: usize = 32 << 20;

static IS_AWAITED: AtomicBool = AtomicBool::new(false);
/// Frames are read only under this lock, and only while it has a value.
static IMPORT_BYTES: PerProcess<usize> = PerProcess::new();

/// Must be called from Python code.
pub fn await_work(py: Python<'_>) {
    super::prepare_interpreter(py);
    IMPORT_BYTES.set(0);
    IS_AWAITED.store(true, Relaxed);
}

#[inline]
pub fn is_awaited() -> bool {
    IS_AWAITED.load(Relaxed)
}

pub fn begin() {
    IS_AWAITED.store(false, Relaxed);
}

/// Called before the interpreter frees its threads.
pub fn stop_watching() {
    IMPORT_BYTES.lock().map(|mut bytes| bytes.take());
}

#[inline]
pub fn allocated(bytes: usize) {
    if is_awaited() {
        judge(bytes);
    }
}

#[cold]
fn judge(bytes: usize) {
    IMPORT_BYTES.with(|total| {
        *total = total.saturating_add(bytes);
        let mut frames = Interpreter::get().into_iter().flat_map(Interpreter::own_frames);
        if *total > MOST_IMPORT_BYTES || !frames.any(|it| it.describe().file.starts_with("<frozen importlib"))
        {
            begin();
        }
    });
}

/// What to say of a file that was left alone.
pub fn notice(path: &std::path::Path) -> String {
    format!(
        "{} still holds an earlier run, since this one made no tensor or array outside its imports",
        path.display()
    )
}
