//! The exact search, on a whole part.

use super::{Context, Outcome, Strategy, TargetStep};
use crate::solve::item::Item;
use crate::solve::search::{Answer, Search};
use crate::solve::window::Window;

pub struct Whole {
    /// None to go straight for the goal, which is often the easiest target: it prunes the most.
    step: Option<TargetStep>,
    /// The effort of a run, in dives from the root to a full plan.
    dives: u64,
    /// The latest search and its target, to carry on if that is the next target too.
    unfinished: Option<(u64, Search)>,
}

impl Whole {
    pub fn to_goal() -> Self {
        Self { step: None, dives: 8, unfinished: None }
    }

    pub fn stepwise() -> Self {
        Self { step: Some(TargetStep { halvings: 1 }), ..Self::to_goal() }
    }
}

impl Strategy for Whole {
    fn run(&mut self, context: &mut Context) -> Outcome {
        let part = context.part;
        let window = Window::new(part, part.span(), |_| true, context.budget);
        let Some(dive_steps) = window.dive_steps() else { return Outcome::Inapplicable };
        let target = self.step.as_ref().map_or(context.task.goal, |step| step.target(&context.task));
        let resumed =
            self.unfinished.take().filter(|(earlier, _)| *earlier == target).map(|(_, search)| search);
        let Some(mut search) = resumed.or_else(|| window.subproblem(0..target).map(Search::new)) else {
            return context.refute(target);
        };
        match search.run(dive_steps.saturating_mul(self.dives), context.random, context.budget) {
            Answer::Found(offsets) => {
                if let Some(step) = &mut self.step {
                    step.succeeded();
                }
                context.offer(&offsets)
            }
            // The search treats gaps as filled, so with gaps it proves nothing.
            Answer::Impossible if !part.items.iter().any(Item::has_gaps) => context.refute(target),
            Answer::Impossible | Answer::Unknown => {
                self.unfinished = Some((target, search));
                self.dives = self.dives.saturating_add(self.dives.div_ceil(16));
                if let Some(step) = &mut self.step {
                    step.failed(&context.task);
                }
                Outcome::NoProgress
            }
        }
    }
}
