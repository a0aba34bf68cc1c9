//! Solves exactly the surroundings of an item that sticks out, while all else stays where it is.

use std::cmp::Reverse;

use super::{Aim, Outcome, Tactic, Turn};
use crate::solve::search::{Answer, Search, luby};
use crate::solve::window::Window;

/// After this many failures in a row, it aims less low.
const PATIENCE: u32 = 16;

#[derive(Default)]
pub struct Repair {
    /// A copy of the best plan, with the repairs that have not yet lowered its height.
    offsets: Vec<u64>,
    height: u64,
    aim: Aim,
    round: Option<Round>,
    attempts: u64,
}

/// An attempt to bring every item under one target.
struct Round {
    target: u64,
    /// The items that may still end above it, highest last.
    protruding: Vec<usize>,
    failures: u32,
}

impl Tactic for Repair {
    fn play(&mut self, turn: &mut Turn) -> Outcome {
        if self.offsets.is_empty() || turn.task.height < self.height {
            (self.offsets, self.height, self.round) = (turn.task.offsets.to_vec(), turn.task.height, None);
        }
        let mut round = self.round.take().unwrap_or_else(|| self.start_round(turn));
        while round.protruding.pop_if(|&mut item| self.top(item, turn) <= round.target).is_some() {}
        match round.protruding.last() {
            None => self.aim.succeeded(),
            Some(_) if round.failures == PATIENCE => self.aim.failed(&turn.task),
            Some(&item) => {
                round.failures =
                    if self.mend(item, round.target, turn).is_some() { 0 } else { round.failures + 1 };
                self.round = Some(round);
                return Outcome::Nothing;
            }
        }
        self.height = turn.part.height(&self.offsets);
        turn.offer(&self.offsets)
    }
}

impl Repair {
    fn top(&self, item: usize, turn: &Turn) -> u64 {
        self.offsets[item] + turn.part.items[item].size
    }

    fn start_round(&self, turn: &mut Turn) -> Round {
        let target = self.aim.target(&turn.task);
        let mut protruding: Vec<_> =
            (0..self.offsets.len()).filter(|&item| self.top(item, turn) > target).collect();
        protruding.sort_by_key(|&item| self.top(item, turn));
        turn.budget.spend(2 * self.offsets.len() + 16 * protruding.len());
        Round { target, protruding, failures: 0 }
    }

    /// Tries to bring one item under the target, in a window of random size.
    fn mend(&mut self, item: usize, target: u64, turn: &mut Turn) -> Option<()> {
        let span = turn.part.items[item].span;
        let centre = span.start as usize + turn.random.below(span.len() as usize);
        let (radius, most_items) = (turn.random.spread(2, 256), turn.random.spread(64, 512));
        let mut window =
            Window::new(turn.part, turn.part.around(centre, radius, radius), |_| true, turn.budget);

        // Of too many items, free the highest.
        let mut floor = 0;
        if window.items.len() > most_items {
            window.items.sort_by_cached_key(|&other| (other != item, Reverse(self.top(other, turn))));
            turn.budget.spend(8 * window.items.len());
            window.items.truncate(most_items);
            window.items.sort_unstable();
            floor = window.items.iter().fold(target, |floor, &other| floor.min(self.offsets[other]));
        }
        let mut puzzle = window.puzzle(floor..target)?;
        window.surround(&mut puzzle, &self.offsets, turn.budget);
        self.attempts += 1;
        let effort = window.descent()? * 6 * luby(self.attempts);
        let Answer::Found(offsets) = Search::new(puzzle).run(effort, turn.random, turn.budget) else {
            return None;
        };
        window.items.iter().zip(offsets).for_each(|(&index, offset)| self.offsets[index] = offset);
        Some(())
    }
}
