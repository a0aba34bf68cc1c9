//! Reserved addresses and the pages behind them. Each change here keeps the extents in step.

use std::alloc::System;
use std::ops::Range;

use crate::Shortage;
use crate::backend::Geometry;
use crate::space::extents::{Extent, ExtentId, Extents, ListId, NONE};
use crate::space::ranges::{inward, outward, overlap};
use crate::space::retention::Epoch;
use crate::space::source::Source;
use crate::sys::{Records, records};

struct Reservation {
    range: Range<usize>,
    /// When each page was last in use.
    last_used: Records<Epoch>,
    /// The end of the part that has ever been committed.
    high_water: usize,
}

pub(in crate::space) struct Pages {
    pub source: Source,
    pub geometry: Geometry,
    pub epoch: Epoch,
    /// Blocks up to this size have recurred, so their pages start huge.
    pub recurring_size: usize,
    reservations: Records<Option<Reservation>>,
}

impl Pages {
    pub fn new(source: Source, geometry: Geometry) -> Self {
        let reservations = Records::new_in(System);
        Self { source, geometry, epoch: Epoch::default(), recurring_size: 0, reservations }
    }

    /// Notes that a range of a reservation was in use until now.
    #[inline(always)]
    pub fn note_use(&mut self, region: u32, range: Range<usize>) {
        let Some(reservation) = &mut self.reservations[region as usize] else { return };
        let page =
            |address: usize| (address - reservation.range.start) >> self.geometry.page.trailing_zeros();
        let (first, last) = (page(range.start), page(range.end - 1));
        reservation.last_used[first] = self.epoch;
        reservation.last_used[last] = self.epoch;
        if last - first > 1 {
            reservation.last_used[first..last].fill(self.epoch);
        }
    }

