//! A space: extents, the memory behind them, and the policy for keeping that.
//!
//! Free memory is *idle*, or lies on a *private list* that a layer above has made. That memory goes
//! only to demands that name its list, and is never moved or released.

use std::ops::Range;
use std::sync::Arc;

use super::census::Census;
use super::demand::{Booking, Demand, Effort, Placement, Room};
use super::extents::{ExtentId, Extents, ListId};
use super::memory::{Memory, Supply};
use super::paged::{Batch, purge};
use super::ranges::overlap;
use super::retention::{LEAST_FRESH, LEAST_TO_OFFER, Policy, Pressure, Retention, Stock, Unit};
use super::source::Source;
use crate::Shortage;
use crate::backend::Backend;
use crate::heuristics::Heuristic;

/// How many holes of about the right size are tried before a larger one is split.
const TRIES: usize = 8;
/// The same, where the alternative is costly.
const PATIENT_TRIES: usize = 256;
/// How many records one batch of decay looks at.
const DECAY_BATCH: ExtentId = 512;

pub(crate) struct Space {
    extents: Extents,
    memory: Memory,
    retention: Retention,
    census: Census,
    /// The bytes in used extents, and in annexes.
    used: usize,
}

impl Space {
    pub fn new(backend: Arc<dyn Backend>, supply: Supply, policy: Policy) -> Option<Self> {
        let memory = Memory::new(Source::new(backend), supply);
        let (extents, is_paged) =
            (Extents::new(memory.idle_list_count(), memory.page())?, memory.page().is_some());
        let retention = Retention::new(policy, is_paged, is_paged && memory.source().residency().is_some());
        Some(Self { extents, memory, retention, census: Census::new(), used: 0 })
    }

    #[inline]
    pub fn extents(&self) -> &Extents {
        &self.extents
    }

    #[inline]
    pub fn source(&self) -> &Source {
        self.memory.source()
    }

    pub fn source_mut(&mut self) -> &mut Source {
        self.memory.source_mut()
    }

    /// The size of a page, if there are pages.
    pub fn page(&self) -> Option<usize> {
        self.memory.page()
    }

    pub fn limit(&self) -> usize {
        self.retention.policy.limit
    }

    /// An error with the committed bytes, if a trim leaves more than the limit.
    pub fn set_limit(&mut self, limit: usize) -> Result<(), usize> {
        if self.source().committed > limit {
            self.trim();
        }
        if self.source().committed > limit {
            return Err(self.source().committed);
        }
        self.retention.policy.limit = limit;
        Ok(())
    }

    #[inline(always)]
    pub fn allocate(&mut self, demand: &Demand, effort: Effort) -> Result<Placement, Shortage> {
        if demand.skew > 0 {
            return self.allocate_skewed(demand, effort);
        }
        let placement = match self.reuse(demand, effort) {
            Some(placement) => placement,
            None => self.grow(demand, effort)?,
        };
        Ok(self.admit(placement, demand))
    }

    /// Places a larger block, and gives back its start.
    #[cold]
    fn allocate_skewed(&mut self, demand: &Demand, effort: Effort) -> Result<Placement, Shortage> {
        let larger = Demand { size: demand.size + demand.skew, skew: 0, ..*demand };
        let Placement { id, start, zeros } = self.allocate(&larger, effort)?;
        let (start, end) = (start + demand.skew, start + larger.size);
        if !self.cut(id, start..end) {
            self.free(id, None);
            return Err(Shortage::Records);
        }
        Ok(Placement { id, start, zeros: overlap(&zeros, &(start..end)) })
    }

    /// Frees all of a used extent but a part. False if there are no records for that.
    fn cut(&mut self, id: ExtentId, kept: Range<usize>) -> bool {
        // The records are reserved before the extent is freed, so the block cannot be lost.
        if !self.extents.make_room() {
            return false;
        }
        let old = self.extents[id];
        self.used -= old.len() - kept.len();
        self.memory.note_use(&old);
        self.extents.coalesce(id, self.memory.idle_list(&old));
        self.extents.split(id, kept);
        self.extents[id].needs_review = old.needs_review;
        true
    }

