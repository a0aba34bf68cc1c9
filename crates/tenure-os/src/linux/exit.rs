//! Hearing of a process's end.

use std::ffi::c_void;
use std::ptr;

/// Calls a function with the exit status, before the handlers that were registered earlier.
pub fn on_exit(action: fn(u8)) -> bool {
    type Handler = extern "C" fn(i32, *mut c_void);
    extern "C" fn call(status: i32, action: *mut c_void) {
        // SAFETY: it is the argument that was registered below.
        unsafe { std::mem::transmute::<*mut c_void, fn(u8)>(action)(status as u8) }
    }
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn on_exit(handler: Handler, argument: *mut c_void) -> i32;
        }
        // SAFETY: that is the signature in glibc. This library is never unloaded.
        unsafe { on_exit(call, action as *mut c_void) == 0 }
    }
    #[cfg(not(target_env = "gnu"))]
    {
        let _: (Handler, _) = (call, action);
        false
    }
}

/// A function that is called if a thread ends while the process goes on, as with `pthread_exit`.
#[derive(Clone, Copy)]
pub struct OnThreadExit(libc::pthread_key_t);

impl OnThreadExit {
    pub fn new(action: extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: the call only writes the key.
        (unsafe { libc::pthread_key_create(&mut key, Some(action)) } == 0).then_some(Self(key))
    }

    /// Applies it to the calling thread.
    pub fn arm(self) {
        // SAFETY: the key exists, and its value is never read.
        unsafe { libc::pthread_setspecific(self.0, ptr::dangling()) };
    }
}
