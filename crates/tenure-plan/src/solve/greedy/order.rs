//! Orders in which to place items.

use std::cmp::Reverse;

use crate::solve::bound;
use crate::solve::item::Item;

/// What makes an item go earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Size,
    Length,
    Area,
    LateEnd,
    EarlyStart,
    /// The load of its heaviest section, and then its length.
    LoadThenLength,
    LoadThenSize,
}

/// The items of the heaviest sections go first, so that those are packed with no hole.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    /// A section is heavy if its load is within this many thousandths of the peak.
    margin: u64,
    heavy: Key,
    others: Key,
}

impl Order {
    pub const FIRST: Self = Self::new(0, Key::Length, Key::Size);
    /// Those to try next. Each has its mirror image in time among them.
    pub const STANDARD: [Self; 9] = [
        Self::new(0, Key::EarlyStart, Key::Size),
        Self::new(0, Key::LateEnd, Key::Size),
        Self::by(Key::Size),
        Self::by(Key::LoadThenLength),
        Self::by(Key::LoadThenSize),
        Self::new(20, Key::Length, Key::Size),
        Self::new(100, Key::Length, Key::Size),
        Self::by(Key::Length),
        Self::by(Key::Area),
    ];

    pub const fn by(key: Key) -> Self {
        Self::new(0, key, key)
    }

    const fn new(margin: u64, heavy: Key, others: Key) -> Self {
        Self { margin, heavy, others }
    }

    /// The items' indices, first to be placed first.
    pub fn sort(self, items: &[Item], sections: usize) -> Vec<u32> {
        let loads = heaviest_loads(items, sections);
        let peak = loads.iter().fold(0, |peak, &load| load.max(peak));
        let key = |(index, item): (usize, &Item)| {
            let is_heavy = self.heavy != self.others && peak - loads[index] <= peak / 1000 * self.margin;
            let length = u64::from(item.span.len());
            let (first, second) = match if is_heavy { self.heavy } else { self.others } {
                Key::Size => (item.size, length),
                Key::Length => (length, item.size),
                Key::Area => (item.size.saturating_mul(length), length),
                Key::LateEnd => (item.span.end.into(), length),
                Key::EarlyStart => ((!item.span.start).into(), length),
                Key::LoadThenLength => (loads[index], length),
                Key::LoadThenSize => (loads[index], item.size),
            };
            (Reverse((first | u64::from(is_heavy) << 63, second)), index as u32)
        };
        let mut keyed: Vec<_> = items.iter().enumerate().map(key).collect();
        keyed.sort_unstable();
        keyed.iter().map(|&(_, index)| index).collect()
    }
}

/// For each item, the load of the heaviest section that it lives in.
pub fn heaviest_loads(items: &[Item], sections: usize) -> Vec<u64> {
    let loads = bound::loads(items, sections);
    let mut heaviest = vec![0; items.len()];
    // The sections from `reached` on that are heavier than all between, nearest last.
    let mut records: Vec<u32> = Vec::new();
    let mut reached = sections as u32;
    for (item, heaviest) in items.iter().zip(&mut heaviest).rev() {
        while reached > item.span.start {
            reached -= 1;
            while records.pop_if(|record| loads[*record as usize] <= loads[reached as usize]).is_some() {}
            records.push(reached);
        }
        *heaviest = loads[records[records.partition_point(|&record| record >= item.span.end)] as usize];
    }
    heaviest
}
