//! The memory that a pool holds, and what lies where in it. One lock guards all of it.

mod bins;
mod fork;
mod held;
mod lanes;
mod pages;
mod regions;
mod shrink;
mod slabs;
mod slack;
pub(super) mod source;
pub(super) mod spans;
mod thrift;

use std::alloc::System;
use std::ops::Range;
use std::sync::Arc;

use super::config::Config;
use super::stats::Tally;
use crate::Shortage;
use crate::backend::{Backend, Geometry};
use crate::sys::Records;
use held::Held;
pub(super) use held::wait;
pub(super) use lanes::MAX_STREAMS;
use lanes::StreamLane;
use regions::Region;
pub(super) use shrink::IDLE_TICKS;
use slabs::Slabs;
use slack::Slack;
use source::Source;
use spans::{BACKED, Id, Lane, NONE, Span, Spans, USED, VACANT};

/// How many holes of about the right size are tried before a larger one is split.
const PATIENCE: usize = 8;

/// How hard to try for memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Use only memory that is already backed.
    Reuse,
    /// Also move idle pages and ask the back end for more.
    Grow,
    /// The alternative is to fail: give up every free byte that stands in the way.
    Squeeze,
}

/// A block of whole alignment units, to be placed.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub size: usize,
    pub align: usize,
    pub zeroed: bool,
}

pub(super) struct Placed {
    pub id: Id,
    pub start: usize,
    /// A part of the block that is known to be zero.
    pub zeros: Range<usize>,
}

pub(super) struct Store {
    spans: Spans,
    slabs: Slabs,
    regions: Records<Option<Region>>,
    /// `None` where the store works in whole regions.
    geometry: Option<Geometry>,
    /// The least size of a region, where there are no pages.
    chunk: usize,
    pub limit: usize,
    cache_limit: usize,
    /// The bytes in used spans.
    used: usize,
    slack: Slack,
    /// Counts placements, and wraps.
    clock: u32,
    /// Free bytes that are still as the back end gave them: zero, and maybe not yet resident.
    zeros: Range<usize>,
    /// Counts the ticks of decay, and wraps.
    epoch: u8,
    /// Blocks up to this size have recurred, so their pages start huge.
    recurring_size: usize,
    /// `None` unless the pool is frugal.
    thrift: Option<thrift::Thrift>,
    /// The lane of the stream that is being served, or else [`BACKED`].
    pub home: Lane,
    streams: Records<StreamLane>,
    pub held: Held,
    /// How often the host has waited for a stream.
    pub waits: u64,
    /// This is a child process, which must leave the back end alone.
    pub lost: bool,
    pub source: Source,
    pub tally: Tally,
}

impl Store {
    pub fn new(backend: Arc<dyn Backend>, config: &Config) -> Option<Self> {
        let last_lane = if config.geometry.is_some() { BACKED } else { regions::LAST_LANE };
        Some(Self {
            spans: Spans::new(last_lane)?,
            slabs: Slabs::new()?,
            regions: Records::new_in(System),
            geometry: config.geometry,
            chunk: config.chunk,
            limit: config.limit,
            cache_limit: config.store_cache_limit,
            used: 0,
            slack: Slack::new(config.ordered),
            clock: 0,
            zeros: 0..0,
            epoch: 0,
            recurring_size: 0,
            thrift: config.frugal.then(thrift::Thrift::new),
            home: BACKED,
            streams: Records::new_in(System),
            held: Held::default(),
            waits: 0,
            lost: false,
            source: Source::new(backend),
            tally: Tally::default(),
        })
    }

    /// Places a block in memory that is already backed.
    #[inline(always)]
    fn reuse(&mut self, shape: Shape) -> Option<Placed> {
        let lane = if self.geometry.is_some() { BACKED } else { regions::lane_for(shape.size) };
        self.reuse_in(lane, shape, PATIENCE)
    }

    #[inline(always)]
    fn reuse_in(&mut self, lane: Lane, shape: Shape, patience: usize) -> Option<Placed> {
        let (id, start) = self.spans.best_fit(lane, shape.size, shape.align, patience)?;
        let hole = &self.spans[id];
        let start =
            if self.end_is_steadier(hole) { (hole.end - shape.size) & !(shape.align - 1) } else { start };
        self.spans.make_room().then(|| self.take(id, start..start + shape.size))
    }

    /// A block goes beside the older neighbour of its hole. The younger will probably be freed
    /// first, and then merges with what is left of the hole.
    #[inline]
    fn end_is_steadier(&self, hole: &Span) -> bool {
        let (before, after) = (&self.spans[hole.before], &self.spans[hole.after]);
        let age = |span: &Span| self.clock.wrapping_sub(span.born);
        after.lane == USED
            && hole.after != NONE
            && hole.before != NONE
            && (before.lane != USED || age(after) > age(before))
    }

