//! What the language's garbage collector frees. Only reference cycles kept it so long.

use std::cell::Cell;

use foldhash::HashMap;
use tenure_profile::{Role, StackId};

use super::blocks::Block;
use super::journal::Journal;

thread_local! {
    /// While this thread collects: whether it has freed a recorded block.
    static COLLECTION: Cell<Option<bool>> = const { Cell::new(None) };
}

pub fn begin() {
    COLLECTION.set(Some(false));
}

/// Whether [`Garbage::settle`] is due.
pub fn end() -> bool {
    COLLECTION.take() == Some(true)
}

/// The bytes of each stack that the running collection has freed.
#[derive(Default)]
pub struct Garbage(HashMap<StackId, u64>);

impl Garbage {
    /// Called for each block that is freed.
    #[inline]
    pub fn note(&mut self, block: Block) {
        if COLLECTION.get().is_some() {
            COLLECTION.set(Some(true));
            *self.0.entry(block.stack).or_default() += block.bytes;
        }
    }

    pub fn settle(&mut self, journal: &mut Journal) {
        self.0.drain().for_each(|(stack, bytes)| journal.raise(stack, Role::Garbage, bytes));
    }
}
