//! Places items one by one, each at the lowest offset where it fits.

mod occupancy;
mod order;
mod sweep;

pub use order::{Key, Order, heaviest_loads};

use super::budget::Budget;
use super::part::Part;
use occupancy::Occupancy;

/// Always gives a plan: if the budget runs out, a quicker method places the rest.
pub fn first_plan(
    part: &Part,
    presolved: Option<Vec<u32>>,
    hints_agree: bool,
    budget: &mut Budget,
) -> Vec<u64> {
    let mut occupancy = with_pins(part);
    for (index, item) in part.items.iter().enumerate().filter(|(_, item)| item.pin().is_none()) {
        let Some(hint) = item.hint() else { continue };
        if !budget.is_exhausted() {
            if occupancy.first_fit(index, hint, budget) == hint {
                occupancy.place(index, hint);
            }
        } else if hints_agree {
            // The quicker method reads only the offsets.
            occupancy.offsets[index] = hint;
        }
    }
    let order = match presolved {
        Some(first) => [first, Order::by(Key::Size).sort(part.items, part.sections)].concat(),
        None => Order::FIRST.sort(part.items, part.sections),
    };
    if !fill(&mut occupancy, &order, budget) {
        // The rest goes above all that is placed, which may be worse than starting again.
        let pins = part.items.iter().map(|item| item.pin().unwrap_or(Occupancy::UNPLACED)).collect();
        let [finished, fresh] = [occupancy.offsets, pins].map(|mut offsets: Vec<u64>| {
            sweep::finish(part.items, &mut offsets);
            offsets
        });
        return std::cmp::min_by_key(finished, fresh, |offsets| part.height(offsets));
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
