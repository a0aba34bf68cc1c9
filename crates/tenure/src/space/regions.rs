//! Memory from a back end without pages, which comes and goes in whole regions.

use std::alloc::Layout;
use std::ops::Range;

use super::demand::{Demand, Effort};
use super::extents::{Extent, ExtentId, Extents, ListId};
use super::retention::{Epoch, Pressure, Retention};
use super::source::Source;
use crate::Shortage;
use tenure_os::malloc::{Direct, Records};

/// One live block holds its whole region. So blocks share regions only with blocks of a similar size:
/// each of these bounds ends a band of sizes, which has an idle list of its own.
const BAND_BOUNDS: [usize; 3] = [256 << 10, 4 << 20, 32 << 20];
pub(super) const BANDS: usize = BAND_BOUNDS.len() + 1;

pub(super) fn list_for(size: usize) -> ListId {
    ListId::idle(BAND_BOUNDS.iter().filter(|&&bound| size > bound).count())
}

struct Region {
    /// The start and the layout. `None` in a spare record.
    memory: Option<(usize, Layout)>,
    list: ListId,
    last_used: Epoch,
    /// The extent that covered it when it last became idle, while it is on the stack of those.
    idle_extent: Option<ExtentId>,
}

pub(super) struct Regions {
    pub source: Source,
    pub epoch: Epoch,
    /// The smallest blocks share regions of this size.
    chunk: usize,
    /// By an extent's `region`. A record stays when its region is released.
    regions: Records<Region>,
    /// Indices of records: those that are spare, and those whose regions have become idle, latest last.
    /// Each has room for them all, so that a free never allocates.
    spare: Records<u32>,
    idle: Records<u32>,
}

impl Regions {
    pub fn new(source: Source, chunk: usize) -> Self {
        let (spare, idle) = (Records::new_in(Direct), Records::new_in(Direct));
        Self { source, epoch: Epoch::default(), chunk, regions: Records::new_in(Direct), spare, idle }
    }

    /// Notes that an extent was in use until now.
    #[inline]
    pub fn note_use(&mut self, extent: &Extent) {
        self.regions[extent.region as usize].last_used = self.epoch;
    }

    #[inline]
    pub fn idle_list(&self, extent: &Extent) -> ListId {
        self.regions[extent.region as usize].list
    }

    /// Notes that an extent has just joined its idle list.
    #[inline]
    pub fn note_idle(&mut self, extents: &Extents, id: ExtentId) {
        let extent = &extents[id];
        if extent.is_whole_region() && self.regions[extent.region as usize].idle_extent.replace(id).is_none()
        {
            self.idle.push(extent.region);
        }
    }

    /// All of a free extent if it is due to decay, and else nothing.
    pub fn stale_part(&self, extent: &Extent) -> Range<usize> {
        if self.epoch.is_long_after(self.regions[extent.region as usize].last_used) {
            extent.range()
        } else {
            0..0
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
        let index = self.spare_record().filter(|_| extents.make_room()).ok_or(Shortage::Records)?;
        let zeroed = demand.zeroed && size == demand.size;
        let start = self.source.acquire(layout, zeroed)?;
        self.spare.pop();
        let region = &mut self.regions[index as usize];
        (region.memory, region.list, region.last_used) = (Some((start, layout)), list, self.epoch);
        if zeroed {
            extents.note_zeros(start..start + size);
        }
        Ok(extents.add_region(start..start + size, index, list))
    }

    /// The index of a spare record, which stays on top of their stack.
    fn spare_record(&mut self) -> Option<u32> {
        if self.spare.is_empty() {
            let count = self.regions.len() + 1;
            self.regions.try_reserve(1).and(self.spare.try_reserve(count)).ok()?;
            self.idle.try_reserve(count - self.idle.len()).ok()?;
            self.spare.push(self.regions.len() as u32);
            self.regions.push(Region {
                memory: None,
                list: ListId::IDLE,
                last_used: self.epoch,
                idle_extent: None,
            });
        }
        self.spare.last().copied()
    }

    /// Releases idle regions until `bytes` are gone. Returns how many are.
    pub fn release_idle(&mut self, extents: &mut Extents, bytes: usize) -> usize {
        let before = self.source.committed;
        while before - self.source.committed < bytes
            && let Some(index) = self.idle.pop()
        {
            // The region may have been used or released since.
            let region = &mut self.regions[index as usize];
            if let Some(id) = region.idle_extent.take()
                && (extents[id].region, extents[id].list) == (index, region.list)
                && extents[id].is_whole_region()
            {
                self.release(extents, id);
            }
        }
        before - self.source.committed
    }

    /// Releases an extent if it is a whole region, idle and due to decay.
    pub fn decay(&mut self, extents: &mut Extents, id: ExtentId) {
        let extent = &extents[id];
        if extent.is_free()
            && extent.list == self.idle_list(extent)
            && extent.is_whole_region()
            && !self.stale_part(extent).is_empty()
        {
            self.release(extents, id);
        }
    }

    fn release(&mut self, extents: &mut Extents, id: ExtentId) {
        let index = extents[id].region;
        extents.remove_region(id);
        self.spare.push(index);
        if let Some((start, layout)) = self.regions[index as usize].memory.take() {
            self.source.release(start, layout);
        }
    }

    /// Panics unless the extents cover exactly the regions, and each idle one can be found.
    #[cfg(test)]
    pub fn validate(&self, extents: &Extents) {
        let sizes = self.regions.iter().filter_map(|region| region.memory).map(|(_, layout)| layout.size());
        assert_eq!(sizes.sum::<usize>(), self.source.committed);
        for (id, extent) in extents.ids().map(|id| (id, &extents[id])).filter(|(_, extent)| extent.len() > 0)
        {
            let region = &self.regions[extent.region as usize];
            let (start, layout) = region.memory.unwrap();
            assert_eq!(
                (extent.before == 0, extent.after == 0),
                (extent.start == start, extent.end == start + layout.size())
            );
            if extent.list == region.list && extent.is_whole_region() {
                assert!(region.idle_extent == Some(id) && self.idle.contains(&extent.region));
            }
        }
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        for (start, layout) in self.regions.iter().filter_map(|region| region.memory) {
            self.source.release(start, layout);
        }
    }
}