    /// The first run of a free extent's pages, or parts of pages, that are due to decay.
    pub fn stale_part(&self, extents: &Extents, id: ExtentId) -> Range<usize> {
        let (Geometry { page, base_page, .. }, extent) = (self.geometry, &extents[id]);
        let Some(reservation) = &self.reservations[extent.region as usize] else { return 0..0 };
        // A whole huge page is not split for less than a quarter of it.
        let least = if self.is_in_a_split_page(extents, id) { base_page } else { base_page.max(page / 4) };
        let is_stale = |part: &Range<usize>| {
            let last_used = || reservation.last_used[(part.start - reservation.range.start) / page];
            part.len() >= least && self.epoch.is_long_after(last_used())
        };
        let pages = outward(&extent.range(), page).step_by(page);
        let parts = pages.map(|start| inward(&overlap(&extent.range(), &(start..start + page)), base_page));
        let stale = parts.skip_while(|part| !is_stale(part)).take_while(is_stale);
        stale.reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    /// Whether the extent shares a page with a decommitted neighbour.
    pub fn is_in_a_split_page(&self, extents: &Extents, id: ExtentId) -> bool {
        let Extent { start, end, before, after, .. } = extents[id];
        [(before, start), (after, end)].into_iter().any(|(neighbour, border)| {
            extents[neighbour].list == ListId::DECOMMITTED && !border.is_multiple_of(self.geometry.page)
        })
    }

    /// Whether using a reservation up to `end` would spread the pool far beyond its size. Each address
    /// that was ever used costs page tables, mappings and a part of the page map.
    pub fn sprawls(&self, region: u32, end: usize) -> bool {
        self.reservations[region as usize].as_ref().is_some_and(|reservation| {
            end > reservation.high_water && end - reservation.range.start > 2 * self.source.committed
        })
    }

    /// Reserves at least so many addresses, as one decommitted extent.
    pub fn reserve(&mut self, extents: &mut Extents, least: usize) -> Result<ExtentId, Shortage> {
        let usual = self.geometry.reservation.min(Source::MAX_BYTES);
        match self.reserve_exactly(extents, least.max(usual)) {
            Err(_) if least < usual => self.reserve_exactly(extents, least),
            reserved => reserved,
        }
    }

    /// The records come first, so that a failure has nothing to undo.
    fn reserve_exactly(&mut self, extents: &mut Extents, bytes: usize) -> Result<ExtentId, Shortage> {
        let bytes = bytes.next_multiple_of(self.geometry.page);
        let last_used = records(bytes / self.geometry.page, self.epoch).ok_or(Shortage::Records)?;
        if self.reservations.try_reserve(1).is_err() || !extents.make_room() {
            return Err(Shortage::Records);
        }
        let range = self.source.reserve(bytes)?;
        let index = self.reservations.iter().position(Option::is_none).unwrap_or_else(|| {
            self.reservations.push(None);
            self.reservations.len() - 1
        });
        self.reservations[index] =
            Some(Reservation { range: range.clone(), last_used, high_water: range.start });
        Ok(extents.add_region(range, index as u32, ListId::DECOMMITTED))
    }

    /// Gives back the reservations that have no memory left in them.
    pub fn unreserve_empty(&mut self, extents: &mut Extents) {
        let mut id = extents.ascending(ListId::DECOMMITTED, self.geometry.page).next().unwrap_or(NONE);
        while id != NONE {
            let next = extents.larger(id);
            if extents[id].is_whole_region() {
                self.unreserve(extents[id].region as usize);
                extents.remove_region(id);
            }
            id = next;
        }
    }

    fn unreserve(&mut self, index: usize) {
        if let Some(Reservation { range, high_water, .. }) = self.reservations[index].take() {
            self.source.unreserve(range.clone(), range.start..high_water);
        }
    }

    /// Notes that the start of a decommitted extent has gained memory. Needs room for records.
    pub fn note_commit(&mut self, extents: &mut Extents, id: ExtentId, part: Range<usize>, list: ListId) {
        let region = extents[id].region;
        extents.transfer(id, part.clone(), list);
        if let Some(reservation) = &mut self.reservations[region as usize] {
            reservation.high_water = reservation.high_water.max(part.end);
        }
        self.note_use(region, part);
    }

    /// Decommits a part of an idle extent, which keeps the id. False if that failed.
    pub fn decommit(&mut self, extents: &mut Extents, id: ExtentId, part: Range<usize>) -> bool {
        let is_done = extents.make_room() && self.source.decommit(part.clone()).is_ok();
        if is_done {
            extents.transfer(id, part, ListId::DECOMMITTED);
        }
        is_done
    }

    /// Says whether a child process inherits the idle pages. If it did, they would be copy-on-write
    /// in the parent, and fault one by one when reused.
    pub fn set_idle_inherited(&self, extents: &Extents, inherited: bool) {
        for id in extents.ascending(ListId::IDLE, self.geometry.page) {
            let pages = inward(&extents[id].range(), self.geometry.page);
            if !pages.is_empty() {
                self.source.set_inherited(pages, inherited);
            }
        }
    }

    /// Panics unless the extents cover exactly the reservations.
    #[cfg(test)]
    pub fn validate(&self, extents: &Extents) {
        let reserved: usize = self.reservations.iter().flatten().map(|it| it.range.len()).sum();
        assert_eq!(reserved, self.source.committed + extents.bytes(ListId::DECOMMITTED));
        for extent in extents.ids().map(|id| &extents[id]).filter(|extent| extent.len() > 0) {
            let reservation = self.reservations[extent.region as usize].as_ref().unwrap();
            assert_eq!(extent.before == NONE, extent.start == reservation.range.start);
            assert_eq!(extent.after == NONE, extent.end == reservation.range.end);
            if extent.list == ListId::DECOMMITTED {
                assert_eq!(inward(&extent.range(), self.geometry.base_page), extent.range());
            } else {
                assert!(extent.end <= reservation.high_water);
            }
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        (0..self.reservations.len()).for_each(|index| self.unreserve(index));
    }
}
