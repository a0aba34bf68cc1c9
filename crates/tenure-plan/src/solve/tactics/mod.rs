//! Ways to improve a plan or its bound, and a worker that shares its time among them.
//!
//! No one way is best: reordering and peak windows suit huge problems, the whole search tight ones,
//! and repair long ones. Each gets a share of the steps, and a turn that lowers the plan is free.

mod peak;
mod reorder;
mod repair;
mod whole;

use super::board::{Board, Task};
use super::budget::Budget;
use super::part::Part;
use super::random::Random;

/// What a tactic works with.
struct Turn<'a, 'b> {
    board: &'a Board<'a>,
    part: &'a Part<'a>,
    task: Task,
    random: &'a mut Random,
    budget: &'a mut Budget<'b>,
}

impl Turn<'_, '_> {
    fn offer(&self, offsets: &[u64]) -> Outcome {
        if self.board.offer(self.task.part, offsets) { Outcome::Progress } else { Outcome::Nothing }
    }

    fn refute(&self, height: u64) -> Outcome {
        self.board.refute(self.task.part, height);
        Outcome::Nothing
    }
}

enum Outcome {
    Progress,
    Nothing,
    /// The tactic cannot help with this part.
    Useless,
}

trait Tactic {
    fn play(&mut self, turn: &mut Turn) -> Outcome;
}

struct Account {
    tactic: Box<dyn Tactic>,
    /// What each of its steps is charged.
    price: u64,
    charged: u64,
}

/// The tactics that make whole greedy passes start with `handicap` charged.
fn accounts(handicap: u64) -> Vec<Account> {
    fn account(tactic: impl Tactic + 'static, price: u64, charged: u64) -> Account {
        Account { tactic: Box::new(tactic), price, charged }
    }
    vec![
        account(reorder::Reorder::default(), 3, handicap),
        account(whole::Whole::to_goal(), 1, 0),
        account(repair::Repair::default(), 1, 0),
        account(whole::Whole::downhill(), 2, 0),
        account(peak::Peak::default(), 3, handicap),
    ]
}

/// Works on the tallest part until the budget is exhausted or `until` steps are spent.
pub fn work(board: &Board, seed: u64, until: u64, budget: &mut Budget) {
    let mut random = Random::new(seed);
    let (mut current, mut ledger) = (None, Vec::new());
    while let Some(task) = board.task().filter(|_| !budget.is_exhausted() && budget.spent() < until) {
        if current.replace(task.part) != Some(task.part) {
            // On a huge part one greedy pass may take all the time left, so odd workers repair first.
            ledger = accounts(seed % 2 * 128 * board.parts[task.part].items.len() as u64);
        }
        let Some((which, account)) = ledger.iter_mut().enumerate().min_by_key(|(_, account)| account.charged)
        else {
            return;
        };
        let (before, part) = (budget.spent(), &board.parts[task.part]);
        budget.spend(256);
        let outcome = account.tactic.play(&mut Turn { board, part, task, random: &mut random, budget });
        match outcome {
            Outcome::Progress => {}
            Outcome::Nothing => account.charged += (budget.spent() - before) * account.price,
            Outcome::Useless => drop(ledger.remove(which)),
        }
    }
}

/// How far below the best plan to aim: further after a success, and less far after a failure,
/// until the least step has failed too and it starts over.
#[derive(Default)]
struct Aim {
    halvings: u32,
}

impl Aim {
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
