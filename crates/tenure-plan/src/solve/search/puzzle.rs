//! A question for the exact search: can these tiles be placed within their limits?

use std::ops::Range;

use crate::solve::item::{Span, align_up};

/// An item, or the part of one that lies in a window. Gaps are ignored.
#[derive(Clone, Debug)]
pub struct Tile {
    pub span: Span,
    /// Padded.
    pub size: u64,
    pub alignment: u64,
    /// The greatest offset that it may take.
    pub highest: u64,
    /// Offsets that it may not take, by start.
    pub barred: Vec<Range<u64>>,
    pub links: Vec<Link>,
}

/// Another tile that this one may overlap.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub other: usize,
    /// How far above this tile the other must start, if it is the higher one.
    pub above: u64,
}

impl Tile {
    /// The lowest offset from `offset` up that is aligned and not barred.
    pub fn next_offset(&self, offset: u64) -> u64 {
        let mut offset = align_up(offset, self.alignment);
        for barred in &self.barred {
            if barred.start > offset {
                break;
            }
            offset = offset.max(align_up(barred.end, self.alignment));
        }
        offset
    }

    /// How far above this tile `other` must start.
    pub fn clearance(&self, other: usize) -> u64 {
        self.links.iter().find(|link| link.other == other).map_or(self.size, |link| link.above)
    }
}

pub struct Puzzle {
    /// By start.
    pub tiles: Vec<Tile>,
    pub sections: usize,
    /// No tile may start below this.
    pub floor: u64,
    /// No tile may end above this.
    pub ceiling: u64,
    /// Divides every offset and size.
    pub unit: u64,
}

impl Puzzle {
    /// Whether some tiles may share one offset only in a circle: a over b, b over c, c over a.
    /// The search places tiles one at a time, each over the last, so it would miss that plan.
    pub fn has_level_cycle(&self) -> bool {
        let level =
            |tile: usize| self.tiles[tile].links.iter().filter(|link| link.above == 0).map(|link| link.other);
        let mut beneath = vec![0; self.tiles.len()];
        (0..self.tiles.len()).flat_map(level).for_each(|other| beneath[other] += 1);
        let mut ready: Vec<_> = (0..self.tiles.len()).filter(|&tile| beneath[tile] == 0).collect();
        while let Some(tile) = ready.pop() {
            for other in level(tile) {
                beneath[other] -= 1;
                ready.extend((beneath[other] == 0).then_some(other));
            }
        }
        beneath.iter().any(|&count| count > 0)
    }
}
