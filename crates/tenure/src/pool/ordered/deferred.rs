//! Deferred frees. A block that other streams than its own have used stays allocated until they are
//! past it.

use std::collections::BTreeMap;

use crate::pool::page_map::Block;
use crate::stream::Fence;

#[derive(Default)]
pub(super) struct Deferred {
    /// By serial number, so oldest first.
    blocks: BTreeMap<u64, (Block, Vec<Fence>)>,
    /// Each block's serial number, under the stream and the sequence number of the last of its fences.
    /// A stream's fences finish in this order, so only the first needs to be polled.
    queues: BTreeMap<u64, BTreeMap<(u64, u64), Fence>>,
    serial: u64,
}

impl Deferred {
    /// There is at least one fence.
    pub fn push(&mut self, block: Block, fences: Vec<Fence>) {
        self.serial += 1;
        if let Some(fence) = fences.last() {
            self.enqueue(self.serial, fence.clone());
        }
        self.blocks.insert(self.serial, (block, fences));
    }

    fn enqueue(&mut self, serial: u64, fence: Fence) {
        self.queues.entry(fence.timeline.id).or_default().insert((fence.sequence, serial), fence);
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// What the oldest block waits for.
    pub fn oldest(&self) -> Option<Vec<Fence>> {
        self.blocks.values().next().map(|(_, fences)| fences.clone())
    }

    /// What all of them wait for, oldest first.
    pub fn fences(&self) -> impl Iterator<Item = &Fence> {
        self.blocks.values().flat_map(|(_, fences)| fences)
    }

    /// Takes the blocks whose streams are past them. It never waits.
    pub fn take_finished(&mut self) -> Vec<Block> {
        let mut passed = Vec::new();
        self.queues.retain(|_, queue| {
            while let Some(first) = queue.first_entry().filter(|first| first.get().poll()) {
                passed.push(first.remove_entry().0.1);
            }
            !queue.is_empty()
        });
        let mut finished = Vec::new();
        for serial in passed {
            let Some((block, fences)) = self.blocks.get_mut(&serial) else { continue };
            while fences.pop_if(|fence| fence.poll()).is_some() {}
            match fences.last().cloned() {
                Some(fence) => self.enqueue(serial, fence),
                None => {
                    finished.push(*block);
                    self.blocks.remove(&serial);
                }
            }
        }
        finished
    }
}
