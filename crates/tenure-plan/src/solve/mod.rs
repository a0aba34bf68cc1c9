//! The solvers. Nothing here is trusted: the verifier checks whatever comes out.

mod bound;
mod budget;
mod greedy;
mod incumbent;
mod instance;
mod item;
mod part;
mod peak_presolve;
mod portfolio;
mod random;
mod reduce;
mod search;
mod window;

use std::num::NonZero;
use std::sync::atomic::AtomicBool;
use std::thread;

pub use budget::Limits;
pub use instance::Instance;

use budget::Budget;
use incumbent::Incumbent;
use part::Part;

/// A few milliseconds. Most problems are settled by then, and start no thread.
const STEPS_ALONE: u64 = 1 << 21;
/// Each thread needs memory in proportion to the items, so huge problems get fewer threads.
const ITEMS_ACROSS_THREADS: usize = 1 << 21;

pub struct Solution {
    /// By buffer. Those of sub-buffers are not filled in.
    pub offsets: Vec<u64>,
    pub lower_bound: u64,
}

pub fn solve(instance: Instance, limits: &Limits) -> Solution {
    let Instance { mut items, mut offsets, floor, unit, granularity, hints_agree } = instance;
    let (parts, bound) = reduce::reduce(&mut items, unit, &mut offsets);

    let never = AtomicBool::new(false);
    let mut budget = Budget::new(limits, &never);
    let goal = bound.max(limits.capacity.unwrap_or(0));
    let first_plan = |part: &Part| {
        let hinted: Option<Vec<_>> = part.items.iter().map(|item| item.pin().or(item.hint())).collect();
        hinted.filter(|_| hints_agree).unwrap_or_else(|| {
            let presolved = peak_presolve::order(part, goal - part.base, granularity, limits);
            greedy::first_plan(part, presolved, hints_agree, &mut budget)
        })
    };
    let plans = parts.iter().map(first_plan).collect();
    let incumbent = Incumbent::new(&parts, plans, bound.max(floor), granularity, limits);

    let mut budget = budget.until(&incumbent.settled);
    portfolio::work(&incumbent, 0, STEPS_ALONE, &mut budget);
    if incumbent.task().is_some() && !budget.is_exhausted() {
        let cores = limits.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get);
        let largest = parts.iter().fold(1, |largest, part| part.items.len().max(largest));
        thread::scope(|scope| {
            for seed in 2..=cores.min((ITEMS_ACROSS_THREADS / largest).max(2)) as u64 {
                let incumbent = &incumbent;
                let work = move || {
                    portfolio::work(incumbent, seed, u64::MAX, &mut Budget::new(limits, &incumbent.settled))
                };
                // If the system refuses a thread, the others do its work.
                let _ = thread::Builder::new().name("tenure-plan".into()).spawn_scoped(scope, work);
            }
            portfolio::work(&incumbent, 1, u64::MAX, &mut budget);
        });
    }
    let lower_bound = incumbent.finish(&mut offsets);
    Solution { offsets, lower_bound }
}
