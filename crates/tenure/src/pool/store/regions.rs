//! Regions: what the back end gave, whole. With pages a region is a reservation of addresses.

use std::alloc::Layout;
use std::ops::Range;

use super::spans::{BACKED, Id, Lane, VACANT};
use super::{Effort, Placed, Shape, Store};
use crate::backend::Geometry;
use crate::pool::directory::ADDRESS_BITS;
use crate::sys::{Records, records};
use crate::{Request, Shortage};

/// Without pages, one live block holds its whole region. So blocks share regions only with blocks
/// of a similar size: each of these bounds ends a lane.
const LANE_BOUNDS: [usize; 3] = [256 << 10, 4 << 20, 32 << 20];
pub(super) const LAST_LANE: Lane = BACKED + LANE_BOUNDS.len() as Lane;

pub(super) fn lane_for(size: usize) -> Lane {
    BACKED + LANE_BOUNDS.iter().filter(|&&bound| size > bound).count() as Lane
}

pub(super) struct Region {
    start: usize,
    layout: Layout,
    /// Where its free memory goes.
    lane: Lane,
    /// The epoch in which each page was last in use. Without pages, one for the region.
    last_used: Records<u8>,
    page_shift: u32,
    /// The end of the part that has ever been backed.
    pub high_water: usize,
}

impl Region {
    fn page(&self, address: usize) -> usize {
        (address - self.start) >> self.page_shift
    }

    pub fn last_used(&self, address: usize) -> u8 {
        self.last_used[self.page(address)]
    }
}

impl Store {
    /// Notes that a range was in use until now. Returns the lane that it goes back to.
    #[inline(always)]
    pub(super) fn note_use(&mut self, region: u32, range: Range<usize>) -> Lane {
        let Some(region) = &mut self.regions[region as usize] else { return BACKED };
        let (first, last) = (region.page(range.start), region.page(range.end - 1));
        region.last_used[first] = self.epoch;
        region.last_used[last] = self.epoch;
        if last - first > 1 {
            region.last_used[first..last].fill(self.epoch);
        }
        region.lane
    }

    /// The lane of a span's memory when nothing uses it.
    pub(super) fn idle_lane(&self, id: Id) -> Lane {
        self.regions[self.spans[id].region as usize].as_ref().map_or(BACKED, |region| region.lane)
    }

    /// Whether using a region up to `end` would spread the pool far beyond its size. Each address
    /// that was ever used costs page tables, mappings and a part of the directory.
    pub(super) fn sprawls(&self, region: u32, end: usize) -> bool {
        let region = self.regions[region as usize].as_ref();
        region.is_some_and(|region| end > region.high_water && end - region.start > 2 * self.source.reserved)
    }

    pub(super) fn allocate_in_new_region(
        &mut self,
        shape: Shape,
        effort: Effort,
    ) -> Result<Placed, Shortage> {
        let lane = lane_for(shape.size);
        let shared = lane == BACKED && effort == Effort::Grow;
        let size = if shared { shape.size.max(self.chunk) } else { shape.size };
        let budget = if effort == Effort::Squeeze { 0 } else { self.budget(size) };
        let released = self.release_idle((self.source.reserved + size).saturating_sub(budget));
        self.slack.note_churn(released);
        if size > self.limit - self.source.reserved {
            return Err(Shortage::Limit(self.limit));
        }
        let layout = Layout::from_size_align(size, shape.align).or(Err(Shortage::Records))?;
        let zeroed = shape.zeroed && size == shape.size;
        let id = self.add_region(layout, lane, |store| store.source.acquire(layout, zeroed))?;
        let start = self.spans[id].start;
        if zeroed {
            self.zeros = start..start + size;
        }
        Ok(self.take(id, start..start + shape.size))
    }

    /// Reserves addresses for at least a block, as one vacant span.
    pub(super) fn reserve_for(&mut self, shape: Shape, geometry: Geometry) -> Result<Id, Shortage> {
        let least = shape.size + shape.align.saturating_sub(geometry.page);
        let mut reserve = |bytes: usize| {
            let layout = Layout::from_size_align(bytes.next_multiple_of(geometry.page), geometry.page);
            let layout = layout.or(Err(Shortage::Records))?;
            self.add_region(layout, VACANT, |store| store.source.reserve(layout.size()))
        };
        match reserve(least.max(geometry.reservation.min(Request::MAX_BYTES))) {
            Err(_) if least < geometry.reservation => reserve(least),
            reserved => reserved,
        }
    }

    /// The records come first, so that a failure has nothing to undo.
    fn add_region(
        &mut self,
        layout: Layout,
        lane: Lane,
        obtain: impl FnOnce(&mut Self) -> std::io::Result<usize>,
    ) -> Result<Id, Shortage> {
        let page_shift = self.geometry.map_or(usize::BITS - 1, |geometry| geometry.page.ilog2());
        let last_used = records((layout.size() >> page_shift).max(1), self.epoch).ok_or(Shortage::Records)?;
        self.regions.try_reserve(1).or(Err(Shortage::Records))?;
        self.make_room()?;
        let start = obtain(self).map_err(Shortage::Backend)?;
        let region =
            Region { start, layout, lane: lane.max(BACKED), last_used, page_shift, high_water: start };
        if (start + layout.size()) as u64 > 1 << ADDRESS_BITS {
            self.give_back(region);
            return Err(Shortage::Records);
        }
        let index = self.regions.iter().position(Option::is_none).unwrap_or_else(|| {
            self.regions.push(None);
            self.regions.len() - 1
        });
        self.regions[index] = Some(region);
        let id = self.spans.add_region(start..start + layout.size(), index as u32);
        self.spans.settle(id, lane);
        Ok(id)
    }

    /// Gives back the region that a free span covers.
    pub(super) fn remove_region(&mut self, id: Id) {
        let span = self.spans[id];
        self.take_zeros(&span.range());
        self.spans.remove_region(id);
        if let Some(region) = self.regions[span.region as usize].take() {
            self.give_back(region);
        }
    }

    fn give_back(&mut self, Region { start, layout, high_water, .. }: Region) {
        match self.geometry {
            Some(_) => self.source.unreserve(start..start + layout.size(), start..high_water),
            None => self.source.release(start, layout),
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Memory that a stream may still be using is better lost than given back.
        if self.lost || !self.finish_all_work() {
            return;
        }
        while let Some(slot) = self.regions.pop() {
            if let Some(region) = slot {
                self.give_back(region);
            }
        }
    }
}
