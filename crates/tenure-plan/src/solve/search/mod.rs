//! The exact search: finds offsets for a puzzle, or proves that there are none.
//!
//! It is a depth-first search that jumps back over the moves that had no part in a conflict, turns
//! to where conflicts have been, and restarts at growing intervals.

mod guide;
mod index;
mod puzzle;
mod skyline;

pub use puzzle::{Link, Puzzle, Tile};

use super::budget::Budget;
use super::random::Random;
use guide::{Choice, Guide};
use index::Index;
use skyline::{Action, Conflict, Skyline};

const CONFLICTS_PER_RESTART: u64 = 100;

pub enum Answer {
    Found(Vec<u64>),
    Impossible,
    Unknown,
}

/// Searches for about `effort` steps.
pub fn search(puzzle: &Puzzle, effort: u64, random: &mut Random, budget: &mut Budget) -> Answer {
    let last_step = budget.spent().saturating_add(effort);
    let index = Index::new(puzzle);
    let mut skyline = Skyline::new(puzzle, &index);
    let mut guide = Guide::new(&skyline, puzzle.ceiling - puzzle.floor);
    budget.spend(64 * puzzle.tiles.len() + 2 * skyline.steps);
    let refuted = || if puzzle.has_level_cycle() { Answer::Unknown } else { Answer::Impossible };
    if !skyline.is_open() {
        return refuted();
    }
    let (mut restarts, mut conflicts_left) = (0, 0u64);
    while budget.spent() < last_step && !budget.is_exhausted() {
        if conflicts_left == 0 {
            while skyline.undo().is_some() {}
            guide.restart(random);
            restarts += 1;
            conflicts_left = CONFLICTS_PER_RESTART * luby(restarts);
        }
        let mut outcome = match guide.choose(&mut skyline) {
            Some(Choice::Place(tile)) => skyline.place(tile),
            Some(Choice::Raise(valley)) => skyline.raise(valley),
            None => return Answer::Found(skyline.offsets),
        };
        while let Err(conflict) = outcome {
            guide.blame(skyline.culprit);
            conflicts_left = conflicts_left.saturating_sub(1);
            let Some((tile, reason)) = jump_back(&mut skyline, conflict) else { return refuted() };
            outcome = skyline.skip(tile, reason);
        }
        budget.spend(std::mem::take(&mut skyline.steps) + 16);
    }
    Answer::Unknown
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
