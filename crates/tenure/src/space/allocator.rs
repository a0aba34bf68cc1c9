//! A space: extents, the memory behind them, and the policy for keeping that.
//!
//! Free memory is *idle*, or lies on a *private list* that a layer above has made. That memory goes
//! only to demands that name its list, and is never moved or released.

use std::ops::Range;
use std::sync::Arc;

use super::demand::{Demand, Effort, Placement};
use super::extents::{ExtentId, Extents, ListId};
use super::paged::{self, Growth, Pages, purge};
use super::regions::{self, Regions};
use super::retention::{LEAST_FRESH, LEAST_TO_OFFER, Policy, Pressure, Retention, Stock, Unit};
use super::source::Source;
use crate::Shortage;
use crate::backend::{Backend, Geometry};

/// How many holes of about the right size are tried before a larger one is split.
const TRIES: usize = 8;
/// The same, where the alternative is costly.
const PATIENT_TRIES: usize = 256;
/// How many records one batch of decay looks at.
const DECAY_BATCH: ExtentId = 512;

/// How a space gets memory from its back end.
#[derive(Clone, Copy)]
pub(crate) enum Supply {
    /// With `huge`, pages that are used densely may be huge ones.
    Pages { geometry: Geometry, huge: bool },
    /// The smallest blocks share regions of `chunk` bytes.
    Regions { chunk: usize },
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each free a load")]
enum Memory {
    Paged(Pages),
    Regions(Regions),
}

pub(crate) struct Space {
    extents: Extents,
    memory: Memory,
    retention: Retention,
    /// The bytes in used extents.
    used: usize,
}

impl Space {
    pub fn new(backend: Arc<dyn Backend>, supply: Supply, policy: Policy) -> Option<Self> {
        let source = Source::new(backend);
        let is_paged = matches!(supply, Supply::Pages { .. });
        let retention = Retention::new(policy, is_paged, is_paged && source.residency().is_some());
        let (extents, memory) = match supply {
            Supply::Pages { geometry, huge } => {
                (Extents::new(1, Some(geometry.page))?, Memory::Paged(Pages::new(source, geometry, huge)))
            }
            Supply::Regions { chunk } => {
                (Extents::new(regions::BANDS, None)?, Memory::Regions(Regions::new(source, chunk)))
            }
        };
        Some(Self { extents, memory, retention, used: 0 })
    }

    #[inline]
    pub fn extents(&self) -> &Extents {
        &self.extents
    }

    #[inline]
    pub fn source(&self) -> &Source {
        match &self.memory {
            Memory::Paged(pages) => &pages.source,
            Memory::Regions(regions) => &regions.source,
        }
    }

    pub fn source_mut(&mut self) -> &mut Source {
        match &mut self.memory {
            Memory::Paged(pages) => &mut pages.source,
            Memory::Regions(regions) => &mut regions.source,
        }
    }

    /// The size of a page, if there are pages.
    pub fn page(&self) -> Option<usize> {
        if let Memory::Paged(pages) = &self.memory { Some(pages.geometry.page) } else { None }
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
        let mut placement = match self.reuse(demand, effort) {
            Some(placement) => placement,
            None => self.grow(demand, effort)?,
        };
        self.retention.note_use(self.used.saturating_sub(demand.cached));
        if demand.zeroed && demand.size >= LEAST_FRESH {
            placement.zeros = self.renew(placement.id, demand.dense, placement.zeros);
        }
        Ok(placement)
    }

    /// Gives a new block fresh memory unless `zeros` is all of it. Returns the part that is then zero.
    #[cold]
    fn renew(&mut self, id: ExtentId, dense: bool, zeros: Range<usize>) -> Range<usize> {
        let (Memory::Paged(pages), block) = (&mut self.memory, &mut self.extents[id]) else { return zeros };
        if zeros == block.range() {
            return zeros;
        }
        block.needs_review = true;
        pages.renew(&block.range(), dense).unwrap_or(0..0)
    }

    #[inline(always)]
    fn reuse(&mut self, demand: &Demand, effort: Effort) -> Option<Placement> {
        let Demand { size, align, .. } = *demand;
        let idle = match self.memory {
            Memory::Paged(_) => ListId::IDLE,
            Memory::Regions(_) => regions::list_for(size),
        };
        let (id, start) = match demand.private.and_then(|list| self.private_fit(list, demand, effort)) {
            Some(fit) => fit,
            None => self.extents.best_fit(idle, size, align, TRIES)?,
        };
        let start =
            if self.extents.prefers_end(id) { (self.extents[id].end - size) & !(align - 1) } else { start };
        if self.extents.make_room() { Some(self.take(id, start..start + size)) } else { None }
    }

