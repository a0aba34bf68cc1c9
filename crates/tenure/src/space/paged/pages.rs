//! The life of a page: committed, used, offered to the system, decommitted.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Batch, Call};
use super::density::{Backing, Density, HugePages};
use super::pieces::Pieces;
use super::reservations::{PageUse, Reservations};
use crate::backend::Geometry;
use crate::backend::residency::is_dense;
use crate::heuristics::Heuristic;
use crate::space::demand::Demand;
use crate::space::extents::{Extent, ExtentId, Extents, ListId};
use crate::space::ranges::{interior, inward, outward, overlap};
use crate::space::retention::{Epoch, LEAST_FRESH, LEAST_STALE_SHARE, LEAST_TO_WITHHOLD, Policy};
use crate::space::source::Source;
use tenure_os::pace::Pace;

/// The most bytes that one round of offers takes on, since it holds the pool's lock.
const MOST_TO_OFFER: usize = 1 << 30;
/// Offers pause this many times as long as they took. They are cheap for huge pages, and slow for base pages.
const OFFER_PAUSE: u32 = 50;
const OFFER_HEAD_START: Duration = Duration::from_millis(40);
/// The most offers that frees make between two of the thread's. A loop that makes more takes its pages straight back.
const MOST_EAGER_OFFERS: usize = 32;

pub(in crate::space) struct Pages {
    pub source: Source,
    pub geometry: Geometry,
    pub epoch: Epoch,
    pub(super) reservations: Reservations,
    pub(super) pieces: Pieces,
    pub(super) huge_pages: HugePages,
    backlog: Backlog,
    /// The bytes that have been freed since the last offer, and how much time offers may take.
    unoffered: usize,
    offers: Pace,
    eager_offers: usize,
    /// What the pool's thread said last.
    may_withhold: bool,
}

impl Pages {
    pub fn new(source: Source, geometry: Geometry, huge: bool) -> Self {
        let huge_pages = match source.residency() {
            _ if geometry.base_page == geometry.page => HugePages::Always,
            _ if !huge => HugePages::Never,
            None => HugePages::BySize,
            Some(_) if !Heuristic::Witnesses.is_on() => HugePages::BySize,
            Some(_) => HugePages::Earned(Density::default()),
        };
        let reservations = Reservations::new(geometry.page);
        let (epoch, pieces, backlog) = Default::default();
        Self {
            source,
            geometry,
            epoch,
            reservations,
            pieces,
            huge_pages,
            backlog,
            unoffered: 0,
            offers: Pace::with_head_start(OFFER_PAUSE, OFFER_HEAD_START),
            eager_offers: 0,
            may_withhold: false,
        }
    }

    /// Notes that a range of a reservation was in use until now.
    #[inline(always)]
    pub fn note_use(&mut self, region: u32, range: Range<usize>) {
        let now = PageUse { last_used: self.epoch, is_offered: false };
        self.unoffered = self.unoffered.saturating_add(range.len());
        // Most blocks touch one page or two, and then this has no loop to mispredict.
        match self.reservations.uses(region, range) {
            uses @ ([_] | [_, _]) => (uses[0], uses[uses.len() - 1]) = (now, now),
            uses => uses.fill(now),
        }
    }

    /// Learns from a block that needs review and has just joined the idle extent `id`, and readies its pages
    /// for the next block.
    #[cold]
    pub fn review(&mut self, extents: &mut Extents, id: ExtentId, block: Range<usize>) {
        let resident = |range| self.source.resident_bytes(range);
        if let HugePages::Earned(density) = &mut self.huge_pages {
            density.note_free(&block, resident);
        }
        let (whole, touched) = (inward(&block, self.geometry.page), resident(block.clone()));
        if is_dense(touched, block.len()) {
            if self.huge_pages.are_earned() && !whole.is_empty() {
                self.source.upgrade(whole.clone());
                if !self.withholds() {
                    self.source.offer(whole);
                }
            }
        } else if touched > 0 && block.len() >= LEAST_FRESH {
            self.decommit(extents, id, inward(&block, self.geometry.base_page));
        }
    }

    /// Takes recycled memory away from a new block that may touch little of it, since that would stay
    /// resident for as long as the block lives. Returns the part that this makes zero.
    pub fn vet(&mut self, block: &mut Extent, demand: &Demand) -> Option<Range<usize>> {
        let (Geometry { page, base_page, .. }, range) = (self.geometry, block.range());
        // Growth has consulted the density already, for a block that got fresh pages.
        let has_fresh_pages = std::mem::replace(&mut block.needs_review, true);
        let mut renewed = inward(&range, base_page);
        let huge = if demand.dense && self.huge_pages.are_earned() { interior(&range, page) } else { 0..0 };
        if !demand.zeroed {
            let HugePages::Earned(density) = &mut self.huge_pages else { return None };
            let (size, resident) = (range.len(), |range| self.source.resident_bytes(range));
            let is_trusted = has_fresh_pages
                || density.choose(size, size, self.source.committed, resident) == Backing::Huge;
            let first_whole = inward(&range, page).start;
            let witness = if first_whole + page <= range.end {
                first_whole..first_whole + page
            } else {
                renewed.clone()
            };
            if !density.is_refuted(size) {
                if is_trusted {
                    return None;
                }
                renewed = witness.clone();
            }
            if !is_trusted {
                density.set_witness(size, witness);
            }
        }
        let huge = if demand.zeroed || renewed.len() > page { huge } else { 0..0 };
        self.source.renew(renewed.clone(), huge).then_some(renewed)
    }

