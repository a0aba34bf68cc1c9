//! Greedy plans: the standard orders, and then the best of them with its worst items moved forward.

use super::{Context, Outcome, Strategy};
use crate::solve::greedy::{self, Order};

/// After this many promotions in a row that fail to beat the best order, it returns to that order.
const PATIENCE: u32 = 16;

#[derive(Clone, Default)]
struct Attempt {
    order: Vec<u32>,
    /// The items that end above the goal, by index.
    protruding: Vec<bool>,
    height: u64,
}

#[derive(Default)]
pub struct Reorder {
    best: Option<Attempt>,
    /// Promotions build on each other even when they do not help at once.
    latest: Option<Attempt>,
    stalls: u32,
}

impl Strategy for Reorder {
    fn run(&mut self, context: &mut Context) -> Outcome {
        let part = context.part;
        let standard = Order::STANDARD.get(context.incumbent.next_order(context.task.part));
        let order = match (standard, self.latest.take().as_ref().or(self.best.as_ref())) {
            (None, Some(attempt)) => promote(attempt, context),
            _ => standard.unwrap_or(&Order::FIRST).sort(part.items, part.sections),
        };
        context.budget.spend(32 * order.len());
        let Some(offsets) = greedy::place(part, &order, context.budget) else { return Outcome::NoProgress };
        let protruding =
            part.items.iter().zip(&offsets).map(|(item, offset)| offset + item.size > context.task.goal);
        let attempt = Attempt { order, protruding: protruding.collect(), height: part.height(&offsets) };
        if self.best.as_ref().is_none_or(|best| attempt.height < best.height) {
            (self.best, self.stalls) = (Some(attempt), 0);
        } else if standard.is_none() {
            self.stalls += 1;
            self.latest = (!self.stalls.is_multiple_of(PATIENCE)).then_some(attempt);
        }
        context.offer(&offsets)
    }
}

/// Moves each item that ended above the goal to a random earlier place in the order.
fn promote(attempt: &Attempt, context: &mut Context) -> Vec<u32> {
    let key = |(rank, &item): (usize, &u32)| {
        let rank = if attempt.protruding[item as usize] { context.random.below(rank) } else { rank + 1 };
        (rank as u32, item)
    };
    let mut keyed: Vec<_> = attempt.order.iter().enumerate().map(key).collect();
    keyed.sort();
    keyed.into_iter().map(|(_, item)| item).collect()
}
