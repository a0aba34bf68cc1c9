//! Best fit with coalescing, as safe code over addresses.
//!
//! Each region is cut into extents that cover it in address order. An extent is used, or lies on a
//! free list. Neighbours on one list are always coalesced; extents of different regions are never
//! neighbours.

use std::iter::successors;
use std::ops::{Index, IndexMut, Range};

use super::census::Cohort;
use super::free_list::{Bin, FreeList, LAST_BIN, bin_of};
use super::ranges::{inward, overlap};
use crate::heuristics::Heuristic;
use tenure_os::malloc::{Records, records};

pub(crate) type ExtentId = u32;
/// An extent that is always used and in no region, so that links to it need no special case.
pub(super) const NONE: ExtentId = 0;
pub(crate) const ID_BITS: u32 = 28;

/// Names a free list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ListId(u8);

impl ListId {
    /// Addresses with no memory behind them.
    pub(super) const DECOMMITTED: Self = Self(0);
    /// The first list of memory that any block may have.
    pub(super) const IDLE: Self = Self::idle(0);
    /// Stands for no list, in an extent that is used and in a spare record.
    const NONE: Self = Self(u8::MAX);

    pub(super) const fn idle(index: usize) -> Self {
        Self(1 + index as u8)
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Extent {
    pub start: usize,
    pub end: usize,
    /// While used: the bytes that were asked for.
    pub requested: usize,
    /// The neighbours by address.
    pub before: ExtentId,
    pub after: ExtentId,
    /// The neighbours in the bin; `next` also links spare records.
    previous: ExtentId,
    next: ExtentId,
    /// While used: when it was placed, on a clock that wraps.
    born: u32,
    pub(super) region: u32,
    bin: Bin,
    pub list: ListId,
    /// While used: its pages are new or may have been split, so its free should check how they were used.
    pub(super) needs_review: bool,
    /// While used.
    pub(super) cohort: Cohort,
}

impl Extent {
    const BLANK: Self = Self {
        start: 0,
        end: 0,
        requested: 0,
        before: NONE,
        after: NONE,
        previous: NONE,
        next: NONE,
        born: 0,
        region: 0,
        bin: 0,
        list: ListId::NONE,
        needs_review: false,
        cohort: Cohort::NONE,
    };

    #[inline]
    pub fn len(&self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.list != ListId::NONE
    }

    pub(super) fn is_whole_region(&self) -> bool {
        self.before == NONE && self.after == NONE
    }

    /// Where a block would start, if it fits.
    #[inline]
    fn fit(&self, size: usize, align: usize) -> Option<usize> {
        let start = (self.start + align - 1) & !(align - 1);
        (start + size <= self.end).then_some(start)
    }
}

pub(crate) struct Extents {
    records: Records<Extent>,
    spare: ExtentId,
    lists: Records<FreeList>,
    /// `None` where memory comes and goes in whole regions.
    page: Option<usize>,
    /// Counts placements, and wraps.
    clock: u32,
    /// Free bytes that are still as the back end gave them: zero, and maybe not yet resident.
    zeros: Range<usize>,
}

impl Extents {
    pub(super) fn new(idle_lists: usize, page: Option<usize>) -> Option<Self> {
        let (records, lists) = (records(1, Extent::BLANK)?, records(1 + idle_lists, FreeList::EMPTY)?);
        Some(Self { records, spare: NONE, lists, page, clock: 0, zeros: 0..0 })
    }

    pub(super) fn add_list(&mut self) -> Option<ListId> {
        let list = ListId(self.lists.len().try_into().ok().filter(|&index| index != ListId::NONE.0)?);
        self.lists.try_reserve_exact(1).ok()?;
        self.lists.push(FreeList::EMPTY);
        Some(list)
    }

    /// The size of a list's extents.
    #[inline]
    pub fn bytes(&self, list: ListId) -> usize {
        self.lists[usize::from(list.0)].bytes
    }

    /// The part of that which is whole pages or, without pages, whole regions.
    #[inline]
    pub fn whole_bytes(&self, list: ListId) -> usize {
        self.lists[usize::from(list.0)].whole_bytes
    }

    /// Whether there are records for two more splits. Nothing else here allocates, so freeing cannot
    /// fail.
    #[inline]
    pub(super) fn make_room(&mut self) -> bool {
        const RECORDS: usize = 4;
        self.records.len() + RECORDS < 1 << ID_BITS && self.records.try_reserve(RECORDS).is_ok()
    }

    /// A new region, as one free extent. Needs [`Extents::make_room`].
    pub(super) fn add_region(&mut self, range: Range<usize>, region: u32, list: ListId) -> ExtentId {
        self.insert(range, [NONE, NONE], region, list)
    }

    /// Forgets a free extent that is a whole region.
    pub(super) fn remove_region(&mut self, id: ExtentId) {
        self.take_zeros(&self[id].range());
        self.unlink(id);
        self.retire(id);
    }

    /// The smallest extent that fits, and where the block starts in it. Tensors recur at exactly the
    /// same sizes, so up to `tries` extents of about the right size are tried one by one.
    #[inline(always)]
    pub(super) fn best_fit(
        &self,
        list: ListId,
        size: usize,
        align: usize,
        tries: usize,
    ) -> Option<(ExtentId, usize)> {
        let list = &self.lists[usize::from(list.0)];
        let mut id = list.first_from(bin_of(size));
        for _ in 0..tries {
            if id == NONE {
                return None;
            }
            if let Some(start) = self[id].fit(size, align) {
                return Some((id, start));
            }
            id = self.larger(id);
        }
        let id = list.first_from(bin_of(size + align) + 1);
        self[id].fit(size, align).map(|start| (id, start))
    }

    /// A block goes beside the older neighbour of its hole. The younger will probably be freed first,
    /// and then coalesces with what is left of the hole.
    #[inline]
    pub(super) fn prefers_end(&self, id: ExtentId) -> bool {
        let hole = &self[id];
        let (before, after) = (&self[hole.before], &self[hole.after]);
        let age = |extent: &Extent| self.clock.wrapping_sub(extent.born);
        Heuristic::OlderNeighbour.is_on()
            && !after.is_free()
            && hole.after != NONE
            && hole.before != NONE
            && (before.is_free() || age(after) > age(before))
    }

    /// The next of its list's extents, upward by size.
    #[inline]
    pub(super) fn larger(&self, id: ExtentId) -> ExtentId {
        match &self[id] {
            Extent { next: NONE, list, bin, .. } => self.lists[usize::from(list.0)].first_from(bin + 1),
            extent => extent.next,
        }
    }

    /// The next of its list's extents, downward by size.
    pub(super) fn smaller(&self, id: ExtentId) -> ExtentId {
        match &self[id] {
            Extent { next: NONE, list, bin, .. } => self.lists[usize::from(list.0)].last_below(*bin),
            extent => extent.next,
        }
    }

    /// A list's extents upward, from those of about `least` bytes.
    pub fn ascending(&self, list: ListId, least: usize) -> impl Iterator<Item = ExtentId> {
        let first = self.lists[usize::from(list.0)].first_from(bin_of(least));
        successors(some(first), |&id| some(self.larger(id)))
    }

    /// A list's extents downward: all, or those that [`Extents::ascending`] leaves out for `below`.
    pub fn descending(&self, list: ListId, below: Option<usize>) -> impl Iterator<Item = ExtentId> {
        let first = self.lists[usize::from(list.0)].last_below(below.map_or(LAST_BIN, bin_of));
        successors(some(first), |&id| some(self.smaller(id)))
    }

    /// Splits off a block, and returns a part of it that is known to be zero.
    #[inline(always)]
    pub(super) fn place(&mut self, id: ExtentId, block: Range<usize>) -> Range<usize> {
        self.split(id, block.clone());
        self.clock = self.clock.wrapping_add(1);
        self[id].born = self.clock;
        self.take_zeros(&block)
    }

    /// Makes a part of a free extent a used one, under the same id. Needs [`Extents::make_room`].
    #[inline(always)]
    pub(super) fn split(&mut self, id: ExtentId, part: Range<usize>) {
        self.unlink(id);
        let Extent { start, end, before, after, region, list, .. } = self[id];
        debug_assert!(start <= part.start && part.start < part.end && part.end <= end);
        if start < part.start {
            self.insert(start..part.start, [before, id], region, list);
        }
        if part.end < end {
            self.insert(part.end..end, [id, after], region, list);
        }
        let used = &mut self[id];
        (used.start, used.end, used.list, used.needs_review) = (part.start, part.end, ListId::NONE, false);
    }

    /// Frees a used extent onto a list, and merges its neighbours there into it.
    #[inline(always)]
    pub(super) fn coalesce(&mut self, id: ExtentId, list: ListId) {
        let Extent { before, after, .. } = self[id];
        // Both are read first, so that their cache misses overlap.
        let [joins_before, joins_after] = [self[before].list == list, self[after].list == list];
        if joins_before {
            self.unlink(before);
            let Extent { start, before: outer, .. } = self[before];
            (self[id].start, self[id].before) = (start, outer);
            self[outer].after = id;
            self.retire(before);
        }
        if joins_after {
            self.unlink(after);
            self.absorb_next(id);
        }
        self.link(id, list);
    }

    /// Moves a part of a free extent to another list, under the same id. Unless that is all of the
    /// extent, it needs [`Extents::make_room`].
    pub(super) fn transfer(&mut self, id: ExtentId, part: Range<usize>, list: ListId) {
        if list == ListId::DECOMMITTED {
            self.take_zeros(&part);
        }
        self.split(id, part);
        self.coalesce(id, list);
    }

    /// Joins the next extent, which is on no list, to this one.
    #[inline(always)]
    pub(super) fn absorb_next(&mut self, id: ExtentId) {
        let after = self[id].after;
        let Extent { end, after: outer, .. } = self[after];
        (self[id].end, self[id].after) = (end, outer);
        self[outer].before = id;
        self.retire(after);
    }

    /// Notes memory that is zero and not yet used. Only the latest run of it is remembered.
    pub(super) fn note_zeros(&mut self, range: Range<usize>) {
        self.zeros = if self.zeros.end == range.start { self.zeros.start } else { range.start }..range.end;
    }

    #[inline]
    fn take_zeros(&mut self, range: &Range<usize>) -> Range<usize> {
        let shared = overlap(&self.zeros, range);
        if !shared.is_empty() {
            self.zeros.start = shared.end;
        }
        shared
    }

    /// A new free extent between two neighbours.
    #[inline(always)]
    fn insert(&mut self, range: Range<usize>, between: [ExtentId; 2], region: u32, list: ListId) -> ExtentId {
        let (id, [before, after]) = (self.spare_record(), between);
        let extent = &mut self[id];
        (extent.start, extent.end, extent.before, extent.after, extent.region) =
            (range.start, range.end, before, after, region);
        self[before].after = id;
        self[after].before = id;
        self.link(id, list);
        id
    }

    #[inline(always)]
    fn whole_part(&self, extent: &Extent) -> usize {
        match self.page {
            Some(page) => inward(&extent.range(), page).len(),
            None => extent.len() * usize::from(extent.is_whole_region()),
        }
    }

    #[inline(always)]
    fn link(&mut self, id: ExtentId, to: ListId) {
        let (bytes, whole_bytes) = (self[id].len(), self.whole_part(&self[id]));
        let (list, bin) = (&mut self.lists[usize::from(to.0)], bin_of(bytes));
        list.bytes += bytes;
        list.whole_bytes += whole_bytes;
        let next = list.push(bin, id);
        let extent = &mut self[id];
        (extent.list, extent.bin, extent.previous, extent.next) = (to, bin, NONE, next);
        self[next].previous = id;
    }

    #[inline(always)]
    fn unlink(&mut self, id: ExtentId) {
        let (bytes, whole_bytes) = (self[id].len(), self.whole_part(&self[id]));
        let Extent { previous, next, list, bin, .. } = self[id];
        let list = &mut self.lists[usize::from(list.0)];
        list.bytes -= bytes;
        list.whole_bytes -= whole_bytes;
        match previous {
            NONE => list.pop(bin, next),
            _ => self[previous].next = next,
        }
        self[next].previous = previous;
    }

    #[inline(always)]
    fn spare_record(&mut self) -> ExtentId {
        let id = self.spare;
        if id == NONE {
            return self.new_record();
        }
        self.spare = self[id].next;
        id
    }

    #[cold]
    fn new_record(&mut self) -> ExtentId {
        self.records.push(Extent::BLANK);
        self.records.len() as ExtentId - 1
    }

    /// A spare record has no length.
    #[inline]
    fn retire(&mut self, id: ExtentId) {
        let next = std::mem::replace(&mut self.spare, id);
        let spare = &mut self[id];
        (spare.next, spare.list, spare.end) = (next, ListId::NONE, spare.start);
    }

    /// Every id, of extents and of spare records alike. Unlike a list's order, this one is stable.
    pub(super) fn ids(&self) -> Range<ExtentId> {
        1..self.records.len() as ExtentId
    }

    /// The extents that have memory behind them, in no order.
    pub fn committed(&self) -> impl Iterator<Item = &Extent> {
        self.ids().map(|id| &self[id]).filter(|extent| extent.len() > 0 && extent.list != ListId::DECOMMITTED)
    }

    /// Panics unless links, lists and sums agree. Returns the bytes in used extents.
    #[cfg(test)]
    pub(super) fn validate(&self) -> usize {
        let extents = || self.ids().map(|id| (id, &self[id])).filter(|(_, extent)| extent.len() > 0);
        let spares = successors(some(self.spare), |&id| some(self[id].next)).count();
        assert_eq!(extents().count() + spares, self.ids().len(), "a record is lost");
        for (id, extent) in extents() {
            assert!(extent.before == NONE || self[extent.before].after == id);
            if let Some(after) = some(extent.after).map(|after| &self[after]) {
                assert_eq!((after.before, after.start, after.region), (id, extent.end, extent.region));
                assert!(!extent.is_free() || after.list != extent.list, "neighbours were not coalesced");
            }
            let is_committed_and_free = extent.is_free() && extent.list != ListId::DECOMMITTED;
            assert!(is_committed_and_free || overlap(&self.zeros, &extent.range()).is_empty());
        }
        for list in (0..self.lists.len()).map(|index| ListId(index as u8)) {
            let members = extents().filter(|(_, extent)| extent.list == list).count();
            let listed: Vec<_> = self.ascending(list, 0).map(|id| &self[id]).collect();
            assert_eq!((listed.len(), self.descending(list, None).count()), (members, members));
            assert!(listed.iter().all(|extent| extent.list == list && extent.bin == bin_of(extent.len())));
            assert_eq!(self.bytes(list), listed.iter().map(|extent| extent.len()).sum());
            assert_eq!(self.whole_bytes(list), listed.iter().map(|extent| self.whole_part(extent)).sum());
        }
        extents().filter(|(_, extent)| !extent.is_free()).map(|(_, extent)| extent.len()).sum()
    }
}

#[inline]
fn some(id: ExtentId) -> Option<ExtentId> {
    (id != NONE).then_some(id)
}

impl Index<ExtentId> for Extents {
    type Output = Extent;

    #[inline]
    fn index(&self, id: ExtentId) -> &Extent {
        &self.records[id as usize]
    }
}

impl IndexMut<ExtentId> for Extents {
    #[inline]
    fn index_mut(&mut self, id: ExtentId) -> &mut Extent {
        &mut self.records[id as usize]
    }
}
