//! The exact search, on a whole part.

use super::{Aim, Outcome, Tactic, Turn};
use crate::solve::item::Item;
use crate::solve::search::{Answer, Search};
use crate::solve::window::Window;

pub struct Whole {
    /// None to go straight for the goal, which is often the easiest target: it prunes the most.
    aim: Option<Aim>,
    /// The effort of a turn, in descents from the root to a full plan.
    descents: u64,
    /// The latest search and its target, to carry on if that is the next target too.
    unfinished: Option<(u64, Search)>,
}

impl Whole {
    pub fn to_goal() -> Self {
        Self { aim: None, descents: 8, unfinished: None }
    }

    pub fn downhill() -> Self {
        Self { aim: Some(Aim { halvings: 1 }), ..Self::to_goal() }
    }
}

impl Tactic for Whole {
    fn play(&mut self, turn: &mut Turn) -> Outcome {
        let part = turn.part;
        let window = Window::new(part, part.span(), |_| true, turn.budget);
        let Some(descent) = window.descent() else { return Outcome::Useless };
        let target = self.aim.as_ref().map_or(turn.task.goal, |aim| aim.target(&turn.task));
        let resumed =
            self.unfinished.take().filter(|(earlier, _)| *earlier == target).map(|(_, search)| search);
        let Some(mut search) = resumed.or_else(|| window.puzzle(0..target).map(Search::new)) else {
            return turn.refute(target);
        };
        match search.run(descent.saturating_mul(self.descents), turn.random, turn.budget) {
            Answer::Found(offsets) => {
                self.aim.iter_mut().for_each(Aim::succeeded);
                turn.offer(&offsets)
            }
            // The search treats gaps as filled, so with gaps it proves nothing.
            Answer::Impossible if !part.items.iter().any(Item::has_gaps) => turn.refute(target),
            Answer::Impossible | Answer::Unknown => {
                self.unfinished = Some((target, search));
                self.descents = self.descents.saturating_add(self.descents.div_ceil(16));
                self.aim.iter_mut().for_each(|aim| aim.failed(&turn.task));
                Outcome::Nothing
            }
        }
    }
}