    #[inline(always)]
    fn admit(&mut self, mut placement: Placement, demand: &Demand) -> Placement {
        self.retention.note_use(self.used.saturating_sub(demand.cached));
        let (cohort, is_novel) = self.census.enter(demand.size, demand.zeroed);
        self.extents[placement.id].cohort = cohort;
        if is_novel && Heuristic::Census.is_on() || demand.zeroed && demand.size >= LEAST_FRESH {
            placement.zeros = self.vet(placement.id, demand, placement.zeros);
        }
        placement
    }

    /// See [`Pages::vet`](super::paged::Pages::vet). Returns the part of the block that is then zero.
    #[cold]
    fn vet(&mut self, id: ExtentId, demand: &Demand, zeros: Range<usize>) -> Range<usize> {
        match self.memory.pages() {
            Some(pages) if zeros.len() < demand.size => {
                pages.vet(&mut self.extents[id], demand).unwrap_or(zeros)
            }
            _ => zeros,
        }
    }

    #[inline(always)]
    fn reuse(&mut self, demand: &Demand, effort: Effort) -> Option<Placement> {
        let Demand { size, align, .. } = *demand;
        let (id, start) = self.fit(demand, effort)?;
        let start =
            if self.extents.prefers_end(id) { (self.extents[id].end - size) & !(align - 1) } else { start };
        if self.extents.make_room() { Some(self.take(id, start..start + size)) } else { None }
    }

    /// A hole for the block, and its start there.
    #[inline(always)]
    pub fn fit(&self, demand: &Demand, effort: Effort) -> Option<(ExtentId, usize)> {
        match demand.private.and_then(|list| self.private_fit(list, demand, effort)) {
            Some(fit) => Some(fit),
            None => {
                self.extents.best_fit(self.memory.list_for(demand.size), demand.size, demand.align, TRIES)
            }
        }
    }

    #[inline(never)]
    fn private_fit(&self, list: ListId, demand: &Demand, effort: Effort) -> Option<(ExtentId, usize)> {
        let tries = if effort == Effort::Reuse { TRIES } else { PATIENT_TRIES };
        self.extents.best_fit(list, demand.size, demand.align, tries)
    }

    #[cold]
    fn grow(&mut self, demand: &Demand, effort: Effort) -> Result<Placement, Shortage> {
        self.make_room(demand, effort).map(|room| self.enter(room, demand.size))
    }

    fn make_room(&mut self, &demand: &Demand, effort: Effort) -> Result<Room, Shortage> {
        if effort == Effort::Reuse || demand.size > self.limit() - self.used {
            return Err(Shortage::Limit(self.limit()));
        }
        if !self.extents.make_room() {
            return Err(Shortage::Records);
        }
        let any_fit = |list| self.extents.best_fit(list, demand.size, demand.align, PATIENT_TRIES);
        if effort == Effort::LastResort
            && let Some((id, start)) = self.idle_lists().find_map(any_fit)
        {
            return Ok(Room { id, start, is_fresh: false });
        }
        self.heed_address_limit();
        let pressure = self.pressure(demand.size, demand.private, effort);
        self.memory.grow(&mut self.extents, &mut self.retention, demand, pressure)
    }

    fn enter(&mut self, room: Room, size: usize) -> Placement {
        let placement = self.take(room.id, room.start..room.start + size);
        self.extents[room.id].needs_review = room.is_fresh;
        placement
    }

    /// Grows for a block that no hole fits, while calls are deferred. No other block can get the new pages
    /// until the booking is released.
    pub fn book(&mut self, demand: &Demand, effort: Effort) -> Result<Booking, Shortage> {
        let room = self.make_room(demand, effort)?;
        let block = room.start..room.start + demand.size;
        let held = self.memory.pages().map_or(block.clone(), |pages| pages.with_unmapped(block));
        let is_private = Some(self.extents[room.id].list) == demand.private;
        self.used += held.len();
        self.extents.split(room.id, held);
        Ok(Booking { room, is_private })
    }

