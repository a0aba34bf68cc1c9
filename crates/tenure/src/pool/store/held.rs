//! Blocks that other streams than their own use. Freed, they stay used until those are past them.

use std::collections::{BTreeMap, VecDeque};

use super::Store;
use super::spans::{Id, Lane};
use crate::pool::directory::{Block, Directory};
use crate::stream::{Stamp, Uses};

#[derive(Default)]
pub(crate) struct Held {
    /// For live blocks, by address.
    pub uses: BTreeMap<usize, Uses>,
    /// Oldest first.
    freed: VecDeque<Freed>,
}

struct Freed {
    block: Block,
    is_slot: bool,
    stamps: Vec<Stamp>,
}

impl Held {
    /// What each freed block waits for, oldest first.
    pub fn stamps(&self) -> impl ExactSizeIterator<Item = &Vec<Stamp>> {
        self.freed.iter().map(|freed| &freed.stamps)
    }
}

impl Store {
    /// Frees a slot or a span as soon as its uses allow.
    pub fn free_in_order(&mut self, block: Block, is_slot: bool, directory: &Directory) {
        let span = self.span_of(block, is_slot);
        let uses = self.held.uses.remove(&block.start);
        let stamps = uses.map(|uses| uses.end(self.home_of(span))).unwrap_or_default();
        let freed = Freed { block, is_slot, stamps };
        if freed.stamps.is_empty() {
            self.let_go(&freed, directory)
        } else {
            self.held.freed.push_back(freed)
        }
    }

    /// A block that streams may be using keeps its size.
    pub fn may_resize(&self, block: Block, is_slot: bool) -> bool {
        let has_uses = self.held.uses.contains_key(&block.start);
        !self.lost && !has_uses && self.home_of(self.span_of(block, is_slot)).is_none()
    }

    fn span_of(&self, block: Block, is_slot: bool) -> Id {
        if is_slot { self.slabs.span_of(block.id) } else { block.id }
    }

    fn let_go(&mut self, freed: &Freed, directory: &Directory) {
        if freed.is_slot { self.free_slot(freed.block, directory) } else { self.free(freed.block.id) }
    }

    /// Frees the held blocks whose streams are past them. It never waits.
    pub fn reclaim_blocks(&mut self, directory: &Directory) {
        // Once one of a stream's stamps is not done, the driver is asked no more about that stream.
        let mut busy = Vec::new();
        let mut is_done = |stamp: &Stamp| {
            if !busy.contains(&stamp.timeline.id) && !stamp.poll() {
                busy.push(stamp.timeline.id);
            }
            stamp.is_known_done()
        };
        let mut freed = std::mem::take(&mut self.held.freed);
        freed.retain(|freed| {
            let is_free = freed.stamps.iter().all(&mut is_done);
            if is_free {
                self.let_go(freed, directory);
            }
            !is_free
        });
        self.held.freed = freed;
    }

    /// The same, and makes idle the lanes other than `except` whose streams are past their frees.
    pub fn reclaim(&mut self, except: Option<Lane>, directory: &Directory) {
        self.reclaim_blocks(directory);
        for (lane, stamp) in self.pending_lanes() {
            if Some(lane) != except && stamp.poll() {
                self.empty_lane(lane);
            }
        }
    }

    /// Everything that freed memory waits for.
    pub fn pending_stamps(&self) -> Vec<Stamp> {
        let lanes = self.pending_lanes().into_iter().map(|(_, stamp)| stamp);
        self.held.stamps().flatten().cloned().chain(lanes).collect()
    }

    /// Makes all freed memory idle, apart from that of streams which cannot be waited for.
    pub fn wait_for_streams(&mut self, directory: &Directory) {
        // Held blocks may go to lanes, which then need a wait of their own.
        for _ in 0..2 {
            self.waits += wait(&self.pending_stamps());
            self.reclaim(None, directory);
        }
    }

    /// Waits for all work that may use the pool's memory, live or freed. False if that failed.
    pub(super) fn finish_all_work(&self) -> bool {
        let live = self.held.uses.values().flat_map(Uses::marked).chain(self.lane_users());
        self.pending_stamps().into_iter().chain(live).all(|stamp| stamp.wait().is_ok())
    }
}

/// Returns how many waits that took. A stamp that cannot be waited for just stays pending.
pub(crate) fn wait(stamps: &[Stamp]) -> u64 {
    // The newest first, because each covers those before it on its stream.
    stamps.iter().rev().filter(|stamp| !stamp.is_known_done() && stamp.wait().is_ok()).count() as u64
}
