//! The input of the exact search: can these buffers be placed within their limits?

use std::ops::Range;

use crate::solve::item::{Span, align_up};

/// An item, or the part of one that lies in a window. Gaps are ignored.
#[derive(Clone, Debug)]
pub struct ClippedBuffer {
    pub span: Span,
    /// Padded.
    pub size: u64,
    pub alignment: u64,
    /// The greatest offset that it may take.
    pub highest: u64,
    /// Offsets that it may not take, by start.
    pub forbidden: Vec<Range<u64>>,
    pub links: Vec<Link>,
}

/// Another buffer that this one may overlap.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub other: usize,
    /// How far above this buffer the other must start, if it is the higher one.
    pub above: u64,
}

impl ClippedBuffer {
    /// The lowest offset from `offset` up that is aligned and not forbidden.
    pub fn next_offset(&self, offset: u64) -> u64 {
        let mut offset = align_up(offset, self.alignment);
        for forbidden in &self.forbidden {
            if forbidden.start > offset {
                break;
            }
            offset = offset.max(align_up(forbidden.end, self.alignment));
        }
        offset
    }

    /// How far above this buffer `other` must start.
    pub fn clearance(&self, other: usize) -> u64 {
        self.links.iter().find(|link| link.other == other).map_or(self.size, |link| link.above)
    }
}

pub struct Subproblem {
    /// By start.
    pub buffers: Vec<ClippedBuffer>,
    pub sections: usize,
    /// No buffer may start below this.
    pub floor: u64,
    /// No buffer may end above this.
    pub ceiling: u64,
    /// Divides every offset and size.
    pub unit: u64,
}

impl Subproblem {
    /// Whether some buffers may share one offset only in a circle: a over b, b over c, c over a.
    /// The search places buffers one at a time, each over the last, so it would miss that plan.
    pub fn has_level_cycle(&self) -> bool {
        let level = |buffer: usize| {
            self.buffers[buffer].links.iter().filter(|link| link.above == 0).map(|link| link.other)
        };
        let mut beneath = vec![0; self.buffers.len()];
        for other in (0..self.buffers.len()).flat_map(level) {
            beneath[other] += 1;
        }
        let mut ready: Vec<_> = (0..self.buffers.len()).filter(|&buffer| beneath[buffer] == 0).collect();
        while let Some(buffer) = ready.pop() {
            for other in level(buffer) {
                beneath[other] -= 1;
                if beneath[other] == 0 {
                    ready.push(other);
                }
            }
        }
        beneath.iter().any(|&count| count > 0)
    }
}
