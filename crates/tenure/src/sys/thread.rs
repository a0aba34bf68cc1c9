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

/// The system's id of the calling thread, or -1 where tenure has no use for it.
pub(crate) fn id() -> i32 {
    #[cfg(target_os = "linux")]
    // SAFETY: the call only reads a value.
    return unsafe { libc::syscall(libc::SYS_gettid) } as i32;
    #[cfg(not(target_os = "linux"))]
    -1
}

/// Whether the process still has a thread with this id.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn exists(id: i32) -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: signal 0 is never sent.
    return unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) } == 0;
    #[cfg(not(target_os = "linux"))]
    false
}

/// Gives the calling thread an empty table of descriptors of its own. False if the system cannot.
pub(crate) fn leave_descriptors() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: the table is copied before anything is closed, so other threads' descriptors stay open.
    // This thread is new, and holds none.
    return unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0;
    #[cfg(not(target_os = "linux"))]
    false
}
