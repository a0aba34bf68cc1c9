//! What lies under a pool's lock: its space and slabs, with the page map and the counts kept in step.

use std::ops::Range;
use std::thread::{self, Thread};

use super::config::Sizing;
use super::page_map::{Block, Holder, Kind, LARGE, PageMap};
use super::stats::{Stats, Tally};
use crate::Shortage;
use crate::space::classes::{Class, GRANULE};
use crate::space::{Demand, Effort, ExtentId, ListId, Placement, Slabs, Space};

/// A request, as a block.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub requested: usize,
    pub kind: Kind,
    pub demand: Demand,
    pub holder: Holder,
}

/// A block that has just been allocated.
pub(super) struct Fresh {
    pub start: usize,
    /// A part of it that is known to be zero.
    pub zeros: Range<usize>,
    /// No hole fitted it at the first try.
    pub grew: bool,
}

pub(super) struct Central {
    pub space: Space,
    slabs: Slabs,
    pub tally: Tally,
    /// The bytes of the blocks that lie in the spill file, and the most that was reserved with those.
    pub filed: usize,
    peak_with_filed: usize,
    /// The background thread, while it sleeps for want of idle pages.
    alarm: Option<Thread>,
}

impl Central {
    pub fn new(space: Space) -> Self {
        Self {
            space,
            slabs: Slabs::new(),
            tally: Tally::default(),
            filed: 0,
            peak_with_filed: 0,
            alarm: None,
        }
    }

