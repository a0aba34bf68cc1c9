//! The live blocks, by address.

use foldhash::HashMap;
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
pub struct Blocks(HashMap<usize, u64>);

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
