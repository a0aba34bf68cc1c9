//! Solves exactly the surroundings of an item that sticks out, while all else stays where it is.

use super::{Aim, Outcome, Tactic, Turn};
use crate::solve::env;
use crate::solve::search::{Answer, search};
use crate::solve::window::Window;

#[derive(Default)]
pub struct Repair {
    /// A copy of the best plan. Repairs that have not yet lowered its height are kept here.
    offsets: Vec<u64>,
    height: u64,
    aim: Aim,
    target: u64,
    /// The items that may end above the target, highest last.
    protruding: Vec<usize>,
    failures: u32,
}

impl Tactic for Repair {
    fn play(&mut self, turn: &mut Turn) -> Outcome {
        let items = turn.part.items;
        if self.offsets.is_empty() || turn.task.height < self.height {
            (self.offsets, self.height) = (turn.task.offsets.to_vec(), turn.task.height);
            self.retarget(turn);
        }
        while self
            .protruding
            .pop_if(|&mut item| self.offsets[item] + items[item].size <= self.target)
            .is_some()
        {}
        let Some(&item) = self.protruding.last() else {
            self.aim.succeeded();
            return self.publish(turn);
        };
        if self.mend(item, turn) {
            self.failures = 0;
            return Outcome::Nothing;
        }
        self.failures += 1;
        if self.failures < env("TRIES", 8.) as u32 {
            return Outcome::Nothing;
        }
        self.aim.failed(&turn.task);
        self.publish(turn)
    }
}

impl Repair {
    fn publish(&mut self, turn: &mut Turn) -> Outcome {
        let outcome = turn.offer(&self.offsets);
        self.height = turn.part.height(&self.offsets);
        turn.task.height = self.height.max(turn.task.goal + 1);
        self.retarget(turn);
        outcome
    }

    fn retarget(&mut self, turn: &mut Turn) {
        let top = |&item: &usize| self.offsets[item] + turn.part.items[item].size;
        self.target = self.aim.target(&turn.task);
        self.protruding = (0..self.offsets.len()).filter(|item| top(item) > self.target).collect();
        self.protruding.sort_by_key(top);
        self.failures = 0;
        turn.budget.spend(2 * self.offsets.len() + 16 * self.protruding.len());
    }

    /// Tries to bring one item under the target, and its neighbours with it.
    fn mend(&mut self, item: usize, turn: &mut Turn) -> bool {
        let part = turn.part;
        let span = part.items[item].span;
        let centre = span.start as usize + turn.random.below(span.len() as usize);
        let most_tiles = (env("TILES", 32.) as usize) << turn.random.below(env("TB", 5.) as usize);
        let radius = 2 << turn.random.below(env("RB", 8.) as usize);
        let mut window = Window::new(part, part.around(centre, radius, radius), |_| true, turn.budget);

        // Of too many items, free the highest.
        let mut floor = 0;
        if window.items.len() > most_tiles {
            let top = |&other: &usize| self.offsets[other] + part.items[other].size;
            window.items.sort_by_cached_key(|other| std::cmp::Reverse(top(other)));
            turn.budget.spend(8 * window.items.len());
            window.items.truncate(most_tiles);
            window.items.sort_unstable();
            floor = window.items.iter().map(|&other| self.offsets[other]).min().unwrap_or(0);
        }
        let Some(descent) = window.descent() else { return false };
        let Some(mut puzzle) = window.puzzle(floor.min(self.target)..self.target) else { return false };
        window.surround(&mut puzzle, &self.offsets, turn.budget);
        let Answer::Found(offsets) =
            search(&puzzle, env("RE", 8.) as u64 * descent, turn.random, turn.budget)
        else {
            return false;
        };
        window.items.iter().zip(offsets).for_each(|(&index, offset)| self.offsets[index] = offset);
        true
    }
}
