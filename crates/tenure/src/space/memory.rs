//! The two ways to get memory from a back end: in pages, or in whole regions.

use std::ops::Range;

use super::demand::{Demand, Room};
use super::extents::{Extent, ExtentId, Extents, ListId};
use super::paged::{self, Growth, Pages, purge};
use super::regions::{self, Regions};
use super::retention::{Pressure, Retention};
use super::source::Source;
use crate::Shortage;
use crate::backend::Geometry;

#[derive(Clone, Copy)]
pub(crate) enum Supply {
    /// With `huge`, pages that are used densely may be huge ones.
    Pages { geometry: Geometry, huge: bool },
    /// The smallest blocks share regions of `chunk` bytes.
    Regions { chunk: usize },
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each free a load")]
pub(super) enum Memory {
    Paged(Pages),
    Regions(Regions),
}

impl Memory {
    pub fn new(source: Source, supply: Supply) -> Self {
        match supply {
            Supply::Pages { geometry, huge } => Self::Paged(Pages::new(source, geometry, huge)),
            Supply::Regions { chunk } => Self::Regions(Regions::new(source, chunk)),
        }
    }

    #[inline]
    pub fn source(&self) -> &Source {
        match self {
            Self::Paged(pages) => &pages.source,
            Self::Regions(regions) => &regions.source,
        }
    }

    pub fn source_mut(&mut self) -> &mut Source {
        match self {
            Self::Paged(pages) => &mut pages.source,
            Self::Regions(regions) => &mut regions.source,
        }
    }

    /// For what only pages can do.
    pub fn pages(&mut self) -> Option<&mut Pages> {
        if let Self::Paged(pages) = self { Some(pages) } else { None }
    }

    #[inline]
    pub fn page(&self) -> Option<usize> {
        if let Self::Paged(pages) = self { Some(pages.geometry.page) } else { None }
    }

    pub fn idle_list_count(&self) -> usize {
        match self {
            Self::Paged(_) => 1,
            Self::Regions(_) => regions::BANDS,
        }
    }

    /// The idle list that serves a size.
    #[inline]
    pub fn list_for(&self, size: usize) -> ListId {
        match self {
            Self::Paged(_) => ListId::IDLE,
            Self::Regions(_) => regions::list_for(size),
        }
    }

    /// The list that an extent is on when it is idle.
    #[inline]
    pub fn idle_list(&self, extent: &Extent) -> ListId {
        match self {
            Self::Paged(_) => ListId::IDLE,
            Self::Regions(regions) => regions.idle_list(extent),
        }
    }

    /// Finds or makes a free extent for a block that no hole fits.
    pub fn grow(
        &mut self,
        extents: &mut Extents,
        retention: &mut Retention,
        demand: Demand,
        pressure: Pressure,
    ) -> Result<Room, Shortage> {
        match self {
            Self::Paged(pages) => Growth { extents, pages, retention, pressure }.for_block(demand),
            Self::Regions(regions) => {
                let id = regions.grow(extents, retention, demand, pressure)?;
                Ok(Room { id, start: extents[id].start, is_fresh: false })
            }
        }
    }

    /// The bytes that [`Memory::grow`] would have to add.
    pub fn missing_bytes(&self, extents: &Extents, demand: Demand) -> usize {
        match self {
            Self::Paged(pages) => paged::missing_bytes(extents, pages, demand),
            Self::Regions(_) => demand.size,
        }
    }

    /// A free extent that holds the addresses after the used extent `id`, up to `end`.
    pub fn extend(
        &mut self,
        extents: &mut Extents,
        retention: &mut Retention,
        id: ExtentId,
        end: usize,
        pressure: Pressure,
    ) -> Option<ExtentId> {
        let Extent { after, end: start, .. } = extents[id];
        match self {
            Self::Paged(pages) => {
                Some(Growth { extents, pages, retention, pressure }.for_range(after, start..end)?.id)
            }
            Self::Regions(regions) => (extents[after].list == regions.idle_list(&extents[id])
                && extents[after].end >= end)
                .then_some(after),
        }
    }

    /// Notes that an extent was in use until now.
    #[inline(always)]
    pub fn note_use(&mut self, extent: &Extent) {
        match self {
            Self::Paged(pages) => pages.note_use(extent.region, extent.range()),
            Self::Regions(regions) => regions.note_use(extent),
        }
    }

    /// Notes that an extent has just become idle, and which block in it needs review, if one does.
    #[inline(always)]
    pub fn note_idle(&mut self, extents: &mut Extents, id: ExtentId, to_review: Option<Range<usize>>) {
        match (self, to_review) {
            (Self::Paged(pages), Some(block)) => pages.review(extents, id, block),
            (Self::Paged(_), None) => {}
            (Self::Regions(regions), _) => regions.note_idle(extents, id),
        }
    }

    /// Releases whole idle pages or regions until `bytes` are gone. Returns how many are.
    pub fn release_idle(&mut self, extents: &mut Extents, bytes: usize) -> usize {
        match self {
            Self::Paged(pages) => purge::idle_pages(extents, pages, bytes),
            Self::Regions(regions) => regions.release_idle(extents, bytes),
        }
    }

    pub fn release_all_idle(&mut self, extents: &mut Extents) {
        match self {
            Self::Paged(pages) => purge::all_pages(extents, pages),
            Self::Regions(regions) => drop(regions.release_idle(extents, usize::MAX)),
        }
    }

    /// Begins a tick of decay.
    pub fn tick(&mut self) {
        match self {
            Self::Paged(pages) => pages.epoch.advance(),
            Self::Regions(regions) => regions.epoch.advance(),
        }
    }

    /// The first part of a free extent that is due to decay.
    pub fn stale_part(&self, extents: &Extents, id: ExtentId) -> Range<usize> {
        match self {
            Self::Paged(pages) => pages.stale_part(extents, id),
            Self::Regions(regions) => regions.stale_part(&extents[id]),
        }
    }

    /// Releases what is due to decay, of the extents with these ids.
    pub fn decay(&mut self, extents: &mut Extents, ids: Range<ExtentId>) {
        match self {
            Self::Paged(pages) => {
                ids.for_each(|id| purge::stale(extents, pages, id));
                pages.unreserve_empty(extents);
            }
            Self::Regions(regions) => ids.for_each(|id| regions.decay(extents, id)),
        }
    }

    #[cfg(test)]
    pub fn validate(&self, extents: &Extents) {
        match self {
            Self::Paged(pages) => pages.validate(extents),
            Self::Regions(regions) => regions.validate(extents),
        }
    }
}