    #[inline(always)]
    pub fn allocate(&mut self, shape: Shape, effort: Effort) -> Result<Placed, Shortage> {
        if self.home != BACKED {
            return self.allocate_on_stream(shape, effort);
        }
        self.reuse(shape).map_or_else(|| self.grow(shape, effort), Ok)
    }

    #[cold]
    fn grow(&mut self, shape: Shape, effort: Effort) -> Result<Placed, Shortage> {
        if effort == Effort::Reuse || shape.size > self.limit - self.used {
            return Err(Shortage::Limit(self.limit));
        }
        self.make_room()?;
        let any_fit = |lane| self.spans.best_fit(lane, shape.size, shape.align, usize::MAX);
        if effort == Effort::Squeeze
            && let Some((id, start)) = self.spans.backed_lanes().find_map(any_fit)
        {
            return Ok(self.take(id, start..start + shape.size));
        }
        match self.geometry {
            Some(geometry) => self.allocate_on_pages(shape, geometry, effort),
            None => self.allocate_in_new_region(shape, effort),
        }
    }

    /// How much may be backed once a block of this size is placed, before idle memory is used up instead.
    fn budget(&self, size: usize) -> usize {
        let budget = self.slack.budget(self.used + size, self.geometry.is_some());
        (budget + self.bytes_of_other_streams()).min(self.limit)
    }

    /// Uses a part of a free, backed span. Needs room for records.
    #[inline(always)]
    fn take(&mut self, id: Id, range: Range<usize>) -> Placed {
        self.spans.carve(id, range.clone());
        self.clock = self.clock.wrapping_add(1);
        self.spans[id].born = self.clock;
        self.used += range.len();
        self.slack.observe(self.used);
        Placed { id, start: range.start, zeros: self.take_zeros(&range) }
    }

    /// Returns the known zeros in `range`, and forgets them.
    #[inline]
    fn take_zeros(&mut self, range: &Range<usize>) -> Range<usize> {
        let shared = overlap(&self.zeros, range);
        if !shared.is_empty() {
            self.zeros.start = shared.end;
        }
        shared
    }

    #[inline]
    pub fn free(&mut self, id: Id) {
        let Span { start, end, region, sparse, home, .. } = self.spans[id];
        self.used -= end - start;
        let lane = self.note_use(region, start..end);
        self.spans.settle(id, lane.max(home));
        if home != VACANT {
            self.stamp_free(home);
        } else if sparse {
            self.release_sparse(id, start..end);
        }
        if self.source.reserved - self.used > self.cache_limit {
            self.enforce_cache_limit();
        }
    }

    /// Changes a used span's size without moving it. False if there is no room.
    pub fn resize(&mut self, id: Id, size: usize) -> bool {
        let span = self.spans[id];
        let end = span.start + size;
        if end > span.end {
            return self.extend(id, end);
        }
        // The record is reserved before the span is freed, so the block cannot be lost.
        if end < span.end && self.spans.make_room() {
            let lane = self.note_use(span.region, end..span.end);
            self.spans.settle(id, lane);
            self.spans.carve(id, span.start..end);
            self.spans[id].sparse = span.sparse;
            self.used -= span.end - end;
            self.enforce_cache_limit();
        }
        true
    }

    fn extend(&mut self, id: Id, end: usize) -> bool {
        let wanted = self.spans[id].end..end;
        let next = self.spans[id].after;
        let holder = match self.geometry {
            _ if self.spans[next].lane >= self.spans.backed_lanes().end => None,
            None => Some(next).filter(|&next| self.spans[next].end >= end),
            Some(geometry) => self.back_if_free(next, wanted.clone(), geometry),
        };
        let Some(holder) = holder.filter(|_| self.spans.make_room()) else { return false };
        self.take(holder, wanted);
        self.spans.absorb_next(id);
        true
    }

    fn make_room(&mut self) -> Result<(), Shortage> {
        self.spans.make_room().then_some(()).ok_or(Shortage::Records)
    }

    /// A used span's size, and the bytes that were asked for.
    #[inline]
    pub fn sizes(&self, id: Id) -> (usize, usize) {
        (self.spans[id].len(), self.spans[id].requested)
    }

    #[inline]
    pub fn set_requested(&mut self, id: Id, requested: usize) {
        self.spans[id].requested = requested;
    }
}

#[inline]
fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The whole units inside a range; empty if there are none. The unit is a power of two.
fn inward(range: &Range<usize>, unit: usize) -> Range<usize> {
    (range.start + unit - 1) & !(unit - 1)..range.end & !(unit - 1)
}

/// The whole units of a range that lie before `keep`, or else after it.
fn outside(range: &Range<usize>, keep: &Range<usize>, unit: usize) -> Range<usize> {
    let before = inward(&(range.start..range.end.min(keep.start)), unit);
    if before.is_empty() { inward(&(range.start.max(keep.end)..range.end), unit) } else { before }
}

/// The units that a range touches.
fn outward(range: &Range<usize>, unit: usize) -> Range<usize> {
    range.start & !(unit - 1)..(range.end + unit - 1) & !(unit - 1)
}
