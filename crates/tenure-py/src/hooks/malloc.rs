//! What a program frees to `malloc`, such as weights that it has repacked, would have been reused for
//! tensors. The pool cannot do that, so it goes back to the system.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use crate::system;

/// A thread looks once for each this many bytes that it allocates.
const STRIDE: u64 = 16 << 20;
/// A trim is due when peak RSS has risen by this share, so a steady loop pays for none.
const PEAK_SHARE: u64 = 64;

/// Trims if it is due, as a thread's total of allocated bytes goes from one figure to the other.
#[inline]
pub fn note_allocation(before: u64, after: u64) {
    let [before, after] = [before / STRIDE, after / STRIDE];
    // The total doubles often while a program starts, and seldom after.
    if before != after && (peak_has_risen() || after.leading_zeros() < before.leading_zeros()) {
        trim_malloc();
    }
}

#[cold]
fn peak_has_risen() -> bool {
    static DUE_AT: AtomicU64 = AtomicU64::new(0);
    let peak = system::peak_resident_bytes();
    DUE_AT.fetch_update(Relaxed, Relaxed, |due| (peak > due).then_some(peak + peak / PEAK_SHARE)).is_ok()
}

/// Gives the system the memory that is free in `malloc`.
#[cold]
#[pyfunction]
pub fn trim_malloc() {
    // SAFETY: it releases only free memory.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
