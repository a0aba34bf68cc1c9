//! Giving memory back: on request, over the cache's limit, and when it has stayed idle.

use std::ops::Range;

use super::spans::{BACKED, Id, NONE, VACANT};
use super::{Store, inward, outside, outward, overlap};
use crate::backend::Geometry;

/// Releasing a part of a huge page splits it, which costs speed. `trim` does it for this much,
/// and decay for a quarter of a page.
const WORTH_A_TRIM: usize = 64 << 10;
/// Memory decays after this many whole ticks without use.
pub(crate) const IDLE_TICKS: u8 = 2;

impl Store {
    /// Gives back all that is worth it.
    pub fn trim(&mut self) {
        if self.lost {
            return;
        }
        self.trim_pages();
        if let Some(geometry) = self.geometry {
            self.release_where(geometry.base_page, usize::MAX, |(store, id), span| {
                let is_worth_it = span.len() >= WORTH_A_TRIM || store.is_in_a_split_page(id, geometry);
                if is_worth_it { inward(&span, geometry.base_page) } else { 0..0 }
            });
        }
        self.remove_vacant_regions();
    }

    /// Gives back whole pages and regions, and forgets what the past had taught.
    pub(super) fn trim_pages(&mut self) {
        self.release_idle(usize::MAX);
        self.slack.reset(self.used);
        self.recurring_size = 0;
    }

    /// One tick: gives back what no block has used for [`IDLE_TICKS`].
    pub fn decay(&mut self) {
        self.slack.tick(self.used);
        self.epoch = self.epoch.wrapping_add(1);
        self.idle_stale_spans();
        match self.geometry {
            None => self.release_regions(usize::MAX, |store, id| store.is_stale(id, store.spans[id].start)),
            Some(geometry) => {
                self.release_where(geometry.base_page, usize::MAX, |(store, id), _| {
                    store.stale_part(id, geometry)
                });
                self.remove_vacant_regions();
            }
        }
    }

