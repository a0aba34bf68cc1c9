//! Orders in which to place items.

use std::cmp::Reverse;

use crate::solve::bound;
use crate::solve::item::Item;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The items of the heaviest section first, so that it is packed with no hole; the longest lowest.
    LoadThenLength,
    LoadThenSize,
    Size,
    Length,
    Area,
}

impl Order {
    pub const ALL: [Self; 5] =
        [Self::LoadThenLength, Self::Size, Self::Length, Self::Area, Self::LoadThenSize];

    /// The items' indices, first to be placed first.
    pub fn sort(self, items: &[Item], sections: usize) -> Vec<u32> {
        let by_load = matches!(self, Self::LoadThenLength | Self::LoadThenSize);
        let loads = if by_load { heaviest_loads(items, sections) } else { Vec::new() };
        let key = |(index, item): (usize, &Item)| {
            let length = u64::from(item.span.len());
            let key = match self {
                Self::LoadThenLength => (loads[index], length),
                Self::LoadThenSize => (loads[index], item.size),
                Self::Size => (item.size, length),
                Self::Length => (length, item.size),
                Self::Area => (item.size.saturating_mul(length), length),
            };
            (Reverse(key), index as u32)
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
