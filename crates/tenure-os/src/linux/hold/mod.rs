//! Holds the program's threads for a moment, without its knowledge.
//!
//! Each thread gets a timer, whose signal's handler waits. A timer on the thread's processor time fires only as the thread
//! runs its own code, so it interrupts no system call. A thread that sleeps is woken only if the handler can start its call
//! again. Nothing here allocates, since a thread may be held inside `malloc`.

mod handler;
mod sleep;
mod timer;

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, RawDir};

use handler::{Level, SEATS, Seat};
pub use handler::{excused, note_progress};
use sleep::Activity;
use timer::Timer;

/// A thread gets this long to reach the handler. On a busy machine it must first get a processor.
const PATIENCE: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

struct Thread {
    id: i32,
    /// On its processor time, and the one that wakes it.
    timers: [Option<Timer>; 2],
}

/// One thread in a process may have this. The others go on when it is dropped.
pub struct Hold {
    /// Each has the seat with its index.
    threads: Vec<Thread>,
}

impl Hold {
    #[expect(clippy::new_without_default, reason = "it resets the process's state")]
    pub fn new() -> Self {
        // A forked child has its parent's.
        handler::set_level(Level::Run);
        SEATS.iter().for_each(Seat::vacate);
        Self { threads: Vec::with_capacity(SEATS.len()) }
    }

    /// Holds each thread but the `exempt` from its next tick of processor time, for as long as [`note_progress`] is called.
    pub fn brake(&mut self, exempt: &[i32]) {
        if handler::level() == Level::Run && handler::install() {
            handler::set_level(Level::Brake);
            self.find_threads(exempt);
        }
    }

    pub fn release(&mut self) {
        self.threads.clear();
        handler::set_level(Level::Run);
    }

    /// Runs an action while no thread but the `exempt` can touch memory. `None` if one could not be held.
    /// The action must not allocate, nor take a lock.
    pub fn stop<R>(&mut self, exempt: &[i32], action: impl FnOnce() -> R) -> Option<R> {
        let (before, deadline) = (handler::level(), Instant::now() + PATIENCE);
        handler::install().then_some(())?;
        handler::set_level(Level::Stop);
        let mut is_stopped = false;
        while !is_stopped && Instant::now() < deadline {
            // A thread may have started another before it was held.
            is_stopped = self.are_all_held() && self.find_threads(exempt) == Some(0);
            if !is_stopped {
                self.find_threads(exempt);
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        let result = is_stopped.then(action);
        if before == Level::Run {
            self.release()
        } else {
            handler::set_level(before)
        }
        result
    }

    /// Wakes those that sleep, once the rest are held. A call that starts again may start its timeout again too.
    fn are_all_held(&mut self) -> bool {
        let is_free = |(thread, seat): &(&mut Thread, &Seat)| seat.holder.load(SeqCst) != thread.id;
        let is_busy =
            |(thread, _): (&mut Thread, _)| matches!(sleep::activity(thread.id, drop), Activity::Busy);
        if self.threads.iter_mut().zip(&SEATS).filter(is_free).any(is_busy) {
            return false;
        }
        let mut are_held = true;
        for (thread, seat) in self.threads.iter_mut().zip(&SEATS).filter(is_free) {
            if thread.timers[1].is_none() {
                thread.timers[1] = Timer::on_call(thread.id, seat);
            }
            let wake = |call| {
                seat.note(call);
                thread.timers[1].iter().for_each(Timer::fire);
            };
            are_held &= matches!(sleep::activity(thread.id, wake), Activity::Gone);
        }
        are_held
    }

    /// Gives each new thread a timer, and returns their number. `None` if some are left out.
    fn find_threads(&mut self, exempt: &[i32]) -> Option<usize> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(c"/proc/self/task", flags, Mode::empty()).ok()?;
        let (mut buffer, known, own) =
            ([MaybeUninit::uninit(); 4096], self.threads.len(), crate::thread::id());
        let mut entries = RawDir::new(&folder, &mut buffer);
        while let Some(entry) = entries.next() {
            let Ok(id) = entry.ok()?.file_name().to_str().ok()?.parse() else { continue };
            if id != own && !exempt.contains(&id) && self.threads.iter().all(|thread| thread.id != id) {
                let seat = SEATS.get(self.threads.len())?;
                self.threads.push(Thread { id, timers: [Timer::while_running(id, seat), None] });
            }
        }
        Some(self.threads.len() - known)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
    }
}
