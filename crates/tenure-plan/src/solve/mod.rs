//! The solvers. Nothing here is trusted: the verifier checks whatever comes out.

mod bound;
mod budget;
mod greedy;
mod instance;
mod item;
mod random;
mod reduce;

pub use budget::Limits;
pub use instance::Instance;

pub struct Outcome {
    /// By buffer. Those of sub-buffers are not filled in.
    pub offsets: Vec<u64>,
    pub lower_bound: u64,
}

pub fn solve(instance: Instance, limits: &Limits) -> Outcome {
    let Instance { mut items, mut offsets, floor, .. } = instance;
    let reduction = reduce::reduce(&mut items, &mut offsets);
    let settled = Default::default();
    let mut budget = budget::Budget::new(limits, &settled);
    for part in &reduction.parts {
        let mut best = greedy::first_plan(part, &mut budget);
        for order in greedy::Order::ALL {
            let Some(plan) = greedy::place(part, &order.sort(part.items, part.sections), &mut budget) else {
                break;
            };
            if item::height(part.items, &plan) < item::height(part.items, &best) {
                best = plan;
            }
        }
        for (item, offset) in part.items.iter().zip(best) {
            offsets[item.buffer as usize] = part.base + offset;
        }
    }
    Outcome { offsets, lower_bound: reduction.lower_bound.max(floor) }
}