    /// The first run of a free span's pages, or parts of pages, that are stale and worth releasing.
    pub(super) fn stale_part(&self, id: Id, geometry: Geometry) -> Range<usize> {
        let Geometry { page, base_page, .. } = geometry;
        let span = self.spans[id].range();
        let least = if self.is_in_a_split_page(id, geometry) { base_page } else { base_page.max(page / 4) };
        let parts = outward(&span, page).step_by(page).map(|start| overlap(&span, &(start..start + page)));
        let is_stale = |part: &Range<usize>| part.len() >= least && self.is_stale(id, part.start);
        let stale = parts
            .map(|part| inward(&part, base_page))
            .skip_while(|part| !is_stale(part))
            .take_while(is_stale);
        stale.reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    fn is_in_a_split_page(&self, id: Id, geometry: Geometry) -> bool {
        let span = &self.spans[id];
        let splits = |(neighbour, border): (Id, usize)| {
            self.spans[neighbour].lane == VACANT && !border.is_multiple_of(geometry.page)
        };
        [(span.before, span.start), (span.after, span.end)].into_iter().any(splits)
    }

    pub(super) fn is_stale(&self, id: Id, address: usize) -> bool {
        let region = self.regions[self.spans[id].region as usize].as_ref();
        region.is_some_and(|region| self.epoch.wrapping_sub(region.last_used(address)) > IDLE_TICKS)
    }

    #[cold]
    pub fn enforce_cache_limit(&mut self) {
        self.release_idle((self.source.reserved - self.used).saturating_sub(self.cache_limit));
    }

    /// Gives back whole idle pages or regions until `bytes` are gone. Returns how many are.
    pub(super) fn release_idle(&mut self, bytes: usize) -> usize {
        let before = self.source.reserved;
        match self.geometry {
            None => self.release_regions(bytes, |_, _| true),
            Some(geometry) => {
                let goal = before.saturating_sub(bytes);
                self.release_where(geometry.page, bytes, |(store, _), span| {
                    let pages = inward(&span, geometry.page);
                    let wanted = (store.source.reserved - goal).next_multiple_of(geometry.page);
                    pages.start.max(pages.end.saturating_sub(wanted))..pages.end
                });
                self.remove_vacant_regions();
            }
        }
        before - self.source.reserved
    }

    /// Gives back free base pages outside `keep`, from holes of `least_hole`, until `bytes` are gone.
    pub(super) fn release_around(&mut self, keep: &Range<usize>, bytes: usize, least_hole: usize) {
        let Some(geometry) = self.geometry.filter(|_| bytes > 0) else { return };
        let goal = self.source.reserved.saturating_sub(bytes);
        // The largest holes go first, so that few pages are split.
        let holes = [2, 4, 32, usize::MAX].map(|share| geometry.page / share);
        for least in
            holes.into_iter().filter(|&hole| hole >= least_hole).map(|hole| hole.max(geometry.base_page))
        {
            self.release_where(least, self.source.reserved.saturating_sub(goal), |_, span| {
                outside(&span, keep, geometry.base_page)
            });
        }
    }

    /// The pages of a sparse block are base pages, resident or not. Freed, they are given back, so
    /// that a block that recurs gets huge ones.
    #[cold]
    pub(super) fn release_sparse(&mut self, id: Id, block: Range<usize>) {
        self.recurring_size = self.recurring_size.max(2 * block.len());
        let Some(geometry) = self.geometry else { return };
        let pages = inward(&overlap(&outward(&block, geometry.page), &self.spans[id].range()), geometry.page);
        if !pages.is_empty() {
            self.decommit(id, pages);
        }
    }

    /// Decommits the part that `choose` picks from each free span, if that has `least` bytes, until
    /// `bytes` are gone.
    fn release_where(
        &mut self,
        least: usize,
        bytes: usize,
        choose: impl Fn((&Self, Id), Range<usize>) -> Range<usize>,
    ) {
        let goal = self.source.reserved.saturating_sub(bytes);
        let mut next = self.spans.first(BACKED, least);
        while next != NONE {
            // What is left of a span is no larger, so it is filed behind this walk.
            let mut id = next;
            next = self.spans.following(id);
            while self.source.reserved > goal && self.spans[id].lane == BACKED {
                let (span, part) = (self.spans[id], choose((self, id), self.spans[id].range()));
                let Some(vacant) = (part.len() >= least).then(|| self.decommit(id, part.clone())).flatten()
                else {
                    break;
                };
                id = if part.end < span.end { self.spans[vacant].after } else { NONE };
            }
            if self.source.reserved <= goal {
                return;
            }
        }
    }

    /// Decommits a part of a free span, and returns the vacant span that it joins.
    pub(super) fn decommit(&mut self, id: Id, part: Range<usize>) -> Option<Id> {
        (self.spans.make_room() && self.source.decommit(part.clone()).is_ok()).then(|| self.vacate(id, part))
    }

    /// Notes that a part of a free span has lost its memory. Needs room for records.
    pub(super) fn vacate(&mut self, id: Id, part: Range<usize>) -> Id {
        self.take_zeros(&part);
        self.spans.carve(id, part);
        self.spans.settle(id, VACANT);
        id
    }

    fn release_regions(&mut self, bytes: usize, wanted: impl Fn(&Self, Id) -> bool) {
        let goal = self.source.reserved.saturating_sub(bytes);
        for lane in self.spans.backed_lanes().rev() {
            self.remove_regions_in(lane, 0, |store, id| store.source.reserved > goal && wanted(store, id));
        }
    }

    pub(super) fn remove_vacant_regions(&mut self) {
        let least = self.geometry.map_or(0, |geometry| geometry.page);
        self.remove_regions_in(VACANT, least, |_, _| true);
    }

    fn remove_regions_in(&mut self, lane: u8, least: usize, wanted: impl Fn(&Self, Id) -> bool) {
        let mut id = self.spans.first(lane, least);
        while id != NONE {
            let next = self.spans.following(id);
            if self.spans[id].is_whole_region() && wanted(self, id) {
                self.remove_region(id);
            }
            id = next;
        }
    }
}
