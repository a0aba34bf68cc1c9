//! Subproblems made from the items that live in a span of time.

use std::cmp::Reverse;
use std::ops::Range;

use super::budget::Budget;
use super::item::{Item, Span, align_up, lcm};
use super::part::Part;
use super::search::{ClippedBuffer, Link, Subproblem};

/// Some of the items that meet `span`, clipped to it. If two of them meet anywhere, they meet here.
pub struct Window<'a> {
    pub part: &'a Part<'a>,
    pub span: Span,
    /// Indices into the part, in order.
    pub items: Vec<usize>,
}

impl<'a> Window<'a> {
    pub fn new(part: &'a Part, span: Span, keep: impl Fn(usize) -> bool, budget: &mut Budget) -> Self {
        Self {
            part,
            span,
            items: part.meeting(span, budget).into_iter().filter(|&index| keep(index)).collect(),
        }
    }

    /// About how many steps the search takes from the root to a full plan, unless that is too many.
    pub fn dive_steps(&self) -> Option<u64> {
        // This also limits the search's memory, to 4 bytes for each item in each section.
        const MOST_STEPS: u64 = 1 << 24;
        let (items, sections) = (self.items.len() as u64 + 1, u64::from(self.span.len()));
        Some(items * (items + 2 * sections + 64)).filter(|&steps| steps <= MOST_STEPS)
    }

    /// Takes out the items that last the whole window and can lie beneath the others.
    pub fn peel(&mut self) -> Vec<usize> {
        let items = self.part.items;
        if self.items.iter().any(|&index| items[index].pin().is_some()) {
            return Vec::new();
        }
        let period = self.items.iter().fold(1, |period, &index| lcm(period, items[index].alignment));
        let peels = |index: usize| {
            let item = &items[index];
            item.span.contains(self.span) && item.partners().is_empty() && item.padded.is_multiple_of(period)
        };
        // One of them may be best on top, with its padding outside the arena. The most padded stays.
        let padded = self.items.iter().copied().filter(|&index| peels(index) && items[index].padding() > 0);
        let stays = padded.max_by_key(|&index| (items[index].padding(), Reverse(items[index].span.len())));
        self.items.extract_if(.., |&mut index| peels(index) && Some(index) != stays).collect()
    }

    /// The subproblem of placing these items alone within `addresses`. None if one is too large.
    pub fn subproblem(&self, addresses: Range<u64>) -> Option<Subproblem> {
        let unit = self.part.unit;
        let buffer = |&index: &usize| {
            let item = &self.part.items[index];
            let highest = addresses.end.checked_sub(item.size)? / unit * unit;
            let links = item.partners().iter().filter_map(|partner| {
                Some(Link { other: self.items.binary_search(&partner.of(index)).ok()?, above: partner.above })
            });
            Some(ClippedBuffer {
                span: item.span.clip(self.span).since(self.span.start),
                size: item.padded,
                alignment: item.alignment,
                highest: highest.min(item.pin().unwrap_or(u64::MAX)),
                forbidden: item.pin().map(|pin| 0..pin).into_iter().collect(),
                links: links.collect(),
            })
        };
        Some(Subproblem {
            buffers: self.items.iter().map(buffer).collect::<Option<_>>()?,
            sections: self.span.len() as usize,
            floor: addresses.start / unit * unit,
            ceiling: align_up(addresses.end, unit),
            unit,
        })
    }

    /// Forbids each buffer the addresses that items outside the window hold during its whole lifetime.
    pub fn forbid_occupied(&self, subproblem: &mut Subproblem, offsets: &[u64], budget: &mut Budget) {
        let items = self.part.items;
        let reach = self.items.iter().fold(self.span, |reach, &index| reach.hull(items[index].span));
        let mut obstacles: Vec<_> = (self.part.meeting(reach, budget).into_iter())
            .map(|index| Obstacle {
                low: offsets[index],
                high: offsets[index] + items[index].padded,
                span: items[index].span,
                index,
            })
            .filter(|obstacle| {
                obstacle.high > subproblem.floor && self.items.binary_search(&obstacle.index).is_err()
            })
            .collect();
        obstacles.sort_unstable_by_key(|obstacle| (obstacle.low, obstacle.index));
        let near: Vec<_> =
            obstacles.iter().filter(|obstacle| obstacle.span.meets(self.span)).copied().collect();
        budget.spend(16 * obstacles.len());
        for (buffer, &index) in subproblem.buffers.iter_mut().zip(&self.items) {
            let item = &items[index];
            let obstacles = if self.span.contains(item.span) { &near } else { &obstacles };
            budget.spend(obstacles.len() / 2);
            for obstacle in obstacles.iter().filter(|obstacle| obstacle.span.meets(item.span)) {
                forbid(&mut buffer.forbidden, obstacle.forbidden_offsets(item, index));
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Obstacle {
    low: u64,
    high: u64,
    span: Span,
    index: usize,
}

impl Obstacle {
    /// The offsets at which an item would collide with this.
    fn forbidden_offsets(&self, item: &Item, index: usize) -> Range<u64> {
        let partner = item.partners().iter().find(|partner| partner.of(index) == self.index);
        let (under, end) =
            partner.map_or((item.padded, self.high), |partner| (partner.above, self.low + partner.below));
        (self.low + 1).saturating_sub(under)..end
    }
}

/// Inserts a range in order. Ranges arrive almost sorted, so this searches from the end.
fn forbid(forbidden: &mut Vec<Range<u64>>, range: Range<u64>) {
    let at = forbidden.iter().rposition(|other| other.start <= range.start).map_or(0, |before| before + 1);
    match forbidden[..at].last_mut() {
        Some(before) if before.end >= range.start => before.end = before.end.max(range.end),
        _ => forbidden.insert(at, range),
    }
}
