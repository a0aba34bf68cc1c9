//! A lane for each stream: the memory that was freed on it, which its queued work may still use.
//!
//! Only that stream is given memory from its lane, and nothing there is moved or given back. Spans
//! merge only within a lane, so merging loses no dependency. A lane's spans become idle once its
//! stamp is done, or join another lane whose stream has been made to wait for that stamp.

use std::ops::Range;
use std::sync::Arc;

use super::spans::{BACKED, Id, Lane, NONE};
use super::{Effort, PATIENCE, Placed, Shape, Store, inward};
use crate::Shortage;
use crate::stream::{Stamp, Timeline};

/// The most streams that have memory in one pool at a time.
pub(crate) const MAX_STREAMS: usize = 240;

pub(super) struct StreamLane {
    lane: Lane,
    /// Covers the last free.
    stamp: Stamp,
    /// Covers the frees before the last tick of decay.
    stamp_at_tick: Option<Stamp>,
    /// Used spans that will come back to it, and calls that are placing one.
    users: usize,
}

impl Store {
    /// A stream's lane, which stays its own until [`Store::leave_lane`]. `None` if all are taken.
    pub fn enter_lane(&mut self, timeline: &Arc<Timeline>) -> Option<Lane> {
        let known = self.streams.iter().position(|stream| stream.stamp.timeline.id == timeline.id);
        let index = known.or_else(|| self.assign_lane(timeline))?;
        self.streams[index].users += 1;
        Some(self.streams[index].lane)
    }

    pub fn leave_lane(&mut self, lane: Lane) {
        self.stream_mut(lane).users -= 1;
    }

    #[cold]
    fn assign_lane(&mut self, timeline: &Arc<Timeline>) -> Option<usize> {
        let stamp = Stamp { timeline: timeline.clone(), ticket: 0 };
        if let Some(index) = self.streams.iter().position(|stream| !self.is_active(stream)) {
            (self.streams[index].stamp, self.streams[index].stamp_at_tick) = (stamp, None);
            return Some(index);
        }
        self.streams.try_reserve(1).ok().filter(|()| self.streams.len() < MAX_STREAMS)?;
        let lane = self.slabs.add_lane().and_then(|()| self.spans.add_lane())?;
        self.streams.push(StreamLane { lane, stamp, stamp_at_tick: None, users: 0 });
        Some(self.streams.len() - 1)
    }

    fn stream_mut(&mut self, lane: Lane) -> &mut StreamLane {
        &mut self.streams[usize::from(lane - self.spans.backed_lanes().end)]
    }

    fn is_active(&self, stream: &StreamLane) -> bool {
        stream.users > 0 || self.has_spans(stream.lane)
    }

    pub(super) fn has_spans(&self, lane: Lane) -> bool {
        self.spans.first(lane, 0) != NONE
    }

    /// The lanes that hold memory, with their stamps.
    pub fn pending_lanes(&self) -> Vec<(Lane, Stamp)> {
        let pending = self.streams.iter().filter(|stream| self.has_spans(stream.lane));
        pending.map(|stream| (stream.lane, stream.stamp.clone())).collect()
    }

    /// Everything queued so far on the streams that have live blocks.
    pub(super) fn lane_users(&self) -> impl Iterator<Item = Stamp> {
        self.streams.iter().filter(|stream| stream.users > 0).map(|stream| stream.stamp.timeline.stamp())
    }

    /// The id of the stream that a used span was allocated on.
    pub(super) fn home_of(&self, id: Id) -> Option<u64> {
        let index = self.spans[id].home.checked_sub(self.spans.backed_lanes().end)?;
        Some(self.streams[usize::from(index)].stamp.timeline.id)
    }

    /// Places a block for the stream whose lane is `self.home`.
    #[inline(never)]
    pub(super) fn allocate_on_stream(&mut self, shape: Shape, effort: Effort) -> Result<Placed, Shortage> {
        let patience = if effort == Effort::Reuse { PATIENCE } else { usize::MAX };
        let reused = self.reuse_in(self.home, shape, patience).or_else(|| self.reuse(shape));
        let placed = reused.map_or_else(|| self.grow(shape, effort), Ok)?;
        self.spans[placed.id].home = self.home;
        self.stream_mut(self.home).users += 1;
        Ok(placed)
    }

    /// Notes a free into a stream's lane.
    #[inline(never)]
    pub(super) fn stamp_free(&mut self, lane: Lane) {
        let stream = self.stream_mut(lane);
        stream.stamp.ticket = stream.stamp.timeline.ticket();
        stream.users -= 1;
    }

