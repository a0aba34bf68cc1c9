//! A timer that signals one thread. Unlike a signal that is sent, its own does not outlive `exec`.

use std::ffi::c_int;
use std::{mem, ptr};

use super::handler::{SIGNAL, Seat};

pub struct Timer(c_int);

impl Timer {
    /// Fires on each tick of the thread's processor time.
    pub fn while_running(thread: i32, seat: &'static Seat) -> Option<Self> {
        Self::new(crate::clock::of_thread(thread), thread, seat).inspect(|timer| timer.start(100_000))
    }

    /// Fires when it is told to.
    pub fn on_call(thread: i32, seat: &'static Seat) -> Option<Self> {
        Self::new(libc::CLOCK_MONOTONIC, thread, seat)
    }

    pub fn fire(&self) {
        self.start(0);
    }

    fn new(clock: i32, thread: i32, seat: &'static Seat) -> Option<Self> {
        // SAFETY: zeroed settings are valid, and the call only reads them and writes the id.
        unsafe {
            let (mut event, mut id): (libc::sigevent, c_int) = mem::zeroed();
            (event.sigev_notify, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, thread);
            (event.sigev_signo, event.sigev_value.sival_ptr) =
                (SIGNAL, ptr::from_ref(seat).cast_mut().cast());
            (libc::syscall(libc::SYS_timer_create, clock, &raw const event, &raw mut id) == 0)
                .then(|| Self(id))
        }
    }

    fn start(&self, interval: i32) {
        // SAFETY: zeroed times are valid, and the call only reads them.
        unsafe {
            let mut times: libc::itimerspec = mem::zeroed();
            (times.it_value.tv_nsec, times.it_interval.tv_nsec) = (interval.max(1).into(), interval.into());
            libc::syscall(libc::SYS_timer_settime, self.0, 0, &raw const times, 0usize);
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
