//! Strategies that improve a plan or its bound, and a worker that shares its steps among them.
//!
//! No one strategy is best: reordering and peak windows suit huge problems, the whole search tight ones,
//! and repair long ones. The one that has cost least runs next. A run that lowers the plan costs nothing.

mod peak;
mod reorder;
mod repair;
mod whole;

use super::budget::Budget;
use super::incumbent::{Incumbent, Task};
use super::part::Part;
use super::random::Random;

/// What a strategy works with.
struct Context<'a, 'b> {
    incumbent: &'a Incumbent<'a>,
    part: &'a Part<'a>,
    task: Task,
    random: &'a mut Random,
    budget: &'a mut Budget<'b>,
}

impl Context<'_, '_> {
    fn offer(&self, offsets: &[u64]) -> Outcome {
        if self.incumbent.offer(self.task.part, offsets) { Outcome::Progress } else { Outcome::NoProgress }
    }

    fn refute(&self, height: u64) -> Outcome {
        self.incumbent.refute(self.task.part, height);
        Outcome::NoProgress
    }
}

enum Outcome {
    Progress,
    NoProgress,
    /// The strategy cannot help with this part.
    Inapplicable,
}

trait Strategy {
    fn run(&mut self, context: &mut Context) -> Outcome;
}

struct Entry {
    strategy: Box<dyn Strategy>,
    /// The cost of each of its steps. A greater weight means a smaller share.
    weight: u64,
    cost: u64,
}

/// The strategies that make whole greedy passes start with a cost of `greedy_cost`, which delays them.
fn strategies(greedy_cost: u64) -> Vec<Entry> {
    fn entry(strategy: impl Strategy + 'static, weight: u64, cost: u64) -> Entry {
        Entry { strategy: Box::new(strategy), weight, cost }
    }
    vec![
        entry(reorder::Reorder::default(), 3, greedy_cost),
        entry(whole::Whole::to_goal(), 1, 0),
        entry(repair::Repair::default(), 1, 0),
        entry(whole::Whole::stepwise(), 2, 0),
        entry(peak::Peak::default(), 3, greedy_cost),
    ]
}

/// Works on the tallest part until the budget is exhausted or `until` steps are spent.
pub fn work(incumbent: &Incumbent, seed: u64, until: u64, budget: &mut Budget) {
    let mut random = Random::new(seed);
    let (mut current, mut entries) = (None, Vec::new());
    while let Some(task) = incumbent.task()
        && !budget.is_exhausted()
        && budget.spent() < until
    {
        if current != Some(task.part) {
            current = Some(task.part);
            // On a huge part one greedy pass may take all the time left, so odd workers repair first.
            entries = strategies(seed % 2 * 128 * incumbent.parts[task.part].items.len() as u64);
        }
        let Some((which, entry)) = entries.iter_mut().enumerate().min_by_key(|(_, entry)| entry.cost) else {
            return;
        };
        let (before, part) = (budget.spent(), &incumbent.parts[task.part]);
        budget.spend(256);
        let outcome = entry.strategy.run(&mut Context { incumbent, part, task, random: &mut random, budget });
        match outcome {
            Outcome::Progress => {}
            Outcome::NoProgress => entry.cost += (budget.spent() - before) * entry.weight,
            Outcome::Inapplicable => drop(entries.remove(which)),
        }
    }
}

/// How far below the best plan to aim: further after a success, and less far after a failure,
/// until the least step has failed too and it starts over.
#[derive(Default)]
struct TargetStep {
    halvings: u32,
}

impl TargetStep {
    fn target(&self, task: &Task) -> u64 {
        task.target(self.halvings)
    }

    fn succeeded(&mut self) {
        self.halvings = self.halvings.saturating_sub(1);
    }

    fn failed(&mut self, task: &Task) {
        if self.halvings < task.most_halvings() {
            self.halvings += 1 + self.halvings / 4;
        } else {
            self.halvings = 1;
        }
    }
}