    #[inline(never)]
    fn private_fit(&self, list: ListId, demand: &Demand, effort: Effort) -> Option<(ExtentId, usize)> {
        self.extents.best_fit(
            list,
            demand.size,
            demand.align,
            if effort == Effort::Reuse { TRIES } else { PATIENT_TRIES },
        )
    }

    #[cold]
    fn grow(&mut self, &demand: &Demand, effort: Effort) -> Result<Placement, Shortage> {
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
            return Ok(self.take(id, start..start + demand.size));
        }
        self.heed_address_limit();
        let pressure = self.pressure(demand.size, demand.private, effort);
        let (extents, retention) = (&mut self.extents, &mut self.retention);
        let (id, start, needs_review) = match &mut self.memory {
            Memory::Paged(pages) => {
                let room = Growth { extents, pages, retention, pressure }.for_block(demand)?;
                (room.id, room.start, room.is_fresh)
            }
            Memory::Regions(regions) => {
                let id = regions.grow(extents, retention, demand, pressure)?;
                (id, extents[id].start, false)
            }
        };
        let placement = self.take(id, start..start + demand.size);
        self.extents[id].needs_review = needs_review;
        Ok(placement)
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
        let (block, needs_review) = (self.extents[id].range(), self.extents[id].needs_review);
        self.used -= block.len();
        let idle = self.note_use(id);
        self.extents.coalesce(id, private.unwrap_or(idle));
        match &mut self.memory {
            _ if private.is_some() => {}
            Memory::Paged(pages) if needs_review => pages.review(&mut self.extents, id, block),
            Memory::Paged(_) => {}
            Memory::Regions(regions) => regions.note_idle(&self.extents, id),
        }
        self.release_surplus();
    }

    /// Notes that an extent was in use until now. Returns the list that it is on when idle.
    #[inline(always)]
    fn note_use(&mut self, id: ExtentId) -> ListId {
        let extent = &self.extents[id];
        match &mut self.memory {
            Memory::Paged(pages) => pages.note_use(extent.region, extent.range()),
            Memory::Regions(regions) => regions.note_use(extent),
        }
        self.idle_list(id)
    }

    #[inline(always)]
    fn idle_list(&self, id: ExtentId) -> ListId {
        match &self.memory {
            Memory::Paged(_) => ListId::IDLE,
            Memory::Regions(regions) => regions.idle_list(&self.extents[id]),
        }
    }

    pub fn idle_lists(&self) -> impl Iterator<Item = ListId> + use<> {
        (0..if self.page().is_some() { 1 } else { regions::BANDS }).map(ListId::idle)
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
        // The record is reserved before the extent is freed, so the block cannot be lost.
        if end < old.end && self.extents.make_room() {
            let idle = self.note_use(id);
            self.extents.coalesce(id, idle);
            self.extents.split(id, old.start..end);
            self.extents[id].needs_review = old.needs_review;
            self.used -= old.end - end;
            self.release_surplus();
        }
        true
    }

    fn extend(&mut self, id: ExtentId, added: Range<usize>) -> bool {
        let (next, idle) = (self.extents[id].after, self.idle_list(id));
        let pressure = self.pressure(added.len(), None, Effort::Grow);
        let (extents, retention) = (&mut self.extents, &mut self.retention);
        let holder = match &mut self.memory {
            Memory::Paged(pages) => Growth { extents, pages, retention, pressure }
                .for_range(next, added.clone())
                .map(|room| room.id),
            Memory::Regions(_) => {
                Some(next).filter(|_| extents[next].list == idle && extents[next].end >= added.end)
            }
        };
        let Some(holder) = holder.filter(|_| self.extents.make_room()) else { return false };
        self.take(holder, added);
        self.retention.note_use(self.used);
        self.extents.absorb_next(id);
        true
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
        let released = self.release_idle(self.surplus()[0]);
        self.retention.note_release(Unit::Pages, released);
        let [_, holes] = self.surplus();
        if let Memory::Paged(pages) = &mut self.memory
            && holes > 0
        {
            let released = purge::holes(&mut self.extents, pages, holes);
            self.retention.note_release(Unit::Holes, released);
            if released < holes {
                self.retention.note_small_holes(holes - released);
            }
        }
    }

    /// Releases whole idle pages or regions until `bytes` are gone. Returns how many are.
    fn release_idle(&mut self, bytes: usize) -> usize {
        match &mut self.memory {
            Memory::Paged(pages) => purge::idle_pages(&mut self.extents, pages, bytes),
            Memory::Regions(regions) => regions.release_idle(&mut self.extents, bytes),
        }
    }

