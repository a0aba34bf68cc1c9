//! The plan of last resort: what an allocator would do, in one pass over time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::occupancy::Occupancy;
use crate::solve::item::{Item, align_up};

/// Free address ranges, by start and by length.
#[derive(Default)]
struct Holes {
    ends: BTreeMap<u64, u64>,
    by_length: BTreeSet<(u64, u64)>,
}

impl Holes {
    fn take(&mut self, start: u64) -> Option<u64> {
        let end = self.ends.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }

    fn give(&mut self, mut start: u64, end: u64) {
        if let Some((&before, _)) = self.ends.range(..start).next_back().filter(|(_, end)| **end == start) {
            self.take(before);
            start = before;
        }
        let end = self.take(end).unwrap_or(end);
        self.ends.insert(start, end);
        self.by_length.insert((end - start, start));
    }
}

/// Places every unplaced item above all the placed ones, by best fit.
pub fn finish(items: &[Item], offsets: &mut [u64]) {
    let placed = items.iter().zip(&*offsets).filter(|(_, offset)| **offset != Occupancy::UNPLACED);
    let mut holes = Holes::default();
    holes.give(placed.map(|(item, offset)| offset + item.padded).max().unwrap_or(0), u64::MAX);
    let mut live = BinaryHeap::new();
    for (item, offset) in items.iter().zip(offsets).filter(|(_, offset)| **offset == Occupancy::UNPLACED) {
        while let Some(&Reverse((end, low, high))) = live.peek()
            && end <= item.span.start
        {
            live.pop();
            holes.give(low, high);
        }
        let fits =
            |&&(length, start): &&(u64, u64)| align_up(start, item.alignment) - start <= length - item.padded;
        let snug = holes.by_length.range((item.padded, 0)..).next().filter(fits);
        let roomy = || holes.by_length.range((item.padded + item.alignment, 0)..).next();
        let &(length, start) = snug.or_else(roomy).expect("the topmost hole is larger than any problem");
        holes.take(start);
        *offset = align_up(start, item.alignment);
        let high = *offset + item.padded;
        if high < start + length {
            holes.give(high, start + length);
        }
        live.push(Reverse((item.span.end, start, high)));
    }
}
