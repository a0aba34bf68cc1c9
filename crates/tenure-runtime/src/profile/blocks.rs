//! The live blocks, by address.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use tenure_profile::{StackId, Stacks};

const STACK_BITS: u32 = Stacks::MAX_STACKS.ilog2();

#[derive(Clone, Copy)]
pub struct Block {
    pub stack: StackId,
    pub bytes: u64,
}

impl Block {
    /// A larger block, which can only be one that is never touched, counts as this much.
    pub const MAX_BYTES: u64 = u64::MAX >> STACK_BITS;

    fn unpack(word: u64) -> Self {
        Self { stack: (word % (1 << STACK_BITS)) as StackId, bytes: word >> STACK_BITS }
    }
}

/// A block takes one word, since a program may have millions. A device's addresses differ from the host's.
#[derive(Default)]
pub struct Blocks(HashMap<usize, u64, BuildHasherDefault<Nearby>>);

/// Blocks that lie together are mostly used together, so their entries lie together too, in the same
/// cache lines. The table takes a slot from the low bits of a hash, and a tag from the high ones.
#[derive(Default)]
struct Nearby(u64);

impl Hasher for Nearby {
    #[inline]
    fn write_usize(&mut self, address: usize) {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let (region, offset) = (address as u64 >> 10, address as u64 >> 6 & 15);
        let slot = (region.wrapping_mul(GOLDEN) >> 32) + offset;
        self.0 = (address as u64).wrapping_mul(GOLDEN) >> 57 << 57 | slot;
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(self.0 as usize ^ usize::from(byte)));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl Blocks {
    /// False if there is no memory for it.
    #[inline]
    pub fn insert(&mut self, address: usize, block: Block) -> bool {
        let has_room = self.0.try_reserve(1).is_ok();
        if has_room {
            self.0.insert(address, block.bytes << STACK_BITS | u64::from(block.stack));
        }
        has_room
    }

    #[inline]
    pub fn remove(&mut self, address: usize) -> Option<Block> {
        self.0.remove(&address).map(Block::unpack)
    }

    pub fn get(&self, address: usize) -> Option<Block> {
        self.0.get(&address).copied().map(Block::unpack)
    }
}
