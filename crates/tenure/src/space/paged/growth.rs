//! Putting memory behind a block's addresses, by moving idle pages there or by committing new ones.

use std::iter::successors;
use std::ops::Range;
use std::time::Instant;

use super::pages::Pages;
use super::{purge, site};
use crate::Shortage;
use crate::backend::Geometry;
use crate::space::demand::{Demand, Effort};
use crate::space::extents::{Extent, ExtentId, Extents, ListId};
use crate::space::ranges::{inward, outside, outward, overlap};
use crate::space::retention::{LEAST_HOLE, Pressure, Retention};

/// A block this large may be used only in part, like a key-value cache, and so may a zeroed one.
const SPARSE_BYTES: usize = 192 << 20;
const SPARSE_ZEROED_BYTES: usize = 32 << 20;

/// The growth of a space for one block.
pub(in crate::space) struct Growth<'a> {
    pub extents: &'a mut Extents,
    pub pages: &'a mut Pages,
    pub retention: &'a mut Retention,
    pub pressure: Pressure,
}

/// A free extent that holds a block's addresses, all committed.
pub(in crate::space) struct Room {
    pub id: ExtentId,
    pub start: usize,
    pub on_base_pages: bool,
}

/// The addresses that are being committed.
struct Target {
    /// The block's pages or, as a last resort, its base pages.
    range: Range<usize>,
    /// The list that the block grows from.
    list: ListId,
    sparse: bool,
    /// The bytes that should still come from idle pages.
    to_move: usize,
}

