//! Putting memory behind a block's addresses, by moving idle pages there or by committing new ones.

use std::io;
use std::iter::successors;
use std::ops::Range;
use std::time::Instant;

use super::density::{Backing, HugePages};
use super::pages::Pages;
use super::{purge, site};
use crate::Shortage;
use crate::backend::Geometry;
use crate::heuristics::Heuristic;
use crate::space::demand::{Demand, Effort, Room};
use crate::space::extents::{Extent, ExtentId, Extents, ListId};
use crate::space::ranges::{interior, inward, outside, outward, overlap};
use crate::space::retention::{Pressure, Retention, Unit};

/// How many idle extents are looked at for pages to move.
const DONORS: usize = 16;
/// How often one block tries other addresses because some other mapping has those that it chose.
const MOST_COLLISIONS: usize = 1 << 16;
/// A witness is at least this share of a page, or it would say little.
const LEAST_WITNESS_SHARE: usize = 8;

/// The growth of a space for one block.
pub(in crate::space) struct Growth<'a> {
    pub extents: &'a mut Extents,
    pub pages: &'a mut Pages,
    pub retention: &'a mut Retention,
    pub pressure: Pressure,
}

/// A block whose addresses are being committed.
struct Target {
    block: Range<usize>,
    dense: bool,
    /// The block's pages or, as a last resort, its base pages.
    range: Range<usize>,
    /// The list that the block grows from.
    list: ListId,
    /// The bytes that still lack memory, and how many of those should come from idle pages.
    missing: usize,
    to_move: usize,
    /// Where fresh pages are huge. It is decided when the first are needed.
    huge: Option<Range<usize>>,
    has_witness: bool,
}