    /// A limit may be set at any time.
    fn heed_address_limit(&mut self) {
        let limit = self.source().residency().and_then(|residency| residency.address_limit());
        self.retention.note_address_limit(limit);
    }

    #[inline]
    pub fn has_pages_to_offer(&self) -> bool {
        self.page().is_some() && self.extents.whole_bytes(ListId::IDLE) > LEAST_TO_OFFER
    }

    /// Makes way for the rest of the process, and offers the system the pages that have been idle since
    /// the last call.
    pub fn offer_idle(&mut self) {
        let (Some(page), Some(residency)) = (self.page(), self.source().residency()) else { return };
        let (process_peak, peak_committed) = (residency.process_peak(), self.source().peak_committed);
        let displaced = self.retention.displaced(process_peak, peak_committed, page);
        self.release_idle(displaced);
        self.heed_address_limit();
        self.release_surplus();
        if let Memory::Paged(pages) = &mut self.memory {
            pages.offer_idle(&self.extents);
        }
    }

    /// Releases every idle page or region, and starts the retention budget again.
    pub fn trim_whole(&mut self) {
        match &mut self.memory {
            Memory::Paged(pages) => purge::all_pages(&mut self.extents, pages),
            Memory::Regions(regions) => drop(regions.release_idle(&mut self.extents, usize::MAX)),
        }
        self.retention.reset(self.used);
    }

    /// The same, and the holes in partly used pages too.
    pub fn trim(&mut self) {
        self.trim_whole();
        if let Memory::Paged(pages) = &mut self.memory {
            purge::all_holes(&mut self.extents, pages);
        }
    }

    /// Begins a tick of decay. [`Space::decay`] then releases what has become due.
    pub fn tick(&mut self) {
        self.retention.tick(self.used);
        match &mut self.memory {
            Memory::Paged(pages) => pages.epoch.advance(),
            Memory::Regions(regions) => regions.epoch.advance(),
        }
    }

    /// Releases the idle memory that is due to decay, in a batch of extents from a number on, 0 at first.
    /// Returns where the next batch starts, if there is one.
    pub fn decay(&mut self, from: ExtentId) -> Option<ExtentId> {
        let (before, end) = (self.source().committed, self.extents.ids().end.min(from + DECAY_BATCH));
        for id in from..end {
            if self.extents[id].is_free() && self.extents[id].list == self.idle_list(id) {
                match &mut self.memory {
                    Memory::Paged(pages) => purge::stale(&mut self.extents, pages, id),
                    Memory::Regions(regions) => regions.decay(&mut self.extents, id),
                }
            }
        }
        if let Memory::Paged(pages) = &mut self.memory {
            pages.unreserve_empty(&mut self.extents);
        }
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
        self.extents.transfer(id, part, private.unwrap_or(self.idle_list(id)));
        if let (None, Memory::Regions(regions)) = (private, &mut self.memory) {
            regions.note_idle(&self.extents, id);
        }
    }

    /// Moves all of a private list to another, which counts as a use.
    pub fn merge_lists(&mut self, from: ListId, to: ListId) {
        while let Some(id) = { self.extents.ascending(from, 0).next() } {
            self.note_use(id);
            self.transfer(id, Some(to));
        }
    }

    /// Makes idle those parts of an extent on a private list that are due to decay.
    pub fn idle_stale_parts(&mut self, mut id: ExtentId, list: ListId) {
        while self.extents[id].list == list {
            let part = match &self.memory {
                Memory::Paged(pages) => pages.stale_part(&self.extents, id),
                Memory::Regions(regions) => regions.stale_part(&self.extents[id]),
            };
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
        let missing = match &self.memory {
            Memory::Paged(pages) => paged::missing_bytes(&self.extents, pages, demand),
            Memory::Regions(_) => demand.size,
        };
        let pressure = self.pressure(demand.size, demand.private, Effort::Grow);
        let idle: usize = self.idle_lists().map(|list| self.extents.whole_bytes(list)).sum();
        self.retention.to_recycle(self.source().committed + missing, pressure) > idle
    }

    /// Panics unless its parts agree.
    #[cfg(test)]
    pub fn validate(&self) {
        assert_eq!(self.extents.validate(), self.used);
        assert!(self.used <= self.source().committed && self.source().committed <= self.limit());
        match &self.memory {
            Memory::Paged(pages) => pages.validate(&self.extents),
            Memory::Regions(regions) => regions.validate(&self.extents),
        }
    }
}
