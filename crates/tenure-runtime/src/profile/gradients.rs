//! Tells parameters' gradients from the other blocks of a backward pass, which have the same stacks.

use foldhash::HashMap;
use tenure_profile::{Role, StackId};

use super::blocks::Blocks;
use super::journal::Journal;

/// For each stack: the addresses and sizes of its blocks that have gone to a parameter, and may still be live.
#[derive(Default)]
pub struct Gradients(HashMap<StackId, Vec<(usize, u64)>>);

impl Gradients {
    /// Called before a block is added to a parameter's gradient, or becomes that.
    pub fn note(&mut self, journal: &mut Journal, tensors: &Blocks, address: usize) {
        let Some(block) = tensors.get(address) else { return };
        let known = self.0.entry(block.stack).or_default();
        let is_live =
            |at, bytes| tensors.get(at).is_some_and(|it| (it.stack, it.bytes) == (block.stack, bytes));
        known.retain(|&(at, bytes)| at != address && is_live(at, bytes));
        known.push((address, block.bytes));
        journal.raise(block.stack, Role::Gradients, known.iter().map(|it| it.1).sum());
    }
}