    /// Makes a lane's memory idle. Its stamp is done.
    pub fn empty_lane(&mut self, lane: Lane) {
        while let id @ 1.. = self.spans.first(lane, 0) {
            self.spans.refile(id, self.idle_lane(id));
        }
    }

    /// Gives a lane the idle spans that would merge with its own, so that they make larger holes.
    /// A stream that is alone takes them all, and so packs its blocks as if there were no streams.
    pub fn gather(&mut self, lane: Lane) {
        let takes_all = self.geometry.is_some()
            && self.streams.iter().all(|stream| stream.lane == lane || !self.is_active(stream));
        for idle in self.spans.backed_lanes() {
            let mut id = self.spans.first(idle, 0);
            while id != NONE {
                let (span, next) = (self.spans[id], self.spans.following(id));
                if takes_all || self.spans[span.before].lane == lane || self.spans[span.after].lane == lane {
                    self.spans.refile(id, lane);
                }
                id = next;
            }
        }
    }

    /// Gives one lane the memory of another, after making its stream wait on the device.
    pub fn take_over(&mut self, lane: Lane, other: Lane) {
        let (theirs, own) = (self.stream_mut(other).stamp.clone(), &mut self.stream_mut(lane).stamp);
        if own.timeline.wait_on_device(&theirs).is_ok_and(|waits| waits) {
            own.ticket = own.timeline.ticket();
            while let id @ 1.. = self.spans.first(other, 0) {
                self.note_use(self.spans[id].region, self.spans[id].range());
                self.spans.refile(id, lane);
            }
        }
    }

    /// The bytes in a lane that could be moved or given back if they were idle.
    pub(super) fn whole_bytes(&self, lane: Lane) -> usize {
        let whole = |id: Id| match self.geometry {
            Some(geometry) => inward(&self.spans[id].range(), geometry.page).len(),
            None => self.spans[id].len() * usize::from(self.spans[id].is_whole_region()),
        };
        self.spans.iter(lane, self.geometry.map_or(0, |geometry| geometry.page)).map(whole).sum()
    }

    /// The free bytes that only other streams than the one being served may use.
    pub(super) fn bytes_of_other_streams(&self) -> usize {
        let others = self.streams.iter().filter(|stream| stream.lane != self.home);
        others.flat_map(|stream| self.spans.iter(stream.lane, 0)).map(|id| self.spans[id].len()).sum()
    }

    /// Whether the pool is over its cache's limit because of memory that waits in a lane.
    pub fn lanes_exceed_cache_limit(&self) -> bool {
        self.source.reserved - self.used > self.cache_limit
            && self.streams.iter().any(|stream| self.whole_bytes(stream.lane) > 0)
    }

    /// Whether growing for a block would waste so much that its stream had better be waited for, so
    /// that the pages in its lane can move.
    pub fn is_worth_a_wait(&self, shape: Shape) -> bool {
        if self.home == BACKED
            || self.spans.best_fit(self.home, shape.size, shape.align, usize::MAX).is_some()
        {
            return false;
        }
        let missing = self.geometry.map_or(shape.size, |geometry| self.missing_bytes(shape, geometry.page));
        let excess = (self.source.reserved + missing).saturating_sub(self.budget(shape.size));
        let idle: usize = self.spans.backed_lanes().map(|lane| self.whole_bytes(lane)).sum();
        excess > idle && self.whole_bytes(self.home) > 0
    }

    /// Makes stale memory idle, so that it decays even if its stream is never without work. It was
    /// freed before the last tick, so the stamp from then covers it.
    pub(super) fn idle_stale_spans(&mut self) {
        for index in 0..self.streams.len() {
            let stream = &mut self.streams[index];
            let (lane, earlier) = (stream.lane, stream.stamp_at_tick.replace(stream.stamp.clone()));
            if !self.has_spans(lane) {
                continue;
            }
            if earlier.is_some_and(|stamp| stamp.poll()) {
                let ids: Vec<Id> = self.spans.iter(lane, 0).collect();
                ids.into_iter().for_each(|id| self.idle_stale_parts(id, lane));
            }
            self.streams[index].stamp.poll();
        }
    }

    fn idle_stale_parts(&mut self, mut id: Id, lane: Lane) {
        while self.spans[id].lane == lane {
            let span = self.spans[id];
            let part: Range<usize> = match self.geometry {
                Some(geometry) => self.stale_part(id, geometry),
                None if self.is_stale(id, span.start) => span.range(),
                None => return,
            };
            if part.is_empty() || !self.spans.make_room() {
                return;
            }
            self.spans.carve(id, part.clone());
            let rest = if part.end < span.end { self.spans[id].after } else { NONE };
            self.spans.settle(id, self.idle_lane(id));
            id = rest;
        }
    }
}
