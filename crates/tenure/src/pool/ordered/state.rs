//! What lies under the lock of a pool with streams.

use std::collections::BTreeMap;

use super::deferred::{Deferred, Freed};
use super::streams::{StreamId, Streams};
use crate::pool::central::Central;
use crate::pool::page_map::{Block, PageMap};
use crate::pool::stats::Leases;
use crate::space::Space;
use crate::stream::{Fence, Uses};
use tenure_os::lock::Guard;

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

    /// Frees a claimed block as soon as its uses allow. It never waits.
    pub fn free(&mut self, map: &PageMap, block: Block, bytes: usize) {
        let own = StreamId::of_owner(block.owner()).map(|stream| &self.streams.fence(stream).timeline);
        let freed = Freed { block, sequence: own.map_or(0, |timeline| timeline.sequence()) };
        let uses = self.uses.remove(&block.start).unwrap_or_default();
        // A mark vouches that the stream still exists.
        if let Some(timeline) = own.filter(|timeline| uses.has_mark(timeline)) {
            timeline.fence().secured();
        }
        match uses.end(own.map(|timeline| timeline.id)) {
            fences if fences.is_empty() => self.free_now(map, freed),
            fences => self.deferred.push(freed, bytes, fences),
        }
        if self.central.space.has_surplus() && self.streams.have_whole_bytes(&self.central.space) {
            self.reclaim(map, None);
        }
    }

    fn free_now(&mut self, map: &PageMap, Freed { block, sequence }: Freed) {
        let stream = StreamId::of_owner(block.owner());
        self.central.free(map, block, stream.map(|stream| self.streams.list(stream)));
        if let Some(stream) = stream {
            self.streams.note_free(stream, sequence);
            self.streams.note_suspects(stream);
            self.streams.leave(stream);
        }
    }

    /// Completes the deferred frees whose streams are past them. It never waits.
    pub fn complete_frees(&mut self, map: &PageMap) {
        for freed in self.deferred.take_finished() {
            self.free_now(map, freed);
        }
    }

    /// The same, and makes idle the lists, other than one stream's, whose fences are done.
    pub fn reclaim(&mut self, map: &PageMap, except: Option<StreamId>) {
        self.complete_frees(map);
        self.streams.reclaim(&mut self.central.space, except);
        self.central.space.release_surplus();
    }

    /// Everything that freed memory waits for.
    pub fn pending_fences(&self) -> Vec<Fence> {
        let streams = self.streams.pending(&self.central.space);
        self.deferred
            .fences()
            .chain(streams.into_iter().flat_map(|stream| self.streams.fences(stream)))
            .cloned()
            .collect()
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

/// Makes idle what has been freed so far, apart from the memory of streams that cannot be waited for.
pub(super) fn drain(state: &mut Guard<'_, State>, map: &PageMap) {
    // Deferred blocks may go to streams' lists, which then need a wait of their own.
    for _ in 0..2 {
        let State { streams, central, .. } = &mut **state;
        streams.seal(&mut central.space);
        let fences = state.pending_fences();
        wait(state, &fences);
        state.reclaim(map, None);
    }
}

/// Waits with the pool unlocked, so that other threads go on. A fence that cannot be waited for just
/// stays pending.
pub(super) fn wait(state: &mut Guard<'_, State>, fences: &[Fence]) {
    let mut waits = 0;
    state.unlocked(|| {
        // The newest first, because each covers those before it on its stream.
        for fence in fences.iter().rev() {
            waits += u64::from(!fence.is_known_done() && fence.wait().is_ok());
        }
    });
    state.waits += waits;
}