impl Growth<'_> {
    pub fn for_block(mut self, demand: Demand) -> Result<Room, Shortage> {
        let mut collisions = 0;
        let room = loop {
            let (first, start) = self.find_site(demand)?;
            let list = site::list_to_grow(self.extents, demand);
            match self.fill(first, start..start + demand.size, list, demand.dense) {
                Err(shortage) if is_taken(&shortage) && collisions < MOST_COLLISIONS => collisions += 1,
                room => break room,
            }
        };
        if room.is_err() && self.pressure.effort == Effort::LastResort {
            // What it did get would hold a reservation that was made for it alone.
            purge::all_pages(self.extents, self.pages);
        }
        self.pages.unreserve_empty(self.extents);
        room
    }

    /// Commits a range that starts with the extent `first`, if none of it is used.
    pub fn for_range(mut self, first: ExtentId, range: Range<usize>) -> Option<Room> {
        site::run(self.extents, first, ListId::IDLE).find(|&id| self.extents[id].end >= range.end)?;
        self.fill(first, range, ListId::IDLE, false).ok()
    }

    /// The extent that the block will start in, and its address.
    fn find_site(&mut self, demand: Demand) -> Result<(ExtentId, usize), Shortage> {
        if let Some(site) = site::cheapest(self.extents, self.pages, demand) {
            return Ok((site.first, site.start));
        }
        if self.pressure.effort == Effort::LastResort {
            // Addresses may be what is short.
            purge::all_pages(self.extents, self.pages);
            purge::all_holes(self.extents, self.pages);
        }
        let Pages { reservations, source, geometry, .. } = self.pages;
        let least = demand.size + demand.align.saturating_sub(geometry.page);
        let id = reservations.add(self.extents, source, least, geometry.reservation)?;
        Ok((id, self.extents[id].start.next_multiple_of(demand.align)))
    }

    /// Commits a block that starts in the extent `first`. After a failure whatever was committed is
    /// simply free.
    fn fill(
        &mut self,
        first: ExtentId,
        block: Range<usize>,
        list: ListId,
        dense: bool,
    ) -> Result<Room, Shortage> {
        let Geometry { page, base_page, .. } = self.pages.geometry;
        let range =
            outward(&block, if self.pressure.effort == Effort::LastResort { base_page } else { page });
        let missing = site::decommitted_bytes(self.extents, first, &range, list);
        let to_move = self
            .retention
            .to_recycle(self.pages.source.committed + missing, self.pressure)
            .next_multiple_of(page);
        let mut target =
            Target { block, dense, range, list, missing, to_move, huge: None, has_witness: false };
        let mut id = first;
        if self.extents[id].list == ListId::DECOMMITTED {
            self.fill_piece(id, &mut target)?;
        }
        while self.extents[id].end < target.block.end {
            id = self.extents[id].after;
            self.fill_piece(id, &mut target)?;
        }
        if !self.extents.make_room() {
            return Err(Shortage::Records);
        }
        Ok(Room { id, start: target.block.start, is_fresh: target.huge.is_some() })
    }

    /// Commits the start of the target's share of a decommitted extent: whole pages, or a part of one.
    /// The free extent that this joins has the same id.
    fn fill_piece(&mut self, id: ExtentId, target: &mut Target) -> Result<(), Shortage> {
        let (page, region) = (self.pages.geometry.page, self.extents[id].region);
        if self.pages.geometry.has_costly_mappings && target.to_move == 0 {
            self.round_up(id, target);
        }
        let mut piece = overlap(&self.extents[id].range(), &target.range);
        let whole = inward(&piece, page);
        if !whole.is_empty() {
            piece.end = if piece.start < whole.start { whole.start } else { whole.end };
        }
        if !self.extents.make_room()
            || self.pages.reservations.make_room(region, piece.end, self.pages.epoch).is_none()
        {
            return Err(Shortage::Records);
        }
        // Held as used meanwhile, so that pages that are decommitted next to it do not merge into it.
        self.extents.split(id, piece.clone());
        let mut filled = piece.start..piece.start;
        if piece == whole {
            filled.end = self.move_idle_pages(piece.clone(), target);
        }
        let outcome = self.commit(&mut filled, piece.end, target);
        if filled.is_empty() && outcome.as_ref().is_err_and(is_taken) {
            // It stays used for good, so that no later block tries these addresses.
            return outcome;
        }
        self.extents.coalesce(id, ListId::DECOMMITTED);
        self.pages.reservations.note_gap(self.extents, id);
        if !filled.is_empty() {
            self.extents.transfer(id, filled.clone(), target.list);
            self.pages.note_use(region, filled);
            if piece != whole {
                self.rejoin_pages(id, outward(&piece, page));
            }
        }
        outcome
    }

    /// Makes the target reach further into a decommitted extent, if its mapping there would be too small.
    fn round_up(&self, id: ExtentId, target: &mut Target) {
        let Pages { pieces, source, geometry, .. } = &*self.pages;
        let (gap, least) = (self.extents[id].range(), pieces.least_growth(source.committed, geometry.page));
        let end = gap.end.min(gap.start.max(target.range.start) + least);
        if end > target.range.end && self.pages.maps_pieces(least, &self.retention.policy) {
            (target.range.end, target.huge) = (end, None);
        }
    }

    /// Tells the back end about those of `pages`, around the extent `id`, that are whole again.
    fn rejoin_pages(&self, id: ExtentId, pages: Range<usize>) {
        let (extents, size) = (&*self.extents, self.pages.geometry.page);
        let walk = |step: fn(&Extent) -> ExtentId| {
            successors(Some(&extents[id]), move |&extent| Some(&extents[step(extent)]))
        };
        for page in pages.step_by(size).map(|start| start..start + size) {
            let before = walk(|extent| extent.before).take_while(|extent| extent.end > page.start);
            let after =
                walk(|extent| extent.after).take_while(|extent| extent.start < page.end && extent.end > 0);
            if before.chain(after).all(|extent| extent.list != ListId::DECOMMITTED) {
                self.pages.source.rejoin(page.start);
            }
        }
    }

    /// Fills `piece` from its start with idle pages from outside the target. Returns how far it got.
    fn move_idle_pages(&mut self, mut piece: Range<usize>, target: &mut Target) -> usize {
        while !piece.is_empty() && target.to_move > 0 && self.extents.make_room() {
            let Some((donor, pages)) = self.donor(piece.len().min(target.to_move), &target.range) else {
                break;
            };
            // A mapping of several pages is released instead, which costs no more.
            let can_move = Heuristic::Moves.is_on() && !self.pages.pieces.overlap(&pages);
            let moved = if can_move { self.pages.move_pages(pages.clone(), piece.start) } else { 0 };
            target.to_move = target.to_move.saturating_sub(pages.len());
            if moved > 0 {
                self.pages.note_decommit(self.extents, donor, pages.start..pages.start + moved);
                piece.start += moved;
                target.missing = target.missing.saturating_sub(moved);
            } else if !self.pages.decommit(self.extents, donor, pages) {
                break;
            }
        }
        piece.start
    }

    /// Up to `wanted` bytes of idle pages outside `keep`, from the smallest extent that has them all,
    /// or else from the one with the most.
    fn donor(&self, wanted: usize, keep: &Range<usize>) -> Option<(ExtentId, Range<usize>)> {
        let Pages { pieces, geometry, .. } = &*self.pages;
        let idle =
            |id: ExtentId| (id, pieces.inward(outside(&self.extents[id].range(), keep, geometry.page)));
        let smallest = self
            .extents
            .ascending(ListId::IDLE, wanted)
            .take(DONORS)
            .map(idle)
            .find(|it| it.1.len() >= wanted);
        let largest =
            || self.extents.descending(ListId::IDLE, None).take(DONORS).map(idle).max_by_key(|it| it.1.len());
        let (id, pages) = smallest.or_else(largest)?;
        (!pages.is_empty()).then(|| (id, pieces.tail(pages, wanted)))
    }

    /// Extends `filled` to `end` with new memory.
    fn commit(&mut self, filled: &mut Range<usize>, end: usize, target: &mut Target) -> Result<(), Shortage> {
        let range = filled.end..end;
        if range.is_empty() {
            return Ok(());
        }
        self.make_way(range.len(), &target.range);
        let limit = self.retention.policy.limit;
        if range.len() > limit - self.pages.source.committed {
            return Err(Shortage::Limit(limit));
        }
        let is_whole = inward(&range, self.pages.geometry.page) == range;
        let huge = if is_whole { self.huge_part(&range, target) } else { end..end };
        for (part, is_huge) in
            [(range.start..huge.start, false), (huge.clone(), true), (huge.end..end, false)]
        {
            if part.is_empty() {
                continue;
            }
            self.map(part.clone(), is_huge).map_err(Shortage::Backend)?;
            filled.end = part.end;
            self.retention.note_commit(if is_whole { Unit::Pages } else { Unit::Holes }, part.len());
            if is_whole && !is_huge {
                self.note_base_pages(&part, target);
            }
            if self.pages.geometry.commits_zeros {
                self.extents.note_zeros(part);
            }
        }
        Ok(())
    }

    fn map(&mut self, range: Range<usize>, is_huge: bool) -> io::Result<()> {
        let wanted = self.pages.source.committed + range.len();
        let in_pieces = self.pages.maps_pieces(range.len(), &self.retention.policy);
        let outcome = self.pages.commit(range, in_pieces, !is_huge);
        match &outcome {
            Ok(()) => self.pages.pieces.note_growth(wanted),
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                self.pages.pieces.note_shortage(wanted)
            }
            Err(_) => {}
        }
        outcome
    }

    /// Which of some fresh pages are to be huge. If none, an empty range at their end.
    fn huge_part(&mut self, fresh: &Range<usize>, target: &mut Target) -> Range<usize> {
        let Pages { huge_pages, source, geometry: Geometry { page, .. }, .. } = self.pages;
        let huge = target.huge.get_or_insert_with(|| {
            let resident = |range| source.resident_bytes(range);
            match huge_pages.choose(target.block.len(), target.missing, source.committed, resident) {
                Backing::Huge => target.range.clone(),
                // Its first page is left out, so that touching only its start costs little.
                _ if target.dense && huge_pages.are_earned() => interior(&target.block, *page),
                Backing::HugeAfterWitness => fresh.start + *page..target.range.end,
                Backing::Base => 0..0,
            }
        });
        let mut huge = overlap(fresh, huge);
        // As a huge page, the unused end of the block's last one would raise the peak.
        if huge_pages.are_earned()
            && self.retention.is_wasteful(source.committed + fresh.len(), self.pressure)
        {
            huge.end = huge.end.min(inward(&target.block, *page).end);
        }
        Some(huge).filter(|huge| !huge.is_empty()).unwrap_or(fresh.end..fresh.end)
    }

    /// Makes the first of these fresh pages the witness, if it will show enough.
    fn note_base_pages(&mut self, fresh: &Range<usize>, target: &mut Target) {
        let page = self.pages.geometry.page;
        let first = fresh.start..fresh.start + page;
        // The rest of a small block's page will hold others like it.
        let witness = if target.block.len() <= page / 2 { first } else { overlap(&first, &target.block) };
        if let HugePages::Earned(density) = &mut self.pages.huge_pages
            && !target.has_witness
            && witness.len() >= page / LEAST_WITNESS_SHARE
        {
            density.set_witness(target.block.len(), witness);
            target.has_witness = true;
        }
    }

    /// Makes up for new memory with holes outside `keep`. The idle pages have moved by now, so what is
    /// still free lies in pages that are partly used.
    fn make_way(&mut self, bytes: usize, keep: &Range<usize>) {
        let excess = self.retention.holes_to_release(self.pages.source.committed + bytes, self.pressure);
        let released = purge::around(self.extents, self.pages, keep, excess, self.pressure.effort);
        self.retention.note_ceiling_release(released);
        let excess =
            self.retention.frugal_holes(self.pages.source.committed + bytes, self.pressure, Instant::now());
        let released = purge::around(self.extents, self.pages, keep, excess, self.pressure.effort);
        self.retention.note_frugality(released);
    }
}

/// Whether a commit failed because another mapping of the process has the addresses.
fn is_taken(shortage: &Shortage) -> bool {
    matches!(shortage, Shortage::Backend(error) if error.kind() == io::ErrorKind::AlreadyExists)
}