    /// After a free: offers the idle pages if more than `least` bytes of them are new. The program may be about to wait.
    #[inline]
    pub fn offer_eagerly(&mut self, extents: &Extents, least: usize) {
        if self.eager_offers < MOST_EAGER_OFFERS
            && self.unoffered.min(extents.whole_bytes(ListId::IDLE)) > least
        {
            self.eager_offers += 1;
            self.offer(extents);
        }
    }

    /// The periodic offer of the pool's thread.
    pub fn offer_idle(&mut self, extents: &Extents, may_withhold: bool) {
        (self.eager_offers, self.may_withhold) = (0, may_withhold);
        self.offer(extents);
    }

    fn withholds(&self) -> bool {
        self.may_withhold && self.source.committed >= LEAST_TO_WITHHOLD
    }

    /// Offers the system the idle pages, unless offers have had their share of the time.
    #[cold]
    fn offer(&mut self, extents: &Extents) {
        self.unoffered = 0;
        let Some(began) = self.offers.is_due().then(Instant::now) else { return };
        let (page, withholds, mut allowance) = (self.geometry.page, self.withholds(), MOST_TO_OFFER);
        for extent in extents.ascending(ListId::IDLE, page).map(|id| &extents[id]) {
            let whole = inward(&extent.range(), page);
            if whole.is_empty() {
                continue;
            }
            let mut start = whole.start;
            for run in
                self.reservations.uses(extent.region, whole).chunk_by_mut(|a, b| a.is_offered == b.is_offered)
            {
                let offered = if run[0].is_offered { 0 } else { allowance.min(run.len() * page) };
                if offered > 0 && self.huge_pages.are_earned() {
                    self.source.upgrade(start..start + offered);
                }
                if offered > 0 && !withholds {
                    self.source.offer(start..start + offered);
                    run[..offered / page].iter_mut().for_each(|page| page.is_offered = true);
                }
                (allowance, start) = (allowance - offered, start + run.len() * page);
            }
        }
        self.offers.charge(began.elapsed());
    }

    /// The first run of a free extent's pages, or parts of pages, that are due to decay.
    pub fn stale_part(&self, extents: &Extents, id: ExtentId) -> Range<usize> {
        let (Geometry { page, base_page, .. }, extent) = (self.geometry, &extents[id]);
        let least = if self.is_in_a_split_page(extents, id) {
            base_page
        } else {
            base_page.max(page / LEAST_STALE_SHARE)
        };
        let is_stale = |part: &Range<usize>| {
            part.len() >= least
                && self
                    .reservations
                    .last_used(extent.region, part.start)
                    .is_some_and(|it| self.epoch.is_long_after(it))
        };
        let pages = outward(&extent.range(), page).step_by(page);
        let parts = pages.map(|start| inward(&overlap(&extent.range(), &(start..start + page)), base_page));
        let stale = parts.skip_while(|part| !is_stale(part)).take_while(is_stale);
        stale.reduce(|first, last| first.start..last.end).map_or(0..0, |run| self.pieces.inward(run))
    }

    /// Whether the extent shares a page with a decommitted neighbour.
    pub fn is_in_a_split_page(&self, extents: &Extents, id: ExtentId) -> bool {
        let Extent { start, end, before, after, .. } = extents[id];
        [(before, start), (after, end)].into_iter().any(|(neighbour, border)| {
            extents[neighbour].list == ListId::DECOMMITTED && !border.is_multiple_of(self.geometry.page)
        })
    }

    /// Whether growth by so many bytes should be mapped in pieces.
    pub fn maps_pieces(&self, bytes: usize, policy: &Policy) -> bool {
        self.geometry.has_costly_mappings
            && policy.cache_limit == usize::MAX
            && self.pieces.have_room(self.source.committed + bytes, policy.limit)
    }

    /// With `in_pieces`, the range is whole pages, and gets a few large mappings.
    pub fn commit(&mut self, range: Range<usize>, in_pieces: bool, sparse: bool) -> io::Result<()> {
        let piece_size = in_pieces.then(|| Pieces::size_for(range.len(), self.geometry.page));
        if self.backlog.is_open {
            debug_assert!(!self.backlog.is_running);
            self.source.committed += range.len();
            self.backlog.calls.push(Call::Commit { range: range.clone(), piece_size });
        } else if let Some(size) = piece_size {
            self.source.commit_pieces(range.clone(), size)?;
        } else {
            self.source.commit(range.clone(), sparse)?;
        }
        piece_size.into_iter().for_each(|size| self.pieces.add(range.clone(), size, self.geometry.page));
        Ok(())
    }

