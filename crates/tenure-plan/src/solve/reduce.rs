//! Splits the items into parts that can be solved apart, without losing the optimum.
//!
//! Where no item crosses a moment, the two sides are independent. An item that outlives all that it
//! meets can go to the bottom, which often uncovers more such moments.

use super::bound;
use super::item::{Item, lcm};
use super::part::Part;

/// An item, and the later ones that a chain of overlapping lifetimes joins to it.
#[derive(Clone, Copy)]
struct Cluster {
    next_item: u32,
    end: u32,
    /// Whether any of them has a pin, a hint or gaps, which rules out peeling.
    anchored: bool,
}

/// Writes the offsets of the items that go to the bottom, and returns the rest with a lower bound.
pub fn reduce<'a>(items: &'a mut [Item], unit: u64, offsets: &mut [u64]) -> (Vec<Part<'a>>, u64) {
    let clusters = clusters(items);
    // Sliding items up past a peeled one must keep them aligned.
    let period = items.iter().fold(1, |period, item| lcm(period, item.alignment));
    let (mut parts, mut lower_bound) = (Vec::new(), 0);
    // The peeled items that are live, as (end, top).
    let mut stack: Vec<(u32, u64)> = Vec::new();
    let (mut rest, mut at) = (items, 0);
    while let Some(item) = rest.first() {
        let cluster = clusters[at];
        while stack.pop_if(|(end, _)| *end <= item.span.start).is_some() {}
        let base = stack.last().map_or(0, |&(_, top)| top);
        let alone = cluster.next_item as usize == at + 1;
        let peels = !cluster.anchored
            && item.rules.is_none()
            && cluster.end == item.span.end
            && (alone || item.size.is_multiple_of(period));
        let count = if peels { 1 } else { cluster.next_item as usize - at };
        let taken;
        (taken, rest) = rest.split_at_mut(count);
        at += count;
        let needed = if peels {
            offsets[taken[0].buffer as usize] = base;
            stack.push((cluster.end, base + taken[0].size));
            taken[0].size
        } else {
            let part = Part::new(taken, base, unit);
            let needed = bound::lower_bound(part.items, part.sections);
            parts.push(part);
            needed
        };
        lower_bound = lower_bound.max(base + needed);
    }
    (parts, lower_bound)
}

fn clusters(items: &[Item]) -> Vec<Cluster> {
    let mut clusters = vec![Cluster { next_item: 0, end: 0, anchored: false }; items.len()];
    for (at, item) in items.iter().enumerate().rev() {
        let anchored = item.pin().or(item.hint()).is_some() || item.has_gaps();
        let mut cluster = Cluster { next_item: at as u32 + 1, end: item.span.end, anchored };
        while items.get(cluster.next_item as usize).is_some_and(|next| next.span.start < cluster.end) {
            let next = clusters[cluster.next_item as usize];
            cluster = Cluster {
                end: cluster.end.max(next.end),
                anchored: cluster.anchored || next.anchored,
                ..next
            };
        }
        clusters[at] = cluster;
    }
    clusters
}
