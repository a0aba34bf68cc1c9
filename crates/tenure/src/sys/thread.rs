//! Background threads that stay out of the program's way.

use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a thread that takes none of the program's signals.
pub(crate) fn spawn<R: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> R + Send + 'static,
) -> io::Result<JoinHandle<R>> {
    with_signals_blocked(|| Builder::new().name(name.to_owned()).spawn(body))
}

#[cfg(unix)]
fn with_signals_blocked<R>(run: impl FnOnce() -> R) -> R {
    // SAFETY: zeroed signal sets are valid, and the thread's mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = run();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

#[cfg(not(unix))]
fn with_signals_blocked<R>(run: impl FnOnce() -> R) -> R {
    run()
}
