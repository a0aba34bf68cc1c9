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
use super::retention::{Policy, Pressure, Retention};
use super::source::Source;
use crate::Shortage;
use crate::backend::{Backend, Geometry};

/// How many holes of about the right size are tried before a larger one is split.
const TRIES: usize = 8;
/// The same, where the alternative is costly.
const PATIENT_TRIES: usize = usize::MAX;

/// How a space gets memory from its back end.
#[derive(Clone, Copy)]
pub(crate) enum Supply {
    Pages(Geometry),
    /// The smallest blocks share regions of `chunk` bytes.
    Regions {
        chunk: usize,
    },
}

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
        let (extents, memory) = match supply {
            Supply::Pages(geometry) => {
                (Extents::new(1, Some(geometry.page))?, Memory::Paged(Pages::new(source, geometry)))
            }
            Supply::Regions { chunk } => {
                (Extents::new(regions::BANDS, None)?, Memory::Regions(Regions::new(source, chunk)))
            }
        };
        let retention = Retention::new(policy, matches!(memory, Memory::Paged(_)));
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
    pub fn allocate(&mut self, demand: Demand, effort: Effort) -> Result<Placement, Shortage> {
        if let Some(list) = demand.private
            && let Some(placement) = self.reuse_private(list, demand, effort)
        {
            return Ok(placement);
        }
        let list = match self.memory {
            Memory::Paged(_) => ListId::IDLE,
            Memory::Regions(_) => regions::list_for(demand.size),
        };
        self.reuse(list, demand, TRIES).map_or_else(|| self.grow(demand, effort), Ok)
    }

    #[inline(never)]
    fn reuse_private(&mut self, list: ListId, demand: Demand, effort: Effort) -> Option<Placement> {
        self.reuse(list, demand, if effort == Effort::Reuse { TRIES } else { PATIENT_TRIES })
    }

    #[inline(always)]
    fn reuse(&mut self, list: ListId, Demand { size, align, .. }: Demand, tries: usize) -> Option<Placement> {
        let (id, start) = self.extents.best_fit(list, size, align, tries)?;
        let start =
            if self.extents.prefers_end(id) { (self.extents[id].end - size) & !(align - 1) } else { start };
        self.extents.make_room().then(|| self.take(id, start..start + size))
    }

    #[cold]
    fn grow(&mut self, demand: Demand, effort: Effort) -> Result<Placement, Shortage> {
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
        let pressure = self.pressure(demand.size, demand.private, effort);
        let (extents, retention) = (&mut self.extents, &mut self.retention);
        let (id, start, on_base_pages) = match &mut self.memory {
            Memory::Paged(pages) => {
                let room = Growth { extents, pages, retention, pressure }.for_block(demand)?;
                (room.id, room.start, room.on_base_pages)
            }
            Memory::Regions(regions) => {
                let id = regions.grow(extents, retention, demand, pressure)?;
                (id, extents[id].start, false)
            }
        };
        let placement = self.take(id, start..start + demand.size);
        self.extents[id].on_base_pages = on_base_pages;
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
        self.retention.note_use(self.used);
        Placement { id, start: block.start, zeros: self.extents.place(id, block) }
    }

    #[inline]
    pub fn set_requested(&mut self, id: ExtentId, requested: usize) {
        self.extents[id].requested = requested;
    }

    /// Frees a used extent onto a private list, or else makes it idle.
    #[inline]
    pub fn free(&mut self, id: ExtentId, private: Option<ListId>) {
        let (block, on_base_pages) = (self.extents[id].range(), self.extents[id].on_base_pages);
        self.used -= block.len();
        let idle = self.note_use(id);
        self.extents.coalesce(id, private.unwrap_or(idle));
        if let (true, None, Memory::Paged(pages)) = (on_base_pages, private, &mut self.memory) {
            purge::sparse(&mut self.extents, pages, id, block);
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
            self.extents[id].on_base_pages = old.on_base_pages;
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
            Memory::Paged(pages) => {
                Growth { extents, pages, retention, pressure }.for_range(next, added.clone())
            }
            Memory::Regions(_) => {
                Some(next).filter(|_| extents[next].list == idle && extents[next].end >= added.end)
            }
        };
        let Some(holder) = holder.filter(|_| self.extents.make_room()) else { return false };
        self.take(holder, added);
        self.extents.absorb_next(id);
        true
    }

    /// Whether more is free than the cache's limit allows.
    #[inline]
    pub fn has_surplus(&self) -> bool {
        self.retention.surplus(self.free_bytes()) > 0
    }

    #[inline]
    pub fn release_surplus(&mut self) {
        if self.has_surplus() {
            self.release_idle(self.retention.surplus(self.free_bytes()));
        }
    }

    /// Releases whole idle pages or regions until `bytes` are gone.
    #[cold]
    fn release_idle(&mut self, bytes: usize) {
        match &mut self.memory {
            Memory::Paged(pages) => purge::idle_pages(&mut self.extents, pages, bytes),
            Memory::Regions(regions) => drop(regions.release_idle(&mut self.extents, bytes)),
        }
    }

    /// Releases every idle page or region, and starts the retention budget again.
    pub fn trim_whole(&mut self) {
        self.release_idle(usize::MAX);
        self.retention.reset(self.used);
        if let Memory::Paged(pages) = &mut self.memory {
            pages.recurring_size = 0;
        }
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

    /// Releases the idle memory that is due to decay.
    pub fn decay(&mut self) {
        for id in self.extents.ids() {
            let extent = &self.extents[id];
            if extent.is_free() && extent.list == self.idle_list(id) {
                match &mut self.memory {
                    Memory::Paged(pages) => purge::stale(&mut self.extents, pages, id),
                    Memory::Regions(regions) => regions.decay(&mut self.extents, id),
                }
            }
        }
        if let Memory::Paged(pages) = &mut self.memory {
            pages.unreserve_empty(&mut self.extents);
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
        self.extents.transfer(id, self.extents[id].range(), private.unwrap_or(self.idle_list(id)));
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
            self.extents.transfer(id, part, self.idle_list(id));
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
