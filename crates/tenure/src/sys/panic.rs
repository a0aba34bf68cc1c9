//! Calls into the application's code.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A back end may be the application's. Its panic becomes an error, so that it cannot unwind through a
/// change that is half made.
pub(crate) fn guarded<R>(call: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
    // The second catch is for a payload that panics as it drops.
    let outcome = catch_unwind(AssertUnwindSafe(|| catch_unwind(AssertUnwindSafe(call)).ok()));
    outcome
        .unwrap_or_else(|payload| {
            std::mem::forget(payload);
            None
        })
        .unwrap_or_else(|| Err(io::Error::other("it panicked")))
}
