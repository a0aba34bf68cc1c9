//! What lies under the lock of a pool with streams.

use std::collections::BTreeMap;

use super::deferred::Deferred;
use super::streams::{StreamId, Streams};
use crate::pool::central::Central;
use crate::pool::page_map::{Block, PageMap};
use crate::pool::stats::Leases;
use crate::space::Space;
use crate::stream::{Fence, Uses};

pub(super) struct State {
    pub central: Central,
    pub streams: Streams,
    pub deferred: Deferred,
    /// What streams may do to live blocks, by address.
    pub uses: BTreeMap<usize, Uses>,
    pub leases: Leases,
    /// How often the host has waited for a stream.
    pub waits: u64,
}

impl State {
    pub fn new(space: Space) -> Self {
        let (streams, deferred, uses, leases) = Default::default();
        Self { central: Central::new(space), streams, deferred, uses, leases, waits: 0 }
    }

    /// Frees a claimed block as soon as its uses allow.
    pub fn free(&mut self, map: &PageMap, block: Block) {
        let own = StreamId::of_owner(block.owner()).map(|stream| self.streams.fence(stream).timeline.id);
        match self.uses.remove(&block.start).map(|uses| uses.end(own)) {
            Some(fences) if !fences.is_empty() => self.deferred.push(block, fences),
            _ => self.free_now(map, block),
        }
        if self.central.space.has_surplus() && self.streams.have_whole_bytes(&self.central.space) {
            self.wait_for_streams(map);
            self.central.space.release_surplus();
        }
    }

    fn free_now(&mut self, map: &PageMap, block: Block) {
        let stream = StreamId::of_owner(block.owner());
        let freed_an_extent = self.central.free(map, block, stream.map(|stream| self.streams.list(stream)));
        if let Some(stream) = stream {
            if freed_an_extent {
                self.streams.note_free(stream);
            }
            self.streams.leave(stream);
        }
    }

    /// Completes the deferred frees whose streams are past them. It never waits.
    pub fn complete_frees(&mut self, map: &PageMap) {
        for block in self.deferred.take_finished() {
            self.free_now(map, block);
        }
    }

    /// The same, and makes idle the lists, other than one stream's, whose fences are done.
    pub fn reclaim(&mut self, map: &PageMap, except: Option<StreamId>) {
        self.complete_frees(map);
        self.streams.reclaim(&mut self.central.space, except);
    }

    /// Everything that freed memory waits for.
    pub fn pending_fences(&self) -> Vec<Fence> {
        let streams = self.streams.pending(&self.central.space);
        self.deferred
            .fences()
            .chain(streams.into_iter().map(|stream| self.streams.fence(stream)))
            .cloned()
            .collect()
    }

    /// Makes all freed memory idle, apart from that of streams which cannot be waited for.
    pub fn wait_for_streams(&mut self, map: &PageMap) {
        // Deferred blocks may go to streams' lists, which then need a wait of their own.
        for _ in 0..2 {
            self.waits += wait(&self.pending_fences());
            self.reclaim(map, None);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let live = self.uses.values().flat_map(Uses::marked).chain(self.streams.work_on_live_blocks());
        // Memory that a stream may still be using is better lost than given back.
        if !self.pending_fences().into_iter().chain(live).all(|fence| fence.wait().is_ok()) {
            self.central.space.source_mut().abandon();
        }
    }
}

/// Returns how many waits that took. A fence that cannot be waited for just stays pending.
pub(super) fn wait(fences: &[Fence]) -> u64 {
    let mut waits = 0;
    // The newest first, because each covers those before it on its stream.
    for fence in fences.iter().rev() {
        if !fence.is_known_done() && fence.wait().is_ok() {
            waits += 1;
        }
    }
    waits
}
