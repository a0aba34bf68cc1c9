//! Solves exactly a window around a peak, as if nothing else existed.
//!
//! If its items do not fit, nor does the whole, and the lower bound rises. If they do, they are
//! placed first and the rest are fitted around them.

use std::cmp::Reverse;

use super::{Outcome, Tactic, Turn};
use crate::solve::bound;
use crate::solve::greedy::{self, Key, Order};
use crate::solve::item::Span;
use crate::solve::search::{Answer, Search, luby};
use crate::solve::window::Window;

const HEAVY_SECTIONS: usize = 64;

#[derive(Default)]
pub struct Peak {
    /// Heaviest first.
    heavy: Vec<usize>,
    by_size: Vec<u32>,
    attempts: u64,
}

impl Tactic for Peak {
    fn play(&mut self, turn: &mut Turn) -> Outcome {
        let part = turn.part;
        if self.heavy.is_empty() {
            let mut loads: Vec<_> = bound::loads(part.items, part.sections).into_iter().zip(0..).collect();
            loads.sort_unstable();
            self.heavy = loads.iter().rev().take(HEAVY_SECTIONS).map(|&(_, section)| section).collect();
            self.by_size = Order::by(Key::Size).sort(part.items, part.sections);
            turn.budget.spend(32 * part.items.len());
        }
        self.attempts += 1;
        let among = 1 << turn.random.below(7);
        let centre = self.heavy[turn.random.below(self.heavy.len().min(among))];
        let span = part.around(centre, turn.random.spread(1, 512), turn.random.spread(1, 512));
        let Some(mut order) = self.solve(span, turn) else { return Outcome::Nothing };
        order.extend(&self.by_size);
        greedy::place(part, &order, turn.budget).map_or(Outcome::Nothing, |offsets| turn.offer(&offsets))
    }
}

impl Peak {
    /// The window's items from the bottom up, in a plan that beats the best so far.
    fn solve(&self, span: Span, turn: &mut Turn) -> Option<Vec<u32>> {
        let part = turn.part;
        // Leaving an item out weakens the question, but filling its gaps would falsify it.
        let mut window = Window::new(part, span, |index| !part.items[index].has_gaps(), turn.budget);
        let mut peeled = window.peel();
        let base: u64 = peeled.iter().map(|&index| part.items[index].padded).sum();
        let effort = window.descent()? * 8 * luby(self.attempts);

        // Each proof is followed by a bolder question.
        let (mut target, mut stride) = (turn.task.goal, 1);
        let offsets = loop {
            let puzzle = target.checked_sub(base).and_then(|height| window.puzzle(0..height));
            match puzzle.map_or(Answer::Impossible, |puzzle| {
                Search::new(puzzle).run(effort, turn.random, turn.budget)
            }) {
                Answer::Found(offsets) => break offsets,
                Answer::Impossible => turn.refute(target),
                Answer::Unknown => return None,
            };
            (target, stride) = (target + stride, 4 * stride);
            if target >= turn.task.height {
                return None;
            }
        };

        let span_of = |index: usize| part.items[index].span;
        match turn.random.below(3) {
            0 => peeled.sort_by_key(|&index| span_of(index).start),
            1 => peeled.sort_by_key(|&index| Reverse(span_of(index).end)),
            _ => peeled.sort_by_key(|&index| Reverse(span_of(index).len())),
        }
        let mut solved: Vec<_> = offsets.into_iter().zip(window.items).collect();
        solved.sort_unstable();
        Some(
            peeled
                .into_iter()
                .chain(solved.into_iter().map(|(_, index)| index))
                .map(|index| index as u32)
                .collect(),
        )
    }
}
