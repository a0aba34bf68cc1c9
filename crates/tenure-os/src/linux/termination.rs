//! Lets a process finish its report when it gets `SIGTERM`, which is how schedulers end jobs and
//! `multiprocessing` its workers. A program's own handler is left alone, and replaces this one.
//!
//! A handler may do very little, so it wakes a thread. It uses a futex for that: a program could
//! close a pipe, and give its numbers to files of its own.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, process, ptr};

use crate::thread;
use crate::worker::{self, Paused, Shift, Worker};

/// How long the interrupted thread stands still, as if it had ended. After that it goes on, because
/// it may hold a lock that the report needs.
const PAUSE_MILLISECONDS: c_int = 1000;
/// The process ends after this long even if the report is stuck, such as on a full pipe.
const DEADLINE: Duration = Duration::from_secs(5);

const THREAD: &str = "tenure-closing";

/// The process whose thread waits, and the process that got the signal. As these are ids, a forked
/// child inherits neither state.
static WAITING: AtomicU32 = AtomicU32::new(0);
static SIGNALLED: AtomicU32 = AtomicU32::new(0);
/// The thread has ended for a fork, which may be stuck.
static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Runs `action` on a thread of its own before the signal ends the process.
pub fn run_first(action: fn()) {
    // Without a handler, the first process of a container ignores the signal.
    let would_end = process::id() != 1 && [libc::SIG_DFL, our_handler()].contains(&current_handler());
    let start = || {
        let waiter = Waiter(action);
        Worker::spawn(THREAD, move |shift| waiter.wait_and_run(shift)).is_ok()
    };
    if would_end && (WAITING.swap(process::id(), SeqCst) == process::id() || start()) {
        // SAFETY: the handler makes only calls that are safe in one.
        unsafe { libc::signal(libc::SIGTERM, our_handler()) };
    }
}

/// Runs `action` to its end on such a thread. On the program's, a pipe that has no reader would raise `SIGPIPE`.
pub fn run_apart(action: impl FnOnce() + Copy + Send + 'static) {
    let (done, is_done) = mpsc::channel::<()>();
    match thread::spawn(THREAD, move || {
        action();
        drop(done);
    }) {
        Ok(()) => _ = is_done.recv(),
        Err(_) => action(),
    }
}

/// A process that reaches its exit after the signal must still end by the signal.
pub fn end_if_signalled() {
    if SIGNALLED.load(SeqCst) == process::id() {
        terminate();
    }
}

/// Makes the thread look for the signal, and whether it is to pause.
pub fn interrupt() {
    futex(libc::FUTEX_WAKE, 1);
}

struct Waiter(fn());

/// It is dropped if it gets no thread. The signal must then end the process by itself.
impl Drop for Waiter {
    fn drop(&mut self) {
        WAITING.store(0, SeqCst);
        end_if_signalled();
    }
}

impl Waiter {
    fn wait_and_run(&self, shift: &Shift) -> Result<(), Paused> {
        let action = self.0;
        IS_PAUSED.store(false, SeqCst);
        while let seen = SIGNALLED.load(SeqCst)
            && seen != process::id()
        {
            shift.check().inspect_err(|_| IS_PAUSED.store(true, SeqCst))?;
            futex(libc::FUTEX_WAIT, seen);
        }
        let (done, is_done) = mpsc::channel();
        let _ = thread::spawn(THREAD, move || {
            action();
            let _ = done.send(());
        });
        let _ = is_done.recv_timeout(DEADLINE);
        terminate();
        Ok(())
    }
}

extern "C" fn on_signal(_: c_int) {
    // A library's handler may pass the signal on to the one before it. Without us there is none.
    if current_handler() != our_handler() {
        return;
    }
    let is_repeated = SIGNALLED.swap(process::id(), SeqCst) == process::id();
    if WAITING.load(SeqCst) != process::id()
        || (is_repeated && IS_PAUSED.load(SeqCst))
        || worker::are_retired()
    {
        return terminate();
    }
    interrupt();
    // SAFETY: polling no descriptors only sleeps, and `errno` is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        libc::poll(ptr::null_mut(), 0, PAUSE_MILLISECONDS);
        if IS_PAUSED.load(SeqCst) {
            repeat_at_the_deadline();
        }
        *libc::__errno_location() = errno;
    }
}

/// The C library's timers may allocate, which a handler must not.
fn repeat_at_the_deadline() {
    // SAFETY: zeroed settings are valid, and the kernel writes only the timer's id.
    unsafe {
        let (mut event, mut time): (libc::sigevent, libc::itimerspec) = (mem::zeroed(), mem::zeroed());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGTERM);
        time.it_value.tv_sec = DEADLINE.as_secs() as _;
        let mut timer: c_int = 0;
        if libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut timer) == 0 {
            libc::syscall(libc::SYS_timer_settime, timer, 0, &time, ptr::null_mut::<libc::itimerspec>());
        }
    }
}

fn our_handler() -> libc::sighandler_t {
    on_signal as extern "C" fn(c_int) as libc::sighandler_t
}

fn current_handler() -> libc::sighandler_t {
    // SAFETY: a zeroed action is valid, and this call only reads the current one.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGTERM, ptr::null(), &mut current);
        current.sa_sigaction
    }
}

fn futex(operation: c_int, value: u32) {
    let (operation, no_timeout) = (operation | libc::FUTEX_PRIVATE_FLAG, ptr::null::<libc::timespec>());
    // SAFETY: the word is static, and the kernel only reads it.
    unsafe { libc::syscall(libc::SYS_futex, SIGNALLED.as_ptr(), operation, value, no_timeout) };
}

fn terminate() {
    // SAFETY: a zeroed signal set is valid, and the other calls touch no memory.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGTERM);
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
        libc::raise(libc::SIGTERM);
    }
}
