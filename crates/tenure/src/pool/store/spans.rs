//! Placement: best fit with coalescing, as safe code over addresses.
//!
//! Each region is cut into spans that cover it in address order. A span is used, or lies free in a
//! *lane*. Neighbours in one lane are always merged; spans of different regions are never neighbours.

use std::ops::{Index, IndexMut, Range};

use super::bins::{Bin, Bins, bin_of};
use crate::sys::{Records, records};

pub(crate) type Id = u32;
/// A span that is always used and in no region, so that links to it need no special case.
pub(super) const NONE: Id = 0;
/// The directory has this many bits for an id.
pub(crate) const ID_BITS: u32 = 28;

pub(crate) type Lane = u8;
/// Addresses with no memory behind them.
pub(super) const VACANT: Lane = 0;
/// Free memory. A back end without pages has further lanes after this one. Streams' lanes come last.
pub(crate) const BACKED: Lane = 1;
pub(super) const USED: Lane = Lane::MAX;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
    /// While used: the bytes that were asked for.
    pub requested: usize,
    /// The neighbours by address.
    pub before: Id,
    pub after: Id,
    /// The neighbours in the bin; `next` also links spare records.
    previous: Id,
    next: Id,
    /// While used: when it was placed, on a clock that wraps.
    pub born: u32,
    pub region: u32,
    bin: Bin,
    pub lane: Lane,
    /// While used: some of its pages were committed as sparse.
    pub sparse: bool,
    /// While used: its stream's lane, or else [`VACANT`].
    pub home: Lane,
}

impl Span {
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn is_whole_region(&self) -> bool {
        self.before == NONE && self.after == NONE
    }

    /// Where a block would start, if it fits.
    #[inline]
    fn fit(&self, size: usize, align: usize) -> Option<usize> {
        let start = (self.start + align - 1) & !(align - 1);
        (start + size <= self.end).then_some(start)
    }
}

pub(super) struct Spans {
    records: Records<Span>,
    spare: Id,
    lanes: Records<Bins>,
    last_idle_lane: Lane,
}

impl Spans {
    pub fn new(last_lane: Lane) -> Option<Self> {
        let none = Span { lane: USED, ..Span::default() };
        Some(Self {
            records: records(1, none)?,
            spare: NONE,
            lanes: records(usize::from(last_lane) + 1, Bins::EMPTY)?,
            last_idle_lane: last_lane,
        })
    }

    /// The lanes of memory that nothing uses.
    pub fn backed_lanes(&self) -> Range<Lane> {
        BACKED..self.last_idle_lane + 1
    }

    /// A lane for a stream.
    pub fn add_lane(&mut self) -> Option<Lane> {
        self.lanes.try_reserve_exact(1).ok()?;
        self.lanes.push(Bins::EMPTY);
        Some(self.lanes.len() as Lane - 1)
    }

    /// Moves a free span to another lane, and merges its neighbours there into it.
    pub fn refile(&mut self, id: Id, lane: Lane) {
        self.unlist(id);
        self.settle(id, lane);
    }