    /// Frees a booked room. `private` is the list that now stands for the one that it was booked from.
    pub fn release(&mut self, Booking { room, is_private }: Booking, private: Option<ListId>) -> Room {
        let extent = &self.extents[room.id];
        self.used -= extent.len();
        self.extents
            .coalesce(room.id, private.filter(|_| is_private).unwrap_or(self.memory.idle_list(extent)));
        room
    }

    /// Places the block that a room was booked for, right after its release.
    pub fn occupy(&mut self, room: Room, demand: &Demand) -> Result<Placement, Shortage> {
        let placement = self.extents.make_room().then(|| self.enter(room, demand.size));
        placement.map(|placement| self.admit(placement, demand)).ok_or(Shortage::Records)
    }

    /// Says whether calls that map or unmap pages wait for [`Space::take_batch`]. Returns whether they did.
    /// While they do, the space grows only through [`Space::book`].
    pub fn defer_calls(&mut self, defers: bool) -> bool {
        self.memory.pages().is_some_and(|pages| pages.defer_calls(defers))
    }

    pub fn defers_calls(&self) -> bool {
        matches!(&self.memory, Memory::Paged(pages) if pages.defers_calls())
    }

    /// Whether a batch is out.
    #[inline]
    pub fn is_mapping(&self) -> bool {
        matches!(&self.memory, Memory::Paged(pages) if pages.is_mapping())
    }

    /// `None` if no call is due, or a batch is out.
    #[inline]
    pub fn take_batch(&mut self) -> Option<Batch> {
        self.memory.pages()?.take_batch()
    }

    /// False if it failed, and has been undone from there on. Its booking must have been released.
    pub fn finish_batch(&mut self, batch: Batch) -> bool {
        self.memory.pages().is_some_and(|pages| pages.finish_batch(&mut self.extents, batch))
    }

    fn pressure(&self, size: usize, private: Option<ListId>, effort: Effort) -> Pressure {
        let available: usize = self.idle_lists().chain(private).map(|list| self.extents.bytes(list)).sum();
        Pressure { used: self.used + size, withheld: self.free_bytes() - available, effort }
    }

    /// Uses a part of a free, committed extent. Needs room for records.
    #[inline(always)]
    fn take(&mut self, id: ExtentId, block: Range<usize>) -> Placement {
        self.used += block.len();
        Placement { id, start: block.start, zeros: self.extents.place(id, block) }
    }

    #[inline]
    pub fn set_requested(&mut self, id: ExtentId, requested: usize) {
        self.extents[id].requested = requested;
    }

    /// Frees a used extent onto a private list, or else makes it idle.
    #[inline(always)]
    pub fn free(&mut self, id: ExtentId, private: Option<ListId>) {
        let extent = &self.extents[id];
        let (list, to_review) =
            (private.unwrap_or(self.memory.idle_list(extent)), extent.needs_review.then(|| extent.range()));
        self.used -= extent.len();
        self.census.leave(extent.cohort);
        self.memory.note_use(extent);
        self.extents.coalesce(id, list);
        if private.is_none() {
            self.memory.note_idle(&mut self.extents, id, to_review);
        }
        self.release_surplus();
        if let (Memory::Paged(pages), Some(least)) =
            (&mut self.memory, self.retention.least_eager_offer(self.used))
        {
            pages.offer_eagerly(&self.extents, least);
        }
    }

    pub fn idle_lists(&self) -> impl Iterator<Item = ListId> + use<> {
        (0..self.memory.idle_list_count()).map(ListId::idle)
    }

    #[inline]
    fn free_bytes(&self) -> usize {
        self.source().committed - self.used
    }

