//! Solves exactly a window around a peak, as if nothing else existed.
//!
//! If its items do not fit, nor does the whole, and the lower bound rises. If they do, they are
//! placed first and the rest are fitted around them.

use std::cmp::Reverse;

use super::{Context, Outcome, Strategy};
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

impl Strategy for Peak {
    fn run(&mut self, context: &mut Context) -> Outcome {
        let part = context.part;
        if self.heavy.is_empty() {
            let mut loads: Vec<_> = bound::loads(part.items, part.sections).into_iter().zip(0..).collect();
            loads.sort_unstable();
            self.heavy = loads.iter().rev().take(HEAVY_SECTIONS).map(|&(_, section)| section).collect();
            self.by_size = Order::by(Key::Size).sort(part.items, part.sections);
            context.budget.spend(32 * part.items.len());
        }
        self.attempts += 1;
        let among = 1 << context.random.below(7);
        let centre = self.heavy[context.random.below(self.heavy.len().min(among))];
        let span = part.around(centre, context.random.spread(1, 512), context.random.spread(1, 512));
        let Some(mut order) = self.solve(span, context) else { return Outcome::NoProgress };
        order.extend(&self.by_size);
        let Some(offsets) = greedy::place(part, &order, context.budget) else { return Outcome::NoProgress };
        context.offer(&offsets)
    }
}

impl Peak {
    /// The window's items from the bottom up, in a plan that beats the best so far.
    fn solve(&self, span: Span, context: &mut Context) -> Option<Vec<u32>> {
        let part = context.part;
        // The search ignores gaps, which could make a bound false. Leaving such items out only weakens it.
        let mut window = Window::new(part, span, |index| !part.items[index].has_gaps(), context.budget);
        let mut peeled = window.peel();
        let base: u64 = peeled.iter().map(|&index| part.items[index].padded).sum();
        let effort = window.dive_steps()? * 8 * luby(self.attempts);

        // Each refuted target raises the lower bound, and the next is higher by a growing stride.
        let (mut target, mut stride) = (context.task.goal, 1);
        let offsets = loop {
            let subproblem = target.checked_sub(base).and_then(|height| window.subproblem(0..height));
            let answer = match subproblem {
                Some(subproblem) => Search::new(subproblem).run(effort, context.random, context.budget),
                None => Answer::Impossible,
            };
            match answer {
                Answer::Found(offsets) => break offsets,
                Answer::Impossible => context.refute(target),
                Answer::Unknown => return None,
            };
            (target, stride) = (target + stride, 4 * stride);
            if target >= context.task.height {
                return None;
            }
        };

        let span_of = |index: usize| part.items[index].span;
        match context.random.below(3) {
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