    /// Returns the bytes that moved.
    pub fn move_pages(&mut self, from: Range<usize>, to: usize) -> usize {
        if !self.backlog.is_open {
            return self.source.move_pages(from, to);
        }
        self.backlog.calls.push(Call::Move { from: from.clone(), to });
        from.len()
    }

    /// Decommits a part of an idle extent, which keeps the id. False if that failed.
    pub fn decommit(&mut self, extents: &mut Extents, id: ExtentId, part: Range<usize>) -> bool {
        if !extents.make_room() {
            return false;
        }
        if self.backlog.is_open {
            self.source.committed -= part.len();
            self.backlog
                .calls
                .push(Call::Decommit { range: part.clone(), pieces: self.pieces.within(part.clone()) });
        } else if self.source.decommit(part.clone()).is_err() {
            return false;
        }
        self.note_decommit(extents, id, part);
        true
    }

    /// Notes that a part of an idle extent has lost its memory. Needs room for records.
    pub fn note_decommit(&mut self, extents: &mut Extents, id: ExtentId, part: Range<usize>) {
        self.pieces.remove(part.clone());
        extents.transfer(id, part, ListId::DECOMMITTED);
        self.reservations.note_gap(extents, id);
    }

    pub fn unreserve_empty(&mut self, extents: &mut Extents) {
        if self.backlog.is_settled() {
            self.reservations.remove_empty(extents, &mut self.source);
        }
    }

    /// Says whether calls wait in the [backlog](super::backlog), which is settled. Returns whether they did.
    /// They never do for parts of pages, which a back end is told of as they become whole.
    pub fn defer_calls(&mut self, defers: bool) -> bool {
        debug_assert!(self.backlog.is_settled());
        std::mem::replace(&mut self.backlog.is_open, defers && self.geometry.base_page == self.geometry.page)
    }

    pub fn defers_calls(&self) -> bool {
        self.backlog.is_open
    }

    pub fn is_mapping(&self) -> bool {
        self.backlog.is_running
    }

    /// The least range that has `block` and all that the backlog will map.
    pub fn with_unmapped(&self, block: Range<usize>) -> Range<usize> {
        let targets = self.backlog.calls.iter().filter_map(Call::target);
        targets.fold(block, |all, target| all.start.min(target.start)..all.end.max(target.end))
    }

    #[inline]
    pub fn take_batch(&mut self) -> Option<Batch> {
        self.backlog.take(&self.source)
    }

    /// False if some of its calls were not made. What they would have mapped must be free.
    pub fn finish_batch(&mut self, extents: &mut Extents, Batch { calls, source }: Batch) -> bool {
        self.source.merge(&source);
        calls.iter().rev().for_each(|call| self.undo(extents, call));
        self.backlog.is_running = false;
        self.unreserve_empty(extents);
        calls.is_empty()
    }

    #[cold]
    fn undo(&mut self, extents: &mut Extents, call: &Call) {
        if let Some(target) = call.target() {
            self.pieces.remove(target.clone());
            self.relist(extents, &target, ListId::DECOMMITTED);
        }
        match call {
            Call::Commit { range, .. } => self.source.committed -= range.len(),
            Call::Decommit { range, pieces } => {
                self.source.committed += range.len();
                self.relist(extents, range, ListId::IDLE);
                pieces
                    .iter()
                    .for_each(|piece| self.pieces.add(piece.clone(), piece.len(), self.geometry.page));
            }
            Call::Move { from, .. } => self.relist(extents, from, ListId::IDLE),
        }
    }

    /// Moves free addresses to a list, whichever extents they lie in by now.
    fn relist(&mut self, extents: &mut Extents, range: &Range<usize>, list: ListId) {
        for id in extents.ids() {
            let part = overlap(&extents[id].range(), range);
            if !part.is_empty() && extents[id].list != list {
                extents.transfer(id, part, list);
                if list == ListId::DECOMMITTED {
                    self.reservations.note_gap(extents, id);
                }
            }
        }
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

    /// Panics unless the decommitted extents are exactly the addresses without memory.
    #[cfg(test)]
    pub fn validate(&self, extents: &Extents) {
        assert_eq!(
            self.reservations.validate(extents),
            self.source.committed + extents.bytes(ListId::DECOMMITTED)
        );
        for gap in extents.ascending(ListId::DECOMMITTED, 0).map(|id| extents[id].range()) {
            assert_eq!(self.pieces.inward(inward(&gap, self.geometry.base_page)), gap);
            assert!(!self.pieces.overlap(&gap));
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.reservations.remove_all(&mut self.source);
    }
}