    /// Whether there are records for two more carvings. Nothing else here allocates, so freeing
    /// cannot fail.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        const RECORDS: usize = 4;
        self.records.len() + RECORDS < 1 << ID_BITS && self.records.try_reserve(RECORDS).is_ok()
    }

    /// A new region, as one used span. Needs [`Spans::make_room`].
    pub fn add_region(&mut self, range: Range<usize>, region: u32) -> Id {
        let id = self.spare_record();
        self[id] = Span { start: range.start, end: range.end, region, lane: USED, ..Span::default() };
        id
    }

    /// Forgets a free span that is a whole region.
    pub fn remove_region(&mut self, id: Id) {
        self.unlist(id);
        self.retire(id);
    }

    /// The smallest span that fits, and where the block starts in it. Tensors recur at exactly the
    /// same sizes, so up to `patience` spans of about the right size are tried one by one.
    #[inline(always)]
    pub fn best_fit(&self, lane: Lane, size: usize, align: usize, patience: usize) -> Option<(Id, usize)> {
        let bins = &self.lanes[usize::from(lane)];
        let bin = bin_of(size);
        let mut id = bins.first_from(bin);
        for _ in 0..patience {
            if id == NONE {
                return None;
            }
            if let Some(start) = self[id].fit(size, align) {
                return Some((id, start));
            }
            id = self.following(id);
        }
        let id = bins.first_from(bin_of(size + align) + 1);
        self[id].fit(size, align).map(|start| (id, start))
    }

    /// The first of a lane's spans by size, from those of about `least` bytes.
    pub fn first(&self, lane: Lane, least: usize) -> Id {
        self.lanes[usize::from(lane)].first_from(bin_of(least))
    }

    /// The next of its lane's spans by size.
    #[inline]
    pub fn following(&self, id: Id) -> Id {
        match &self[id] {
            Span { next: NONE, lane, bin, .. } => self.lanes[usize::from(*lane)].first_from(bin + 1),
            span => span.next,
        }
    }

    /// A lane's spans by size, from those of about `least` bytes.
    pub fn iter(&self, lane: Lane, least: usize) -> impl Iterator<Item = Id> {
        let present = |id| (id != NONE).then_some(id);
        std::iter::successors(present(self.first(lane, least)), move |&id| present(self.following(id)))
    }

    /// Makes `range` of a free span a used span, under the same id. Needs [`Spans::make_room`].
    #[inline(always)]
    pub fn carve(&mut self, id: Id, range: Range<usize>) {
        self.unlist(id);
        let Span { start, end, before, after, region, lane, .. } = self[id];
        debug_assert!(start <= range.start && range.start < range.end && range.end <= end);
        if start < range.start {
            self.insert(start..range.start, [before, id], region, lane);
        }
        if range.end < end {
            self.insert(range.end..end, [id, after], region, lane);
        }
        let carved = &mut self[id];
        (carved.start, carved.end) = (range.start, range.end);
        (carved.lane, carved.sparse, carved.home) = (USED, false, VACANT);
    }

    /// A new free span between two neighbours.
    #[inline(always)]
    fn insert(&mut self, range: Range<usize>, [before, after]: [Id; 2], region: u32, lane: Lane) {
        let id = self.spare_record();
        let span = &mut self[id];
        (span.start, span.end, span.before, span.after, span.region) =
            (range.start, range.end, before, after, region);
        self[before].after = id;
        self[after].before = id;
        self.list(id, lane);
    }

    /// Frees a used span into a lane, and merges its neighbours there into it.
    #[inline(always)]
    pub fn settle(&mut self, id: Id, lane: Lane) {
        let Span { before, after, .. } = self[id];
        if self[before].lane == lane {
            self.unlist(before);
            let Span { start, before: outer, .. } = self[before];
            (self[id].start, self[id].before) = (start, outer);
            self[outer].after = id;
            self.retire(before);
        }
        if self[after].lane == lane {
            self.unlist(after);
            self.absorb_next(id);
        }
        self.list(id, lane);
    }

    /// Joins the next span, which is in no bin, to this one.
    #[inline(always)]
    pub fn absorb_next(&mut self, id: Id) {
        let after = self[id].after;
        let Span { end, after: outer, .. } = self[after];
        (self[id].end, self[id].after) = (end, outer);
        self[outer].before = id;
        self.retire(after);
    }

    #[inline(always)]
    fn list(&mut self, id: Id, lane: Lane) {
        let bin = bin_of(self[id].len());
        let next = self.lanes[usize::from(lane)].push(bin, id);
        let span = &mut self[id];
        (span.lane, span.bin, span.previous, span.next) = (lane, bin, NONE, next);
        self[next].previous = id;
    }

    #[inline(always)]
    fn unlist(&mut self, id: Id) {
        let Span { previous, next, lane, bin, .. } = self[id];
        self[next].previous = previous;
        match previous {
            NONE => self.lanes[usize::from(lane)].pop(bin, next),
            _ => self[previous].next = next,
        }
    }

    #[inline(always)]
    fn spare_record(&mut self) -> Id {
        let id = self.spare;
        if id == NONE {
            return self.new_record();
        }
        self.spare = self[id].next;
        id
    }

    #[cold]
    fn new_record(&mut self) -> Id {
        self.records.push(Span::default());
        self.records.len() as Id - 1
    }

    #[inline]
    fn retire(&mut self, id: Id) {
        self[id].next = std::mem::replace(&mut self.spare, id);
    }
}

impl Index<Id> for Spans {
    type Output = Span;

    #[inline]
    fn index(&self, id: Id) -> &Span {
        &self.records[id as usize]
    }
}

impl IndexMut<Id> for Spans {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Span {
        &mut self.records[id as usize]
    }
}