impl Growth<'_> {
    pub fn for_block(mut self, demand: Demand) -> Result<Room, Shortage> {
        let (geometry, list) = (self.pages.geometry, site::list_to_grow(self.extents, demand));
        let (first, start) = match site::cheapest(self.extents, self.pages, demand) {
            Some(site) => (site.first, site.start),
            None => {
                if self.pressure.effort == Effort::LastResort {
                    // Addresses may be what is short.
                    purge::idle_pages(self.extents, self.pages, usize::MAX);
                    purge::all_holes(self.extents, self.pages);
                }
                let id = self
                    .pages
                    .reserve(self.extents, demand.size + demand.align.saturating_sub(geometry.page))?;
                (id, self.extents[id].start.next_multiple_of(demand.align))
            }
        };
        let large = if demand.zeroed { SPARSE_ZEROED_BYTES } else { SPARSE_BYTES };
        let sparse = demand.size >= large
            && demand.size > self.pages.recurring_size
            && geometry.base_page < geometry.page;
        let id = self.fill(first, start..start + demand.size, list, sparse);
        self.pages.unreserve_empty(self.extents);
        Ok(Room { id: id?, start, on_base_pages: sparse })
    }

    /// Commits a range that starts with the extent `first`, if none of it is used.
    pub fn for_range(mut self, first: ExtentId, range: Range<usize>) -> Option<ExtentId> {
        site::run(self.extents, first, ListId::IDLE).find(|&id| self.extents[id].end >= range.end)?;
        self.fill(first, range, ListId::IDLE, false).ok()
    }

    /// Commits a block that starts in the extent `first`. Returns the free extent that holds it.
    /// After a failure whatever was committed is simply free.
    fn fill(
        &mut self,
        first: ExtentId,
        block: Range<usize>,
        list: ListId,
        sparse: bool,
    ) -> Result<ExtentId, Shortage> {
        let Geometry { page, base_page, .. } = self.pages.geometry;
        let range =
            outward(&block, if self.pressure.effort == Effort::LastResort { base_page } else { page });
        let committed =
            self.pages.source.committed + site::decommitted_bytes(self.extents, first, &range, list);
        let to_move = self.retention.to_recycle(committed, self.pressure).next_multiple_of(page);
        let (mut target, mut id) = (Target { range, list, sparse, to_move }, first);
        if self.extents[id].list == ListId::DECOMMITTED {
            id = self.fill_piece(id, &mut target)?;
        }
        while self.extents[id].end < block.end {
            id = self.fill_piece(self.extents[id].after, &mut target)?;
        }
        if self.extents.make_room() { Ok(id) } else { Err(Shortage::Records) }
    }

    /// Commits the start of the target's share of a decommitted extent: whole pages, or a part of one.
    /// Returns the free extent that this joins.
    fn fill_piece(&mut self, id: ExtentId, target: &mut Target) -> Result<ExtentId, Shortage> {
        let page = self.pages.geometry.page;
        let mut piece = overlap(&self.extents[id].range(), &target.range);
        let whole = inward(&piece, page);
        if !whole.is_empty() {
            piece.end = if piece.start < whole.start { whole.start } else { whole.end };
        }
        if !self.extents.make_room() {
            return Err(Shortage::Records);
        }
        // Held as used meanwhile, so that pages that are decommitted next to it do not merge into it.
        self.extents.split(id, piece.clone());
        let moved_end =
            if piece == whole { self.move_idle_pages(piece.clone(), target) } else { piece.start };
        let outcome = self.commit(moved_end..piece.end, target);
        let filled = piece.start..if outcome.is_ok() { piece.end } else { moved_end };
        self.extents.coalesce(id, ListId::DECOMMITTED);
        if !filled.is_empty() {
            self.pages.note_commit(self.extents, id, filled, target.list);
            if piece != whole {
                self.rejoin_pages(id, outward(&piece, page));
            }
        }
        outcome.map(|()| id)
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
            let moved = self.pages.source.move_pages(pages.clone(), piece.start);
            self.retention.note_churn(pages.len());
            target.to_move -= pages.len();
            if moved > 0 {
                self.extents.transfer(donor, pages.start..pages.start + moved, ListId::DECOMMITTED);
                piece.start += moved;
            } else if !self.pages.decommit(self.extents, donor, pages) {
                break;
            }
        }
        piece.start
    }

    /// Up to `wanted` bytes of idle pages outside `keep`, from the smallest extent that has them all,
    /// or else from the one with the most.
    fn donor(&self, wanted: usize, keep: &Range<usize>) -> Option<(ExtentId, Range<usize>)> {
        let page = self.pages.geometry.page;
        let idle = |least| {
            self.extents
                .ascending(ListId::IDLE, least)
                .map(|id| (id, outside(&self.extents[id].range(), keep, page)))
        };
        let enough = idle(wanted).find(|(_, pages)| pages.len() >= wanted);
        let (id, pages) = enough.or_else(|| idle(page).max_by_key(|(_, pages)| pages.len()))?;
        (!pages.is_empty()).then(|| (id, pages.end - wanted.min(pages.len())..pages.end))
    }

    fn commit(&mut self, range: Range<usize>, target: &Target) -> Result<(), Shortage> {
        if range.is_empty() {
            return Ok(());
        }
        self.make_way(range.len(), &target.range);
        let limit = self.retention.policy.limit;
        if range.len() > limit - self.pages.source.committed {
            return Err(Shortage::Limit(limit));
        }
        self.pages.source.commit(range.clone(), target.sparse).map_err(Shortage::Backend)?;
        if self.pages.geometry.commits_zeros {
            self.extents.note_zeros(range);
        }
        Ok(())
    }

    /// Makes up for new memory with holes outside `keep`. The idle pages have moved by now, so what is
    /// still free lies in pages that are partly used.
    fn make_way(&mut self, bytes: usize, keep: &Range<usize>) {
        let least = if self.pressure.effort == Effort::LastResort { 0 } else { LEAST_HOLE };
        let excess = self.retention.holes_to_release(self.pages.source.committed + bytes, self.pressure);
        purge::holes(self.extents, self.pages, keep, excess, least);
        let before = self.pages.source.committed;
        let excess = self.retention.frugal_holes(before + bytes, self.pressure, Instant::now());
        purge::holes(self.extents, self.pages, keep, excess, least);
        self.retention.note_frugality(before - self.pages.source.committed);
    }
}
