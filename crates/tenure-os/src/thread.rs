//! Background threads that stay out of the program's way.

use std::io;

/// Starts a thread that takes none of the program's signals, and that nothing joins.
///
/// The standard library would take the dynamic linker's lock on the caller, which may be inside `malloc` while a library's
/// constructor waits for it.
#[cfg(target_os = "linux")]
pub fn spawn(name: &'static str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    use std::ffi::c_void;
    use std::{mem, panic, ptr};

    const STACK_BYTES: usize = 2 << 20;
    type Body = Box<dyn FnOnce() + Send>;
    extern "C" fn run(body: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box that was given up below.
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(unsafe { Box::from_raw(body.cast::<Body>()) }));
        ptr::null_mut()
    }
    let body: *mut Body = Box::into_raw(Box::new(Box::new(move || {
        let _ = std::ffi::CString::new(name).map(|name| rustix::thread::set_name(&name));
        body()
    })));
    // SAFETY: zeroed sets and attributes are valid to initialise, and this thread's mask is put back. The box goes to the
    // new thread, if there is one.
    unsafe {
        let (mut all, mut before, mut attributes, mut thread) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK_BYTES);
        let mut status = libc::pthread_create(&mut thread, &attributes, run, body.cast());
        if status == libc::EINVAL {
            // The program's thread-local variables need a larger stack.
            status = libc::pthread_create(&mut thread, ptr::null(), run, body.cast());
        }
        libc::pthread_attr_destroy(&mut attributes);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        if status != 0 {
            drop(Box::from_raw(body));
            return Err(io::Error::from_raw_os_error(status));
        }
        libc::pthread_detach(thread);
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn spawn(name: &'static str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(body).map(drop)
}

/// Runs an action that `pthread_cancel` cannot end. `malloc` must never be where a thread is cancelled, and reading a file
/// or sleeping would make it so.
pub fn uncancelled<R>(action: impl FnOnce() -> R) -> R {
    #[cfg(target_os = "linux")]
    {
        unsafe extern "C" {
            safe fn pthread_setcancelstate(state: i32, before: &mut i32) -> i32;
        }
        const DISABLE: i32 = 1;
        let mut before = 0;
        pthread_setcancelstate(DISABLE, &mut before);
        let result = action();
        pthread_setcancelstate(before, &mut 0);
        result
    }
    #[cfg(not(target_os = "linux"))]
    action()
}

/// The system's id of the calling thread, or -1 where tenure has no use for it.
pub fn id() -> i32 {
    #[cfg(target_os = "linux")]
    return rustix::thread::gettid().as_raw_nonzero().get();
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
pub fn leave_descriptors() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: the table is copied before anything is closed, so other threads' descriptors stay open.
    // This thread is new, and holds none.
    return unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0;
    #[cfg(not(target_os = "linux"))]
    false
}
