//! Large neighbourhood search: solves exactly a window around an item that ends too high, while all
//! else stays where it is.

use std::cmp::Reverse;

use super::{Context, Outcome, Strategy, TargetStep};
use crate::solve::search::{Answer, Search, luby};
use crate::solve::window::Window;

/// After this many failures in a row, the target is raised.
const PATIENCE: u32 = 16;

#[derive(Default)]
pub struct Repair {
    /// A copy of the best plan, with the repairs that have not yet lowered its height.
    offsets: Vec<u64>,
    height: u64,
    step: TargetStep,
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

impl Strategy for Repair {
    fn run(&mut self, context: &mut Context) -> Outcome {
        if self.offsets.is_empty() || context.task.height < self.height {
            (self.offsets, self.height, self.round) =
                (context.task.offsets.to_vec(), context.task.height, None);
        }
        let mut round = self.round.take().unwrap_or_else(|| self.start_round(context));
        while round.protruding.pop_if(|&mut item| self.top(item, context) <= round.target).is_some() {}
        match round.protruding.last() {
            None => self.step.succeeded(),
            Some(_) if round.failures == PATIENCE => self.step.failed(&context.task),
            Some(&item) => {
                round.failures =
                    if self.lower(item, round.target, context).is_some() { 0 } else { round.failures + 1 };
                self.round = Some(round);
                return Outcome::NoProgress;
            }
        }
        self.height = context.part.height(&self.offsets);
        context.offer(&self.offsets)
    }
}

impl Repair {
    fn top(&self, item: usize, context: &Context) -> u64 {
        self.offsets[item] + context.part.items[item].size
    }

    fn start_round(&self, context: &mut Context) -> Round {
        let target = self.step.target(&context.task);
        let mut protruding: Vec<_> =
            (0..self.offsets.len()).filter(|&item| self.top(item, context) > target).collect();
        protruding.sort_by_key(|&item| self.top(item, context));
        context.budget.spend(2 * self.offsets.len() + 16 * protruding.len());
        Round { target, protruding, failures: 0 }
    }

    /// Tries to bring one item under the target, in a window of random size.
    fn lower(&mut self, item: usize, target: u64, context: &mut Context) -> Option<()> {
        let span = context.part.items[item].span;
        let centre = span.start as usize + context.random.below(span.len() as usize);
        let (radius, most_items) = (context.random.spread(2, 256), context.random.spread(64, 512));
        let mut window =
            Window::new(context.part, context.part.around(centre, radius, radius), |_| true, context.budget);

        // If the window has too many items, only the highest may move.
        let mut floor = 0;
        if window.items.len() > most_items {
            window.items.sort_by_cached_key(|&other| (other != item, Reverse(self.top(other, context))));
            context.budget.spend(8 * window.items.len());
            window.items.truncate(most_items);
            window.items.sort_unstable();
            floor = window.items.iter().fold(target, |floor, &other| floor.min(self.offsets[other]));
        }
        let mut subproblem = window.subproblem(floor..target)?;
        window.forbid_occupied(&mut subproblem, &self.offsets, context.budget);
        self.attempts += 1;
        let effort = window.dive_steps()? * 6 * luby(self.attempts);
        let Answer::Found(offsets) = Search::new(subproblem).run(effort, context.random, context.budget)
        else {
            return None;
        };
        for (&index, offset) in window.items.iter().zip(offsets) {
            self.offsets[index] = offset;
        }
        Some(())
    }
}
