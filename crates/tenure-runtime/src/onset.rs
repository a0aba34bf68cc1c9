//! Tells when a job has got to work. Until then an earlier profile or trace stays as it is, so that it is not
//! lost to a misspelt name, a syntax error or `--help`.
//!
//! Work begins with the first tensor outside an `import`, with some MiB of anything else, or when imports have made
//! many tensors.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenure_os::per_process::PerProcess;

/// More than the constants of large libraries. A module that allocates this much is loading a model, or data.
const MOST_IMPORT_BYTES: usize = 32 << 20;
/// More than it takes to compile a script and read its arguments.
const MOST_OTHER_BYTES: usize = 4 << 20;

static IS_AWAITED: AtomicBool = AtomicBool::new(false);
static WAIT: PerProcess<Wait> = PerProcess::new();

struct Wait {
    /// Whether the calling thread is in an `import`. It is called only under the lock.
    is_importing: fn() -> bool,
    import_bytes: usize,
    other_bytes: usize,
}

pub fn await_work(is_importing: fn() -> bool) {
    WAIT.set(Wait { is_importing, import_bytes: 0, other_bytes: 0 });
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
    WAIT.take();
}

#[inline]
pub fn note_tensor(bytes: usize) {
    begin_if(|wait| {
        wait.import_bytes = wait.import_bytes.saturating_add(bytes);
        wait.import_bytes > MOST_IMPORT_BYTES || !(wait.is_importing)()
    });
}

#[inline]
pub fn note_other(bytes: usize) {
    begin_if(|wait| {
        wait.other_bytes = wait.other_bytes.saturating_add(if (wait.is_importing)() { 0 } else { bytes });
        wait.other_bytes > MOST_OTHER_BYTES
    });
}

#[inline]
fn begin_if(is_work: impl FnOnce(&mut Wait) -> bool) {
    if is_awaited() && WAIT.with(is_work) == Some(true) {
        begin();
    }
}

/// What to say of a file that was left alone.
pub fn notice(path: &std::path::Path) -> String {
    format!(
        "{} still holds an earlier run, since this one allocated next to nothing outside its imports",
        path.display()
    )
}
