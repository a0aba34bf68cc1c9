//! The exact search: finds offsets for a puzzle, or proves that there are none.
//!
//! It is a depth-first search that jumps back over the moves that had no part in a conflict,
//! remembers what it has refuted, turns to where conflicts have been, and restarts at growing
//! intervals.

mod guide;
mod index;
mod memory;
mod puzzle;
mod skyline;
mod taste;

pub use puzzle::{Link, Puzzle, Tile};

use super::budget::Budget;
use super::random::Random;
use guide::{Choice, Guide};
use index::Index;
use memory::Memory;
use skyline::{Action, Conflict, Skyline};

pub enum Answer {
    Found(Vec<u64>),
    Impossible,
    Unknown,
}

/// A search that can be given more time, and keeps what it has learnt.
pub struct Search {
    puzzle: Puzzle,
    index: Index,
    memory: Memory,
    restarts: u64,
}

impl Search {
    pub fn new(puzzle: Puzzle) -> Self {
        Self { index: Index::new(&puzzle), puzzle, memory: Memory::default(), restarts: 0 }
    }

    /// Searches for about `effort` steps.
    pub fn run(&mut self, effort: u64, random: &mut Random, budget: &mut Budget) -> Answer {
        let Self { puzzle, index, memory, restarts } = self;
        let last_step = budget.spent().saturating_add(effort);
        let mut skyline = Skyline::new(puzzle, index);
        let mut guide = Guide::new(&skyline, puzzle.ceiling - puzzle.floor);
        budget.spend(64 * puzzle.tiles.len() + 2 * skyline.steps);
        let refuted = || if puzzle.has_level_cycle() { Answer::Unknown } else { Answer::Impossible };
        if !skyline.is_open() {
            return refuted();
        }
        let mut skips_left = 0u64;
        while budget.spent() < last_step && !budget.is_exhausted() {
            if skips_left == 0 {
                while skyline.undo().is_some() {}
                guide.restart(random);
                *restarts += 1;
                skips_left = (puzzle.tiles.len() as u64 / 2 + 16) * luby(*restarts);
            }
            let mut outcome = match guide.choose(&mut skyline) {
                Some(Choice::Place(tile)) => match memory.recall(&mut skyline, tile) {
                    Some(conflict) => {
                        skips_left -= 1;
                        skyline.skip(tile, conflict)
                    }
                    None => skyline.place(tile),
                },
                Some(Choice::Raise(valley)) => skyline.raise(valley),
                None => return Answer::Found(skyline.offsets),
            };
            while let Err(conflict) = outcome {
                let culprit = skyline.culprit;
                let Some((tile, conflict)) = jump_back(&mut skyline, conflict) else { return refuted() };
                guide.blame(culprit, conflict);
                memory.learn(&mut skyline, tile, conflict);
                skips_left = skips_left.saturating_sub(1);
                outcome = skyline.skip(tile, conflict);
            }
            budget.spend(std::mem::take(&mut skyline.steps) + 32);
        }
        Answer::Unknown
    }
}

/// Undoes moves up to the latest placement that had a part in the conflict. Returns its tile, and
/// the sections that rule it out.
fn jump_back(skyline: &mut Skyline, mut conflict: Conflict) -> Option<(usize, Conflict)> {
    loop {
        let undone = skyline.undo()?;
        if undone.span.meets(conflict) {
            conflict = conflict.hull(undone.reason);
            if let Action::Place(tile) = undone.action {
                return Some((tile, conflict));
            }
        }
    }
}

/// The n-th term, from 1, of 1 1 2 1 1 2 4 1 1 2 …: run lengths that waste little, whichever is best.
pub fn luby(n: u64) -> u64 {
    let half = 1 << n.ilog2();
    if n == 2 * half - 1 { half } else { luby(n - half + 1) }
}
