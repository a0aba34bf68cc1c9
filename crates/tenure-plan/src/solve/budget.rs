//! When to stop.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use crate::Progress;

/// About a tenth of a millisecond of work.
const STEPS_BETWEEN_CHECKS: u64 = 1 << 15;

pub struct Limits<'a> {
    pub capacity: Option<u64>,
    pub deadline: Option<Instant>,
    pub steps: Option<u64>,
    pub threads: Option<NonZero<usize>>,
    pub stop: Option<&'a AtomicBool>,
    pub on_progress: Option<&'a (dyn Fn(Progress) + Send + Sync)>,
}

/// One thread's count of its work. All choices depend on this count and never on the time.
pub struct Budget<'a> {
    limits: &'a Limits<'a>,
    /// Set when any thread has ended the search.
    settled: &'a AtomicBool,
    spent: u64,
    next_check: u64,
    exhausted: bool,
}

impl<'a> Budget<'a> {
    pub fn new(limits: &'a Limits<'a>, settled: &'a AtomicBool) -> Self {
        Self { limits, settled, spent: 0, next_check: STEPS_BETWEEN_CHECKS, exhausted: false }
    }

    /// The same count, now also ended by `settled`.
    pub fn until(self, settled: &'a AtomicBool) -> Self {
        Self { settled, ..self }
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    pub fn spend(&mut self, steps: usize) {
        self.spent += steps as u64;
    }

    /// Cheap enough for inner loops, because it reads the clock and the flags only now and then.
    pub fn is_exhausted(&mut self) -> bool {
        if self.spent >= self.next_check {
            self.next_check = self.spent + STEPS_BETWEEN_CHECKS;
            self.exhausted |= self.limits.steps.is_some_and(|steps| self.spent >= steps)
                || self.settled.load(Relaxed)
                || self.limits.stop.is_some_and(|stop| stop.load(Relaxed))
                || self.limits.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        }
        self.exhausted
    }
}
