//! Deferred frees. A block that other streams than its own have used stays allocated until they are
//! past it.

use std::collections::BTreeMap;

use crate::pool::page_map::Block;
use crate::stream::Fence;

/// A block that the program has freed.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    pub block: Block,
    /// Its own stream's sequence number at that moment.
    pub sequence: u64,
}

struct Waiting {
    freed: Freed,
    fences: Vec<Fence>,
    blind_bytes: usize,
}

#[derive(Default)]
pub(super) struct Deferred {
    /// By serial number, so oldest first.
    blocks: BTreeMap<u64, Waiting>,
    /// Each block's serial number, under the stream and the sequence number of the last of its fences.
    /// A stream's fences finish in this order, so only the first needs to be polled.
    queues: BTreeMap<u64, BTreeMap<(u64, u64), Fence>>,
    serial: u64,
    /// The size of the blocks that only a wait for the whole device can finish.
    pub blind_bytes: usize,
}

impl Deferred {
    /// There is at least one fence.
    pub fn push(&mut self, freed: Freed, bytes: usize, fences: Vec<Fence>) {
        self.serial += 1;
        if let Some(fence) = fences.last() {
            self.enqueue(self.serial, fence.clone());
        }
        let blind_bytes = if fences.iter().any(Fence::is_blind) { bytes } else { 0 };
        self.blind_bytes += blind_bytes;
        self.blocks.insert(self.serial, Waiting { freed, fences, blind_bytes });
    }

    fn enqueue(&mut self, serial: u64, fence: Fence) {
        self.queues.entry(fence.timeline.id).or_default().insert((fence.sequence, serial), fence);
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// What the oldest block waits for.
    pub fn oldest(&self) -> Option<Vec<Fence>> {
        self.blocks.values().next().map(|waiting| waiting.fences.clone())
    }

    /// What all of them wait for, oldest first.
    pub fn fences(&self) -> impl Iterator<Item = &Fence> {
        self.blocks.values().flat_map(|waiting| &waiting.fences)
    }

    /// Takes the blocks whose streams are past them. It never waits.
    pub fn take_finished(&mut self) -> Vec<Freed> {
        let mut passed = Vec::new();
        self.queues.retain(|_, queue| {
            while let Some(first) = queue.first_entry().filter(|first| first.get().poll()) {
                passed.push(first.remove_entry().0.1);
            }
            !queue.is_empty()
        });
        let mut finished = Vec::new();
        for serial in passed {
            let Some(Waiting { freed, fences, blind_bytes }) = self.blocks.get_mut(&serial) else { continue };
            while fences.pop_if(|fence| fence.poll()).is_some() {}
            match fences.last().cloned() {
                Some(fence) => self.enqueue(serial, fence),
                None => {
                    finished.push(*freed);
                    self.blind_bytes -= *blind_bytes;
                    self.blocks.remove(&serial);
                }
            }
        }
        finished
    }
}
