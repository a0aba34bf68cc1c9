//! Lower bounds from counting the bytes that are live together.

use std::collections::BinaryHeap;

use super::item::{Item, Span};

/// The bytes that must be distinct in each section, padding included.
pub fn loads(items: &[Item], sections: usize) -> Vec<u64> {
    let mut changes = vec![0i64; sections + 1];
    let mut add = |span: Span, bytes: i64| {
        changes[span.start as usize] += bytes;
        changes[span.end as usize] -= bytes;
    };
    for (index, item) in items.iter().enumerate() {
        for piece in item.pieces() {
            add(piece.span, (piece.high - piece.low) as i64);
        }
        for partner in item.partners() {
            let other = &items[partner.of(index)];
            add(item.span.clip(other.span), -((item.padded - partner.above).min(other.padded) as i64));
        }
    }
    let sums = changes[..sections].iter().scan(0, |load, change| {
        *load += change;
        Some((*load).max(0) as u64)
    });
    sums.collect()
}

/// The heaviest section's load, less the padding that its topmost item can leave outside the arena.
pub fn lower_bound(items: &[Item], sections: usize) -> u64 {
    let mut paddings = BinaryHeap::new();
    let mut upcoming = items.iter().peekable();
    let mut bound = 0;
    for (section, load) in (0..).zip(loads(items, sections)) {
        while let Some(item) = upcoming.next_if(|item| item.span.start == section) {
            if item.padding() > 0 {
                paddings.push((item.padding(), item.span.end));
            }
        }
        while paddings.peek().is_some_and(|&(_, end)| end <= section) {
            paddings.pop();
        }
        bound = bound.max(load.saturating_sub(paddings.peek().map_or(0, |&(padding, _)| padding)));
    }
    bound
}
