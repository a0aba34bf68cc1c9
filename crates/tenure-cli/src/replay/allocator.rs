//! What a replay asks of an allocator, and the blocks that it holds in one.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use serde::{Deserialize, Serialize};
use tenure::Stats;

use super::wire::Block;
use crate::failure::Failure;

const TOUCH_STRIDE: usize = 4096;

/// A live block of an allocator. It cannot be copied, so it is freed once.
pub struct Live(pub NonNull<u8>);

/// # Safety
/// If the allocator is on the host, a block that it gives has the bytes that were asked for.
pub unsafe trait Allocator {
    fn allocate(&self, block: Block) -> Result<Live, Failure>;

    /// # Safety
    /// `live` came from this allocator, for this block.
    unsafe fn free(&self, live: Live, block: Block);

    fn is_on_host(&self) -> bool {
        true
    }

    fn stats(&self) -> Option<Stats> {
        None
    }

    fn peak_reserved_bytes(&self) -> Option<u64> {
        self.stats().map(|stats| stats.peak_reserved_bytes as u64)
    }
}

/// A failure, and the block that met it.
#[derive(Serialize, Deserialize)]
pub struct Stop {
    pub block: Option<u32>,
    pub failure: Failure,
}

/// A trace's blocks in one allocator.
pub struct Blocks<'a, A> {
    pub allocator: A,
    blocks: &'a [Block],
    live: Vec<Option<Live>>,
}

impl<'a, A: Allocator> Blocks<'a, A> {
    /// `live` has an empty place for each block.
    pub fn new(allocator: A, blocks: &'a [Block], live: Vec<Option<Live>>) -> Self {
        Self { allocator, blocks, live }
    }

    /// With `touch`, writes to each page of the block, as a kernel would.
    #[inline]
    pub fn allocate(&mut self, index: u32, touch: bool) -> Result<(), Stop> {
        let block = self.blocks[index as usize];
        let live = self.allocator.allocate(block).map_err(|failure| Stop { block: Some(index), failure })?;
        if touch && self.allocator.is_on_host() {
            for offset in (0..block.size).step_by(TOUCH_STRIDE).chain(block.size.checked_sub(1)) {
                // SAFETY: the offset is inside the block.
                unsafe { live.0.add(offset).write_volatile(1) };
            }
        }
        self.live[index as usize] = Some(live);
        Ok(())
    }

    #[inline]
    pub fn free(&mut self, index: u32) {
        if let Some(live) = self.live[index as usize].take() {
            // SAFETY: it was allocated above, for this block.
            unsafe { self.allocator.free(live, self.blocks[index as usize]) }
        }
    }

    pub fn free_all(&mut self) {
        (0..self.blocks.len() as u32).for_each(|index| self.free(index));
    }
}