    /// Changes a used extent's size without moving it. False if there is no room.
    pub fn resize(&mut self, id: ExtentId, size: usize) -> bool {
        let old = self.extents[id];
        let end = old.start + size;
        if end > old.end {
            return self.extend(id, old.end..end);
        }
        if end < old.end && self.cut(id, old.start..end) {
            self.release_surplus();
        }
        true
    }

    fn extend(&mut self, id: ExtentId, added: Range<usize>) -> bool {
        let pressure = self.pressure(added.len(), None, Effort::Grow);
        let holder = self.memory.extend(&mut self.extents, &mut self.retention, id, added.end, pressure);
        let Some(holder) = holder.filter(|_| self.extents.make_room()) else { return false };
        self.take(holder, added);
        self.retention.note_use(self.used);
        self.extents.absorb_next(id);
        true
    }

    /// Commits and uses a range of an [annex](super::Annex).
    pub(super) fn commit_outside(&mut self, range: Range<usize>) -> Result<(), Shortage> {
        let (bytes, pressure) = (range.len(), self.pressure(range.len(), None, Effort::Grow));
        // An ordinary block would have taken these pages.
        let idle = self.retention.to_recycle(self.source().committed + bytes, pressure);
        self.memory.release_idle(&mut self.extents, idle);
        if bytes > self.limit() - self.source().committed {
            return Err(Shortage::Limit(self.limit()));
        }
        self.source_mut().commit(range, true).map_err(Shortage::Backend)?;
        self.used += bytes;
        self.retention.note_use(self.used);
        Ok(())
    }

