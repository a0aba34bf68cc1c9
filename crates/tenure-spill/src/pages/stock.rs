//! Slots that are in the page cache already, for new blocks. Bringing one there costs the kernel as much as a simple
//! operation on it costs the program, so the movers do that ahead of time, and freed pages are used again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::disk::Slot;

/// The stock follows the demand of this much time.
const MEMORY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Stock {
    zeroed: Vec<Slot>,
    used: Vec<Slot>,
    /// When blocks took pages, and how many.
    demand: VecDeque<(Instant, usize)>,
    pub target: usize,
}

impl Stock {
    pub fn len(&self) -> usize {
        self.zeroed.len() + self.used.len()
    }

    pub fn shortage(&self) -> usize {
        self.target.saturating_sub(self.len())
    }

    pub fn put(&mut self, slot: Slot, is_zeroed: bool) {
        if is_zeroed { &mut self.zeroed } else { &mut self.used }.push(slot);
    }

    pub fn take(&mut self, count: usize, needs_zeros: bool) -> Vec<Slot> {
        self.demand.push_back((Instant::now(), count));
        let next = || if needs_zeros { None } else { self.used.pop() }.or_else(|| self.zeroed.pop());
        std::iter::from_fn(next).take(count).collect()
    }

    /// Sets the target from the recent demand.
    pub fn aim(&mut self, most: usize) {
        self.demand.retain(|(time, _)| time.elapsed() < MEMORY);
        let counts = || self.demand.iter().map(|it| it.1);
        self.target = counts().sum::<usize>().min(2 * counts().max().unwrap_or(0)).min(most);
    }

    pub fn pop_surplus(&mut self) -> Option<Slot> {
        (self.len() > self.target).then(|| self.used.pop().or_else(|| self.zeroed.pop()))?
    }
}
