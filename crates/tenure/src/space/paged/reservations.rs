//! Reserved addresses, and when each of their pages was last in use.

use std::ops::Range;

use crate::Shortage;
use crate::space::extents::{ExtentId, Extents, ListId};
use crate::space::retention::Epoch;
use crate::space::source::Source;
use tenure_os::malloc::{Direct, Records};

/// If the back end refuses its usual size, this is tried before the block's own.
const SMALL_RESERVATION: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(super) struct PageUse {
    pub last_used: Epoch,
    /// Since a block on it was last freed.
    pub is_offered: bool,
}

struct Reservation {
    range: Range<usize>,
    /// Up to the last page that has ever been committed.
    pages: Records<PageUse>,
    /// The extent that was decommitted last. If the reservation is empty, that is all of it.
    latest_gap: ExtentId,
}

pub(super) struct Reservations {
    page_shift: u32,
    /// By an extent's `region`.
    all: Records<Option<Reservation>>,
}

impl Reservations {
    pub fn new(page: usize) -> Self {
        Self { page_shift: page.ilog2(), all: Records::new_in(Direct) }
    }

    /// The records of the pages that a committed range touches.
    #[inline(always)]
    pub fn uses(&mut self, region: u32, range: Range<usize>) -> &mut [PageUse] {
        let Some(reservation) = &mut self.all[region as usize] else { return &mut [] };
        let index = |address: usize| (address - reservation.range.start) >> self.page_shift;
        &mut reservation.pages[index(range.start)..index(range.end - 1) + 1]
    }

    pub fn last_used(&self, region: u32, address: usize) -> Option<Epoch> {
        let reservation = self.all[region as usize].as_ref()?;
        Some(reservation.pages[(address - reservation.range.start) >> self.page_shift].last_used)
    }

    /// Makes the records for pages up to `end`, before they are committed.
    pub fn make_room(&mut self, region: u32, end: usize, now: Epoch) -> Option<()> {
        let Reservation { range, pages, .. } = self.all[region as usize].as_mut()?;
        let count = pages.len().max((end - range.start).div_ceil(1 << self.page_shift));
        pages.try_reserve(count - pages.len()).ok()?;
        pages.resize(count, PageUse { last_used: now, is_offered: false });
        Some(())
    }

    /// Whether using a reservation up to `end` would spread the pool far beyond its size. Each address
    /// that was ever used costs records, and a part of the page map.
    pub fn sprawls(&self, region: u32, end: usize, committed: usize) -> bool {
        self.all[region as usize].as_ref().is_some_and(|Reservation { range, pages, .. }| {
            end - range.start > (pages.len() << self.page_shift).max(2 * committed)
        })
    }

    /// Reserves at least so many addresses, as one decommitted extent.
    pub fn add(
        &mut self,
        extents: &mut Extents,
        source: &mut Source,
        least: usize,
        usual: usize,
    ) -> Result<ExtentId, Shortage> {
        // The records come first, so that a failure has nothing to undo.
        if self.all.try_reserve(1).is_err() || !extents.make_room() {
            return Err(Shortage::Records);
        }
        let mut reserve =
            |bytes: usize| source.reserve(bytes.max(least).next_multiple_of(1 << self.page_shift));
        let mut reserved = reserve(usual.min(Source::MAX_BYTES));
        for smaller in [SMALL_RESERVATION.min(usual), 0] {
            if reserved.is_err() && least < usual {
                reserved = reserve(smaller);
            }
        }
        let range = reserved?;
        let index = self.all.iter().position(Option::is_none).unwrap_or(self.all.len());
        if index == self.all.len() {
            self.all.push(None);
        }
        let latest_gap = extents.add_region(range.clone(), index as u32, ListId::DECOMMITTED);
        self.all[index] = Some(Reservation { range, pages: Records::new_in(Direct), latest_gap });
        Ok(latest_gap)
    }

    /// Notes that an extent has just joined the decommitted list.
    pub fn note_gap(&mut self, extents: &Extents, id: ExtentId) {
        if let Some(reservation) = &mut self.all[extents[id].region as usize] {
            reservation.latest_gap = id;
        }
    }

    /// Gives back the reservations that have no memory left in them.
    pub fn remove_empty(&mut self, extents: &mut Extents, source: &mut Source) {
        for slot in &mut self.all {
            let is_empty = |Reservation { range, latest_gap, .. }: &mut Reservation| {
                extents[*latest_gap].list == ListId::DECOMMITTED && extents[*latest_gap].range() == *range
            };
            if let Some(reservation) = slot.take_if(is_empty) {
                extents.remove_region(reservation.latest_gap);
                reservation.unreserve(source, self.page_shift);
            }
        }
    }

    pub fn remove_all(&mut self, source: &mut Source) {
        self.all.drain(..).flatten().for_each(|reservation| reservation.unreserve(source, self.page_shift));
    }

    /// Panics unless the extents cover exactly the reservations. Returns their size.
    #[cfg(test)]
    pub fn validate(&self, extents: &Extents) -> usize {
        for (id, extent) in extents.ids().map(|id| (id, &extents[id])).filter(|(_, extent)| extent.len() > 0)
        {
            let Reservation { range, pages, latest_gap } = self.all[extent.region as usize].as_ref().unwrap();
            assert_eq!(
                (extent.before == 0, extent.after == 0),
                (extent.start == range.start, extent.end == range.end)
            );
            if extent.list == ListId::DECOMMITTED {
                assert!(!extent.is_whole_region() || id == *latest_gap);
            } else {
                assert!(extent.end - range.start <= pages.len() << self.page_shift);
            }
        }
        self.all.iter().flatten().map(|reservation| reservation.range.len()).sum()
    }
}

impl Reservation {
    fn unreserve(self, source: &mut Source, page_shift: u32) {
        source.unreserve(
            self.range.clone(),
            self.range.start..self.range.start + (self.pages.len() << page_shift),
        );
    }
}
