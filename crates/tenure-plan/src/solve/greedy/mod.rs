//! Places items one by one, each at the lowest offset where it fits.

mod occupancy;
mod order;
mod sweep;

pub use order::{Key, Order, heaviest_loads};

use super::budget::Budget;
use super::part::Part;
use occupancy::Occupancy;

/// Always gives a plan: if the budget runs out, a quicker method places the rest.
pub fn first_plan(part: &Part, presolved: Option<Vec<u32>>, budget: &mut Budget) -> Vec<u64> {
    let mut occupancy = with_pins(part);
    for (index, item) in part.items.iter().enumerate().filter(|(_, item)| item.pin().is_none()) {
        if let Some(hint) = item.hint()
            && !budget.is_exhausted()
            && occupancy.first_fit(index, hint, budget) == hint
        {
            occupancy.place(index, hint);
        }
    }
    let order = match presolved {
        Some(first) => [first, Order::by(Key::Size).sort(part.items, part.sections)].concat(),
        None => Order::FIRST.sort(part.items, part.sections),
    };
    if !fill(&mut occupancy, &order, budget) {
        sweep::finish(part.items, &mut occupancy.offsets);
    }
    occupancy.offsets
}

/// The plan for this order, unless the budget runs out.
pub fn place(part: &Part, order: &[u32], budget: &mut Budget) -> Option<Vec<u64>> {
    let mut occupancy = with_pins(part);
    let finished = fill(&mut occupancy, order, budget);
    finished.then_some(occupancy.offsets)
}

fn with_pins<'a>(part: &Part<'a>) -> Occupancy<'a> {
    let mut occupancy = Occupancy::new(part.items, part.sections);
    // In order of address, each insertion into the sorted lists is an append.
    let mut pins: Vec<_> =
        part.items.iter().zip(0..).filter_map(|(item, index)| Some((item.pin()?, index))).collect();
    pins.sort_unstable();
    for (pin, index) in pins {
        occupancy.place(index, pin);
    }
    occupancy
}

fn fill(occupancy: &mut Occupancy, order: &[u32], budget: &mut Budget) -> bool {
    for index in order.iter().map(|&index| index as usize) {
        if budget.is_exhausted() {
            return false;
        }
        if occupancy.offsets[index] == Occupancy::UNPLACED {
            let offset = occupancy.first_fit(index, 0, budget);
            occupancy.place(index, offset);
        }
    }
    true
}
