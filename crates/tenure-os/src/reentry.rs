//! The guard against re-entry. The runtime calls the C library, which may call `malloc`, which may be the runtime.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether the runtime reads or writes files inside `malloc`, in a program that may cancel its threads.
pub static DEFERS_CANCELLATION: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread may hold a lock of the runtime's. Its `malloc` and `mmap` then go straight on, unseen.
#[inline]
pub fn is_inside() -> bool {
    IS_INSIDE.get() || crate::fork::may_hold_locks()
}

/// Runs an action as the runtime's own.
#[inline]
pub fn inside<R>(action: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            IS_INSIDE.set(self.0);
        }
    }
    let _restore = Restore(IS_INSIDE.replace(true));
    if DEFERS_CANCELLATION.load(Relaxed) { apart(action) } else { action() }
}

#[cold]
fn apart<R>(action: impl FnOnce() -> R) -> R {
    crate::thread::uncancelled(action)
}
