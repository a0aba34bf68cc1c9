//! Deferred frees. A block that other streams than its own have used stays allocated until they are
//! past it.

use std::collections::VecDeque;

use crate::pool::page_map::Block;
use crate::stream::Fence;

/// Oldest first.
#[derive(Default)]
pub(super) struct Deferred(VecDeque<(Block, Vec<Fence>)>);

impl Deferred {
    pub fn push(&mut self, block: Block, fences: Vec<Fence>) {
        self.0.push_back((block, fences));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// What the oldest block waits for.
    pub fn oldest(&self) -> Option<Vec<Fence>> {
        self.0.front().map(|(_, fences)| fences.clone())
    }

    /// What all of them wait for, oldest first.
    pub fn fences(&self) -> impl Iterator<Item = &Fence> {
        self.0.iter().flat_map(|(_, fences)| fences)
    }

    /// Takes the blocks whose streams are past them. It never waits.
    pub fn take_finished(&mut self) -> Vec<Block> {
        // Once one of a stream's fences is not done, the driver is asked no more about that stream.
        let (mut busy, mut finished) = (Vec::new(), Vec::new());
        let mut is_done = |fence: &Fence| {
            if !busy.contains(&fence.timeline.id) && !fence.poll() {
                busy.push(fence.timeline.id);
            }
            fence.is_known_done()
        };
        self.0.retain(|(block, fences)| {
            let is_finished = fences.iter().all(&mut is_done);
            if is_finished {
                finished.push(*block);
            }
            !is_finished
        });
        finished
    }
}
