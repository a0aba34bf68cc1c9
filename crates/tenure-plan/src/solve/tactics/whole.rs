//! The exact search, on a whole part.

use super::{Aim, Outcome, Tactic, Turn};
use crate::solve::item::Item;
use crate::solve::search::{Answer, search};
use crate::solve::window::Window;

pub struct Whole {
    /// None to go straight for the goal, which is often the easiest target: it prunes the most.
    aim: Option<Aim>,
    /// The effort, in descents from the root to a full plan.
    descents: u64,
}

impl Whole {
    pub fn to_goal() -> Self {
        Self { aim: None, descents: 8 }
    }

    pub fn downhill() -> Self {
        Self { aim: Some(Aim { halvings: 1, rounds: 0 }), descents: 8 }
    }
}

impl Tactic for Whole {
    fn play(&mut self, turn: &mut Turn) -> Outcome {
        let part = turn.part;
        let window = Window::new(part, part.span(), |_| true, turn.budget);
        let Some(descent) = window.descent() else { return Outcome::Useless };
        let target = self.aim.as_ref().map_or(turn.task.goal, |aim| aim.target(&turn.task));
        let effort = descent.saturating_mul(self.descents);
        let puzzle = window.puzzle(0..target);
        match puzzle.map_or(Answer::Impossible, |puzzle| search(&puzzle, effort, turn.random, turn.budget)) {
            Answer::Found(offsets) => {
                self.aim.iter_mut().for_each(Aim::succeeded);
                turn.offer(&offsets)
            }
            // The search treats gaps as filled, so with gaps it proves nothing.
            Answer::Impossible if !part.items.iter().any(Item::has_gaps) => turn.refute(target),
            Answer::Impossible | Answer::Unknown => {
                let growth = if self.aim.is_some() { 16 } else { 4 };
                self.descents = self.descents.saturating_add(self.descents.div_ceil(growth));
                self.aim.iter_mut().for_each(|aim| aim.failed(&turn.task));
                Outcome::Nothing
            }
        }
    }
}
