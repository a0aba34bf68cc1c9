//! Lets a child process finish its report when it gets `SIGTERM`, which is how `multiprocessing`
//! ends its workers. A program's own handler is left alone, and replaces this one.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::Read;
use std::os::fd::IntoRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};

/// The process whose thread waits on the pipe, and the pipe's writing end.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// Runs `action` on a thread of its own before the signal ends the process.
pub fn run_first(action: fn()) {
    let ours = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
    // SAFETY: a zeroed action is valid, and this call only reads the current one.
    let mut current: libc::sigaction = unsafe {
        let mut current = std::mem::zeroed();
        libc::sigaction(libc::SIGTERM, std::ptr::null(), &mut current);
        current
    };
    if PROCESS.load(SeqCst) == std::process::id() || ![libc::SIG_DFL, ours].contains(&current.sa_sigaction) {
        return;
    }
    let Ok((mut reader, writer)) = std::io::pipe() else { return };
    let wait = move || {
        if reader.read_exact(&mut [0]).is_ok() {
            action();
            terminate();
        }
    };
    if std::thread::Builder::new().name("tenure-closing".into()).spawn(wait).is_ok() {
        PIPE.store(writer.into_raw_fd(), SeqCst);
        PROCESS.store(std::process::id(), SeqCst);
        (current.sa_sigaction, current.sa_flags) = (ours, libc::SA_RESTART);
        // SAFETY: the handler makes only calls that are safe in one.
        unsafe { libc::sigaction(libc::SIGTERM, &current, std::ptr::null_mut()) };
    }
}

extern "C" fn on_signal(_: c_int) {
    // SAFETY: it writes one byte that it has.
    let tell_thread = || unsafe { libc::write(PIPE.load(SeqCst), c"!".as_ptr().cast(), 1) } == 1;
    if PROCESS.load(SeqCst) != std::process::id() || !tell_thread() {
        terminate();
    }
}

fn terminate() {
    // SAFETY: these calls touch no memory.
    unsafe {
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        libc::kill(libc::getpid(), libc::SIGTERM);
    }
}