    /// Ends the use of bytes of an annex, which the source has given back.
    pub(super) fn note_release_outside(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    #[inline]
    fn surplus(&self) -> [usize; 2] {
        let pages = self.extents.whole_bytes(ListId::IDLE);
        self.retention.surplus(Stock { used: self.used, free: self.free_bytes(), pages })
    }

    /// Whether more is free than the space may keep.
    #[inline]
    pub fn has_surplus(&self) -> bool {
        self.surplus() != [0, 0]
    }

    #[inline]
    pub fn release_surplus(&mut self) {
        if self.has_surplus() {
            self.purge();
        }
    }

    #[cold]
    fn purge(&mut self) {
        let [pages, _] = self.surplus();
        let released = self.memory.release_idle(&mut self.extents, pages);
        self.retention.note_release(Unit::Pages, released);
        let [_, holes] = self.surplus();
        if let Some(pages) = self.memory.pages()
            && holes > 0
        {
            let released = purge::holes(&mut self.extents, pages, holes);
            self.retention.note_release(Unit::Holes, released);
            if released < holes {
                self.retention.note_small_holes(holes - released);
            }
        }
    }

    /// A limit may be set at any time.
    fn heed_address_limit(&mut self) {
        let limit = self.source().residency().and_then(|residency| residency.address_limit());
        self.retention.note_address_limit(limit);
    }

    #[inline]
    pub fn has_pages_to_offer(&self) -> bool {
        self.idle_page_bytes() > LEAST_TO_OFFER
    }

    pub fn idle_page_bytes(&self) -> usize {
        if self.page().is_some() { self.extents.whole_bytes(ListId::IDLE) } else { 0 }
    }

    /// Releases idle pages because the rest of the process has grown by so many bytes, or has a new limit on its
    /// addresses.
    pub fn make_way(&mut self, growth: usize) {
        if Heuristic::Displacement.is_on() {
            self.retention.note_displacement(growth);
            self.memory.release_idle(&mut self.extents, growth);
        }
        self.heed_address_limit();
        self.release_surplus();
    }

    /// Offers the system the idle pages, unless it is large and may withhold them. That holds until the next call.
    pub fn offer_idle(&mut self, may_withhold: bool) {
        if let Some(pages) = self.memory.pages() {
            pages.offer_idle(&self.extents, may_withhold);
        }
    }

    /// Releases every idle page or region, and starts the retention budget again.
    pub fn trim_whole(&mut self) {
        self.memory.release_all_idle(&mut self.extents);
        self.retention.reset(self.used);
    }

    /// The same, and the holes in partly used pages too.
    pub fn trim(&mut self) {
        self.trim_whole();
        if let Some(pages) = self.memory.pages() {
            purge::all_holes(&mut self.extents, pages);
        }
    }

    /// Begins a tick of decay. [`Space::decay`] then releases what has become due.
    pub fn tick(&mut self) {
        self.retention.tick(self.used);
        self.memory.tick();
    }

    /// Releases the idle memory that is due to decay, in a batch of extents from a number on, 0 at first.
    /// Returns where the next batch starts, if there is one.
    pub fn decay(&mut self, from: ExtentId) -> Option<ExtentId> {
        let (before, end) = (self.source().committed, self.extents.ids().end.min(from + DECAY_BATCH));
        self.memory.decay(&mut self.extents, from..end);
        self.retention.note_decay(before - self.source().committed);
        (end < self.extents.ids().end).then_some(end)
    }

    /// Notes that the used extents are shared with another process. Writing to them splits their pages.
    pub fn note_fork(&mut self) {
        let Some(page) = self.page() else { return };
        for id in self.extents.ids() {
            if self.extents[id].len() >= page {
                self.extents[id].needs_review = true;
            }
        }
    }

    /// Says whether a child process inherits the idle pages.
    pub fn set_idle_inherited(&self, inherited: bool) {
        if let Memory::Paged(pages) = &self.memory {
            pages.set_idle_inherited(&self.extents, inherited);
        }
    }

    pub fn add_private_list(&mut self) -> Option<ListId> {
        self.extents.add_list()
    }

    /// Moves a free extent to a private list, or else makes it idle.
    pub fn transfer(&mut self, id: ExtentId, private: Option<ListId>) {
        self.transfer_part(id, self.extents[id].range(), private);
    }

    fn transfer_part(&mut self, id: ExtentId, part: Range<usize>, private: Option<ListId>) {
        self.extents.transfer(id, part, private.unwrap_or(self.memory.idle_list(&self.extents[id])));
        if private.is_none() {
            self.memory.note_idle(&mut self.extents, id, None);
        }
    }

    /// Moves all of a private list to another, which counts as a use.
    pub fn merge_lists(&mut self, from: ListId, to: ListId) {
        while let Some(id) = { self.extents.ascending(from, 0).next() } {
            self.memory.note_use(&self.extents[id]);
            self.transfer(id, Some(to));
        }
    }

    /// Makes idle those parts of an extent on a private list that are due to decay.
    pub fn idle_stale_parts(&mut self, mut id: ExtentId, list: ListId) {
        while self.extents[id].list == list {
            let part = self.memory.stale_part(&self.extents, id);
            if part.is_empty() || !self.extents.make_room() {
                return;
            }
            let is_last = part.end == self.extents[id].end;
            self.transfer_part(id, part, None);
            if is_last {
                return;
            }
            id = self.extents[id].after;
        }
    }

    /// Whether growing for a block would waste so much that its private list had better become idle
    /// first, so that the pages there can be recycled.
    pub fn wants_private_pages(&self, demand: Demand) -> bool {
        let Some(list) = demand.private.filter(|&list| self.extents.whole_bytes(list) > 0) else {
            return false;
        };
        if self.extents.best_fit(list, demand.size, demand.align, PATIENT_TRIES).is_some() {
            return false;
        }
        let missing = self.memory.missing_bytes(&self.extents, demand);
        let pressure = self.pressure(demand.size, demand.private, Effort::Grow);
        let idle: usize = self.idle_lists().map(|list| self.extents.whole_bytes(list)).sum();
        self.retention.to_recycle(self.source().committed + missing, pressure) > idle
    }

    /// Panics unless its parts agree.
    #[cfg(test)]
    pub fn validate(&self) {
        assert_eq!(self.extents.validate(), self.used);
        assert!(self.used <= self.source().committed && self.source().committed <= self.limit());
        self.memory.validate(&self.extents);
    }
}