    /// Places a block, publishes it and counts it.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        map: &PageMap,
        order: &Order,
        owner: u8,
        effort: Effort,
    ) -> Result<Fresh, Shortage> {
        self.allocate_with(
            map,
            order,
            owner,
            #[inline(always)]
            |space, demand| space.allocate(demand, effort),
        )
    }

    /// The extent that an order needs, unless it is for a slot and a slab has room.
    pub fn demand_of(&self, order: &Order, owner: u8) -> Option<Demand> {
        match order.kind {
            Kind::Slot { class, .. } => {
                (!self.slabs.has_room(class, owner)).then(|| slab_for(class, order.demand))
            }
            _ => Some(order.demand),
        }
    }

    /// Like [`Central::allocate`], with a function that places that extent.
    #[inline(always)]
    pub fn allocate_with(
        &mut self,
        map: &PageMap,
        order: &Order,
        owner: u8,
        place: impl FnOnce(&mut Space, &Demand) -> Result<Placement, Shortage>,
    ) -> Result<Fresh, Shortage> {
        let (block, zeros) = if let Kind::Slot { class, .. } = order.kind {
            if !self.slabs.has_room(class, owner) {
                self.add_slab(map, class, owner, slab_for(class, order.demand), place)?;
            }
            (self.take_slot(class, owner).ok_or(Shortage::Records)?, 0..0)
        } else {
            let placement = place(&mut self.space, &order.demand)?;
            self.space.set_requested(placement.id, order.requested);
            (Block::of_extent(placement.start, placement.id, owner), placement.zeros)
        };
        if map.publish(block, order.kind, order.holder).is_none() {
            self.free(map, block, order.demand.private);
            return Err(Shortage::Records);
        }
        self.tally.allocated(order.requested);
        Ok(Fresh { start: block.start, zeros, grew: false })
    }

    /// A slot from the owner's slabs, neither published nor counted.
    #[inline]
    pub fn take_slot(&mut self, class: Class, owner: u8) -> Option<Block> {
        self.slabs.take(class, owner).map(|slot| Block::of_slot(slot, owner))
    }

    /// If the owner's slabs of a class are full, gives it another's that has room.
    pub fn share_slabs(&mut self, map: &PageMap, class: Class, owner: u8, effort: Effort) {
        if !self.slabs.has_room(class, owner)
            && let Some(id) = self.slabs.adopt(class, owner, effort == Effort::LastResort)
        {
            map.set_slab(self.space.extents()[self.slabs.extent_of(id)].range(), id, class, owner);
        }
    }

    fn add_slab(
        &mut self,
        map: &PageMap,
        class: Class,
        owner: u8,
        demand: Demand,
        place: impl FnOnce(&mut Space, &Demand) -> Result<Placement, Shortage>,
    ) -> Result<(), Shortage> {
        let id = self.slabs.make_room(owner).ok_or(Shortage::Records)?;
        let placement = place(&mut self.space, &demand)?;
        if map.set_slab(placement.start..placement.start + demand.size, id, class, owner).is_none() {
            self.free_extent(placement.id, demand.private);
            return Err(Shortage::Records);
        }
        self.slabs.add(placement.id, placement.start, class, owner);
        Ok(())
    }

    /// Frees a block that is not published, and counts nothing.
    #[inline(always)]
    pub fn free(&mut self, map: &PageMap, block: Block, private: Option<ListId>) {
        let extent = match block.slot() {
            None => block.id(),
            Some(index) => {
                let Some(emptied) = self.slabs.free(block.id(), index) else { return };
                map.remove_slab(self.space.extents()[emptied].range());
                emptied
            }
        };
        self.free_extent(extent, private);
    }

    #[inline(never)]
    pub fn free_extent(&mut self, id: ExtentId, private: Option<ListId>) {
        self.space.free(id, private);
        if let Some(sleeper) = self.alarm.take_if(|_| self.space.has_pages_to_offer()) {
            sleeper.unpark();
        }
    }

    /// Whether enough pages are idle to be worth watching. If not, a later free unparks the calling thread.
    pub fn has_idle_pages_or_sets_alarm(&mut self) -> bool {
        self.alarm = (!self.space.has_pages_to_offer()).then(thread::current);
        self.alarm.is_none()
    }

    /// A block's requested and allocated size.
    #[inline]
    pub fn sizes(&self, block: Block, kind: Kind) -> (usize, usize) {
        let extent = || &self.space.extents()[block.id()];
        match kind {
            Kind::Slot { class, requested } => (requested, class.size()),
            Kind::Cacheable { requested } => (requested, extent().len()),
            Kind::Central { .. } => (extent().requested, extent().len()),
        }
    }

    /// Changes a claimed block's requested size without moving it, and without shrinking it below `keep`
    /// bytes. Returns its new kind and allocated size, or `None` if there is no room.
    pub fn resize(
        &mut self,
        claimed: (Block, Kind),
        bytes: usize,
        keep: usize,
        sizing: &Sizing,
    ) -> Option<(Kind, usize)> {
        let ((block, kind), (requested, size)) = (claimed, self.sizes(claimed.0, claimed.1));
        let resized = match kind {
            Kind::Slot { .. } if bytes > size => return None,
            Kind::Slot { class, .. } => Kind::Slot { class, requested: bytes },
            _ => {
                // Growing keeps any room to spare, which is there for the next growth.
                let keep = if bytes >= requested { size } else { keep.min(size) };
                if !self.space.resize(block.id(), sizing.round(bytes.max(keep)).max(GRANULE)) {
                    return None;
                }
                self.space.set_requested(block.id(), bytes);
                Kind::Central { is_large: self.space.extents()[block.id()].len() >= LARGE }
            }
        };
        self.tally.resized(requested, bytes);
        Some((resized, self.sizes(block, resized).1))
    }

    pub fn set_filed(&mut self, bytes: usize) {
        self.peak_with_filed =
            self.peak_with_filed.max(self.space.source().committed + self.filed.max(bytes));
        self.filed = bytes;
    }

    /// An error if a block would take the live bytes past the limit. The space does not know of those that are filed.
    pub fn check_limit(&self, bytes: usize) -> Result<(), Shortage> {
        let limit = self.space.limit();
        if self.tally.live_bytes.max(0) as usize + bytes > limit {
            Err(Shortage::Limit(limit))
        } else {
            Ok(())
        }
    }

    /// The figures are right once every thread's counts are in the tally.
    pub fn stats(&self) -> Stats {
        let (tally, source) = (&self.tally, self.space.source());
        let reserved = source.committed + self.filed;
        // Pages that are being mapped are not in the peak yet.
        let peak_reserved = source.peak_committed.max(self.peak_with_filed).max(reserved);
        Stats {
            live_bytes: tally.live_bytes as usize,
            peak_live_bytes: (tally.peak_live_bytes as usize).min(peak_reserved),
            reserved_bytes: reserved,
            peak_reserved_bytes: peak_reserved,
            cached_bytes: reserved - tally.live_bytes as usize,
            live_blocks: (tally.allocations - tally.frees) as usize,
            allocations: tally.allocations,
            allocated_bytes: tally.allocated_bytes,
            backend_acquires: source.acquires,
            backend_releases: source.releases,
            backend_moves: source.moves,
            moved_bytes: source.moved_bytes,
            ..Stats::default()
        }
    }

    pub fn reset_peaks(&mut self) {
        (self.tally.peak_live_bytes, self.peak_with_filed) = (self.tally.live_bytes, 0);
        let source = self.space.source_mut();
        source.peak_committed = source.committed;
    }
}

fn slab_for(class: Class, slot: Demand) -> Demand {
    Demand { size: class.slots() * class.size(), align: GRANULE, zeroed: false, dense: false, ..slot }
}
