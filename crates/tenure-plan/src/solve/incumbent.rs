//! The incumbent, which the threads share: the best plan so far for each part, and the lower bound.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::budget::Limits;
use super::part::Part;
use crate::Progress;

pub struct Incumbent<'a> {
    pub parts: &'a [Part<'a>],
    pub limits: &'a Limits<'a>,
    /// Set once the plan is optimal, or it is known whether one fits the capacity.
    pub settled: AtomicBool,
    /// Divides the height of some optimal plan.
    granularity: u64,
    state: Mutex<State>,
}

struct State {
    lower_bound: u64,
    entries: Vec<Entry>,
    /// The parts by the arena that each needs.
    ranking: BTreeSet<(u64, usize)>,
}

struct Entry {
    offsets: Arc<Vec<u64>>,
    height: u64,
    orders_tried: usize,
}

/// The part that sets the arena's size. Heights count from its base.
pub struct Task {
    pub part: usize,
    pub offsets: Arc<Vec<u64>>,
    pub height: u64,
    /// The height at which the search can stop. Less than `height`.
    pub goal: u64,
    granularity: u64,
}

impl Task {
    /// A height `1 / 2^halvings` of the way down to the goal, rounded down to the granularity.
    pub fn target(&self, halvings: u32) -> u64 {
        let drop = (self.height - self.goal).checked_shr(halvings).unwrap_or(0).max(1);
        (self.height - drop) / self.granularity * self.granularity
    }

    /// The number of halvings beyond which the target stays the same.
    pub fn most_halvings(&self) -> u32 {
        (self.height - self.goal).div_ceil(self.granularity).ilog2()
    }
}

impl<'a> Incumbent<'a> {
    pub fn new(
        parts: &'a [Part],
        plans: Vec<Vec<u64>>,
        lower_bound: u64,
        granularity: u64,
        limits: &'a Limits,
    ) -> Self {
        let entry = |(part, offsets): (&Part, Vec<u64>)| Entry {
            height: part.height(&offsets),
            offsets: Arc::new(offsets),
            orders_tried: 0,
        };
        let entries: Vec<_> = parts.iter().zip(plans).map(entry).collect();
        let ranking =
            entries.iter().enumerate().map(|(at, entry)| (parts[at].base + entry.height, at)).collect();
        let state =
            Mutex::new(State { lower_bound: lower_bound.next_multiple_of(granularity), entries, ranking });
        let incumbent = Self { parts, limits, settled: AtomicBool::new(false), granularity, state };
        incumbent.publish(&incumbent.state());
        incumbent
    }

    /// The part to lower next, unless the search is over.
    pub fn task(&self) -> Option<Task> {
        let state = self.state();
        if self.settled.load(Relaxed) {
            return None;
        }
        let &(_, part) = state.ranking.last()?;
        let Entry { offsets, height, .. } = &state.entries[part];
        let goal = self.goal(&state) - self.parts[part].base;
        // Aim for a whole number of units first. The bytes below that depend on which item's padding
        // lies on top, and are much harder to win.
        let padded = goal.next_multiple_of(self.parts[part].unit);
        let goal = if padded < *height { padded } else { goal } / self.granularity * self.granularity;
        Some(Task { part, offsets: offsets.clone(), height: *height, goal, granularity: self.granularity })
    }

    /// The index of the next standard greedy order, so that no two threads try the same one.
    pub fn next_order(&self, part: usize) -> usize {
        let tried = &mut self.state().entries[part].orders_tried;
        *tried += 1;
        *tried - 1
    }

    /// Keeps a part's plan if it is the best so far, and says whether it was.
    pub fn offer(&self, part: usize, offsets: &[u64]) -> bool {
        let (base, height) = (self.parts[part].base, self.parts[part].height(offsets));
        let mut state = self.state();
        let entry = &mut state.entries[part];
        let before = entry.height;
        if height < before {
            (entry.offsets, entry.height) = (Arc::new(offsets.to_vec()), height);
            state.ranking.remove(&(base + before, part));
            state.ranking.insert((base + height, part));
            self.publish(&state);
        }
        height < before
    }

    /// Records the proof that a part does not fit in `height`.
    pub fn refute(&self, part: usize, height: u64) {
        let bound = (self.parts[part].base + height + 1).next_multiple_of(self.granularity);
        let mut state = self.state();
        if bound > state.lower_bound {
            state.lower_bound = bound;
            self.publish(&state);
        }
    }

    /// Writes each item's offset at its buffer's index, and returns the lower bound.
    pub fn finish(self, offsets: &mut [u64]) -> u64 {
        let state = self.state();
        for (part, entry) in self.parts.iter().zip(&state.entries) {
            for (item, offset) in part.items.iter().zip(&*entry.offsets) {
                offsets[item.buffer as usize] = part.base + offset;
            }
        }
        state.lower_bound
    }

    fn goal(&self, state: &State) -> u64 {
        state.lower_bound.max(self.limits.capacity.unwrap_or(0))
    }

    fn publish(&self, state: &State) {
        let lower_bound = state.lower_bound;
        let arena_bytes = state.ranking.last().map_or(0, |&(bytes, _)| bytes).max(lower_bound);
        if arena_bytes <= self.goal(state)
            || self.limits.capacity.is_some_and(|capacity| capacity < lower_bound)
        {
            self.settled.store(true, Relaxed);
        }
        if let Some(report) = self.limits.on_progress {
            report(Progress { arena_bytes, lower_bound });
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        // Only the caller's progress function can panic here, and the state is whole by then.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
