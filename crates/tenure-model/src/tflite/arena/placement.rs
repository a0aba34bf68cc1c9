//! The runtime's own planner.

use std::cmp::Reverse;
use std::ops::Range;

use crate::tflite::ALIGNMENT;

/// Placing takes quadratic time, as it does on the device.
pub const MAX_BLOCKS: usize = 50_000;

pub struct Block {
    pub bytes: u64,
    pub steps: Range<usize>,
    /// From an embedded plan.
    pub offset: Option<u64>,
}

/// The bytes that the blocks take. Those without an offset go, largest first, each in the lowest gap.
pub fn height(blocks: &[Block]) -> u64 {
    let size = |block: &Block| block.bytes.next_multiple_of(ALIGNMENT);
    let fixed = blocks.iter().filter_map(|block| block.offset.map(|at| (at..at + size(block), &block.steps)));
    let mut placed: Vec<_> = fixed.collect();
    placed.sort_by_key(|(bytes, _)| bytes.start);
    let mut free: Vec<_> = blocks.iter().rev().filter(|block| block.offset.is_none()).collect();
    free.sort_by_key(|block| Reverse(size(block)));
    for block in free {
        let Range { start, end } = block.steps;
        let rivals = placed.iter().filter(|(_, steps)| steps.start < end && start < steps.end);
        let offset = lowest_gap(rivals.map(|(bytes, _)| bytes), size(block));
        let at = placed.partition_point(|(bytes, _)| bytes.start <= offset);
        placed.insert(at, (offset..offset + size(block), &block.steps));
    }
    placed.iter().map(|(bytes, _)| bytes.end).max().unwrap_or(0)
}

fn lowest_gap<'a>(taken: impl Iterator<Item = &'a Range<u64>>, size: u64) -> u64 {
    let mut offset = 0;
    for bytes in taken {
        if bytes.start >= offset + size {
            break;
        }
        offset = offset.max(bytes.end);
    }
    offset
}
