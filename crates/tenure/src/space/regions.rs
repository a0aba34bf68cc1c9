//! Memory from a back end without pages, which comes and goes in whole regions.

use std::alloc::{Layout, System};
use std::ops::Range;

use super::demand::{Demand, Effort};
use super::extents::{Extent, ExtentId, Extents, ListId};
use super::retention::{Epoch, Pressure, Retention};
use super::source::Source;
use crate::Shortage;
use crate::sys::Records;

/// One live block holds its whole region. So blocks share regions only with blocks of a similar size:
/// each of these bounds ends a band of sizes, which has an idle list of its own.
const BAND_BOUNDS: [usize; 3] = [256 << 10, 4 << 20, 32 << 20];
pub(super) const BANDS: usize = BAND_BOUNDS.len() + 1;

pub(super) fn list_for(size: usize) -> ListId {
    ListId::idle(BAND_BOUNDS.iter().filter(|&&bound| size > bound).count())
}

struct Region {
    start: usize,
    layout: Layout,
    list: ListId,
    last_used: Epoch,
}

pub(super) struct Regions {
    pub source: Source,
    pub epoch: Epoch,
    /// The smallest blocks share regions of this size.
    chunk: usize,
    regions: Records<Option<Region>>,
}

impl Regions {
    pub fn new(source: Source, chunk: usize) -> Self {
        Self { source, epoch: Epoch::default(), chunk, regions: Records::new_in(System) }
    }

    /// Notes that an extent was in use until now.
    #[inline]
    pub fn note_use(&mut self, extent: &Extent) {
        if let Some(region) = &mut self.regions[extent.region as usize] {
            region.last_used = self.epoch;
        }
    }

    #[inline]
    pub fn idle_list(&self, extent: &Extent) -> ListId {
        self.regions[extent.region as usize].as_ref().map_or(ListId::IDLE, |region| region.list)
    }

    /// All of a free extent if it is due to decay, and else nothing.
    pub fn stale_part(&self, extent: &Extent) -> Range<usize> {
        match &self.regions[extent.region as usize] {
            Some(region) if self.epoch.is_long_after(region.last_used) => extent.range(),
            _ => 0..0,
        }
    }

    /// A new region that starts with room for the block, as one free extent.
    pub fn grow(
        &mut self,
        extents: &mut Extents,
        retention: &mut Retention,
        demand: Demand,
        pressure: Pressure,
    ) -> Result<ExtentId, Shortage> {
        let list = list_for(demand.size);
        let is_shared = list == ListId::IDLE && pressure.effort == Effort::Grow;
        let size = if is_shared { demand.size.max(self.chunk) } else { demand.size };
        let pressure = Pressure { used: pressure.used + size - demand.size, ..pressure };
        let surplus = retention.to_recycle(self.source.committed + size, pressure);
        retention.note_churn(self.release_idle(extents, surplus));
        if size > retention.policy.limit - self.source.committed {
            return Err(Shortage::Limit(retention.policy.limit));
        }
        // The records come first, so that a failure has nothing to undo.
        let layout = Layout::from_size_align(size, demand.align).or(Err(Shortage::Records))?;
        if self.regions.try_reserve(1).is_err() || !extents.make_room() {
            return Err(Shortage::Records);
        }
        let zeroed = demand.zeroed && size == demand.size;
        let start = self.source.acquire(layout, zeroed)?;
        let index = self.regions.iter().position(Option::is_none).unwrap_or_else(|| {
            self.regions.push(None);
            self.regions.len() - 1
        });
        self.regions[index] = Some(Region { start, layout, list, last_used: self.epoch });
        if zeroed {
            extents.note_zeros(start..start + size);
        }
        Ok(extents.add_region(start..start + size, index as u32, list))
    }

    /// Releases idle regions until `bytes` are gone. Returns how many are.
    pub fn release_idle(&mut self, extents: &mut Extents, bytes: usize) -> usize {
        let before = self.source.committed;
        for list in (0..BANDS).rev().map(ListId::idle) {
            let mut id = extents.ascending(list, 0).next().unwrap_or(0);
            while id != 0 && before - self.source.committed < bytes {
                let next = extents.larger(id);
                if extents[id].is_whole_region() {
                    self.release(extents, id);
                }
                id = next;
            }
        }
        before - self.source.committed
    }

    /// Releases an idle extent if it is a whole region and due to decay.
    pub fn decay(&mut self, extents: &mut Extents, id: ExtentId) {
        if extents[id].is_whole_region() && !self.stale_part(&extents[id]).is_empty() {
            self.release(extents, id);
        }
    }

    fn release(&mut self, extents: &mut Extents, id: ExtentId) {
        let region = self.regions[extents[id].region as usize].take();
        extents.remove_region(id);
        if let Some(Region { start, layout, .. }) = region {
            self.source.release(start, layout);
        }
    }

    /// Panics unless the extents cover exactly the regions.
    #[cfg(test)]
    pub fn validate(&self, extents: &Extents) {
        let regions = self.regions.iter().flatten();
        assert_eq!(regions.map(|region| region.layout.size()).sum::<usize>(), self.source.committed);
        for extent in extents.ids().map(|id| &extents[id]).filter(|extent| extent.len() > 0) {
            let region = self.regions[extent.region as usize].as_ref().unwrap();
            assert_eq!(extent.before == 0, extent.start == region.start);
            assert_eq!(extent.after == 0, extent.end == region.start + region.layout.size());
        }
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        for Region { start, layout, .. } in self.regions.drain(..).flatten() {
            self.source.release(start, layout);
        }
    }
}
