//! A presolve for very long problems, in which one greedy pass takes much of the time.
//!
//! Only the few items that live near a peak decide the height. They make a small problem of their
//! own, which is solved first; the rest have room to spare around them.

use super::Instance;
use super::budget::Limits;
use super::greedy::heaviest_loads;
use super::item::Item;
use super::part::Part;

const FEWEST_ITEMS: usize = 100_000;
/// Less than a greedy pass over all the items costs.
const STEPS_PER_ITEM: u64 = 64;

/// The items near the peaks, from the bottom up in a good plan for them alone. None if the part is
/// not long, or they are not few. There is no need to be lower than `goal`.
pub fn order(part: &Part, goal: u64, granularity: u64, limits: &Limits) -> Option<Vec<u32>> {
    if part.items.len() < FEWEST_ITEMS || part.items.iter().any(|item| item.rules.is_some()) {
        return None;
    }
    let loads = heaviest_loads(part.items, part.sections);
    // A large item needs a large hole, so it is hard to place even well below a peak.
    let is_hard = |&index: &u32| loads[index as usize] + 4 * part.items[index as usize].size > goal / 16 * 15;
    let mut order: Vec<u32> = (0..part.items.len() as u32).filter(is_hard).collect();
    if order.len() > part.items.len() / 8 {
        return None;
    }
    let copy = |&index: &u32| Item { buffer: index, ..part.items[index as usize].clone() };
    let (items, offsets) = (order.iter().map(copy).collect(), vec![0; part.items.len()]);
    let steps = (STEPS_PER_ITEM * part.items.len() as u64).min(limits.steps.unwrap_or(u64::MAX));
    let limits = Limits { capacity: Some(goal), steps: Some(steps), on_progress: None, ..*limits };
    let solution = super::solve(
        Instance { items, offsets, floor: 0, unit: part.unit, granularity, hints_agree: false },
        &limits,
    );
    order.sort_by_key(|&index| solution.offsets[index as usize]);
    Some(order)
}
