//! The exact search: finds offsets for a subproblem, or proves that there are none.
//!
//! It is a depth-first search with conflict-directed backjumping, a nogood cache, branching by
//! conflict activity, and Luby restarts.

mod branching;
mod index;
mod nogoods;
mod skyline;
mod subproblem;
mod value_ordering;

pub use subproblem::{ClippedBuffer, Link, Subproblem};

use super::budget::Budget;
use super::random::Random;
use branching::{BranchingHeuristic, Choice};
use index::Index;
use nogoods::NogoodCache;
use skyline::{Action, Conflict, Skyline};

pub enum Answer {
    Found(Vec<u64>),
    Impossible,
    Unknown,
}

/// A search that can be run again, and keeps its nogoods between runs.
pub struct Search {
    subproblem: Subproblem,
    index: Index,
    nogoods: NogoodCache,
    restarts: u64,
}

impl Search {
    pub fn new(subproblem: Subproblem) -> Self {
        Self { index: Index::new(&subproblem), subproblem, nogoods: NogoodCache::default(), restarts: 0 }
    }

    /// Searches for about `effort` steps.
    pub fn run(&mut self, effort: u64, random: &mut Random, budget: &mut Budget) -> Answer {
        let Self { subproblem, index, nogoods, restarts } = self;
        let last_step = budget.spent().saturating_add(effort);
        let mut skyline = Skyline::new(subproblem, index);
        let mut branching = BranchingHeuristic::new(&skyline, subproblem.ceiling - subproblem.floor);
        budget.spend(64 * subproblem.buffers.len() + 2 * skyline.steps);
        let refuted = || if subproblem.has_level_cycle() { Answer::Unknown } else { Answer::Impossible };
        if !skyline.passes_root_check() {
            return refuted();
        }
        let mut skips_left = 0u64;
        while budget.spent() < last_step && !budget.is_exhausted() {
            if skips_left == 0 {
                while skyline.undo().is_some() {}
                branching.restart(random);
                *restarts += 1;
                skips_left = (subproblem.buffers.len() as u64 / 2 + 16) * luby(*restarts);
            }
            let mut outcome = match branching.choose(&mut skyline) {
                Some(Choice::Place(buffer)) => match nogoods.look_up(&mut skyline, buffer) {
                    Some(conflict) => {
                        skips_left -= 1;
                        skyline.skip(buffer, conflict)
                    }
                    None => skyline.place(buffer),
                },
                Some(Choice::Raise(valley)) => skyline.raise(valley),
                None => return Answer::Found(skyline.offsets),
            };
            while let Err(conflict) = outcome {
                let conflict_section = skyline.conflict_section;
                let Some((buffer, conflict)) = backjump(&mut skyline, conflict) else { return refuted() };
                branching.record_conflict(conflict_section, conflict);
                nogoods.learn(&mut skyline, buffer, conflict);
                skips_left = skips_left.saturating_sub(1);
                outcome = skyline.skip(buffer, conflict);
            }
            budget.spend(std::mem::take(&mut skyline.steps) + 32);
        }
        Answer::Unknown
    }
}

/// Undoes moves up to the latest placement that had a part in the conflict. Returns its buffer, and
/// the sections that rule it out.
fn backjump(skyline: &mut Skyline, mut conflict: Conflict) -> Option<(usize, Conflict)> {
    loop {
        let undone = skyline.undo()?;
        if undone.span.meets(conflict) {
            conflict = conflict.hull(undone.reason);
            if let Action::Place(buffer) = undone.action {
                return Some((buffer, conflict));
            }
        }
    }
}

/// The n-th term, from 1, of 1 1 2 1 1 2 4 1 1 2 …: restart intervals that are
/// within a logarithmic factor of the best fixed one.
pub fn luby(n: u64) -> u64 {
    let half = 1 << n.ilog2();
    if n == 2 * half - 1 { half } else { luby(n - half + 1) }
}
