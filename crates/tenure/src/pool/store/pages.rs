//! Growth on a paged back end: find addresses for a block, and put memory behind the vacant ones,
//! by moving idle pages there or by committing new ones.

use std::ops::Range;

use super::spans::{BACKED, Id, Lane, Span, VACANT};
use super::{Effort, Placed, Shape, Store, inward, outside, outward, overlap};
use crate::Shortage;
use crate::backend::Geometry;

/// A block this large may be used only in part, like a key-value cache, and so may a zeroed one.
const SPARSE_BYTES: usize = 192 << 20;
const SPARSE_ZEROED_BYTES: usize = 32 << 20;

/// A block's addresses, being backed.
struct Target {
    block: Range<usize>,
    geometry: Geometry,
    effort: Effort,
    sparse: bool,
    /// The free memory that it may lie in.
    lane: Lane,
}

impl Target {
    /// The addresses to back: whole pages, unless memory is short.
    fn range(&self) -> Range<usize> {
        let Geometry { page, base_page, .. } = self.geometry;
        outward(&self.block, if self.effort == Effort::Squeeze { base_page } else { page })
    }
}

impl Store {
    pub(super) fn allocate_on_pages(
        &mut self,
        shape: Shape,
        geometry: Geometry,
        effort: Effort,
    ) -> Result<Placed, Shortage> {
        let lane = self.lane_to_grow();
        let (first, start) = match self.cheapest_site(shape, geometry.page, lane) {
            Some(site) => site,
            None => {
                if effort == Effort::Squeeze {
                    // Addresses may be what is short.
                    self.trim();
                }
                let id = self.reserve_for(shape, geometry)?;
                (id, self.spans[id].start.next_multiple_of(shape.align))
            }
        };
        let large = if shape.zeroed { SPARSE_ZEROED_BYTES } else { SPARSE_BYTES };
        let sparse =
            shape.size >= large && shape.size > self.recurring_size && geometry.base_page < geometry.page;
        let target = Target { block: start..start + shape.size, geometry, effort, sparse, lane };
        let placed = self.back(first, &target).map(|id| self.take(id, target.block));
        if let Ok(placed) = &placed {
            self.spans[placed.id].sparse = sparse;
        }
        self.remove_vacant_regions();
        placed
    }

    /// Backs a range that starts in the span `first`, if none of it is used.
    pub(super) fn back_if_free(&mut self, first: Id, block: Range<usize>, geometry: Geometry) -> Option<Id> {
        let target = Target { block, geometry, effort: Effort::Grow, sparse: false, lane: BACKED };
        let reaches = self.run(first, BACKED).any(|id| self.spans[id].end >= target.block.end);
        reaches.then(|| self.back(first, &target).ok())?
    }

    /// A stream grows from its own free memory, if it has any.
    fn lane_to_grow(&self) -> Lane {
        if self.has_spans(self.home) { self.home } else { BACKED }
    }

    /// The bytes that growing for a block would have to back.
    pub(super) fn missing_bytes(&self, shape: Shape, page: usize) -> usize {
        let lane = self.lane_to_grow();
        let missing =
            |(first, start)| self.vacant_bytes(first, &outward(&(start..start + shape.size), page), lane);
        self.cheapest_site(shape, page, lane).map_or(shape.size.next_multiple_of(page), missing)
    }

    /// The spans from `first` on that are vacant or in `lane`.
    fn run(&self, first: Id, lane: Lane) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(first), |&id| Some(self.spans[id].after))
            .take_while(move |&id| [VACANT, lane].contains(&self.spans[id].lane))
    }

    /// The vacant bytes in a range that starts in the span `first` or after it.
    fn vacant_bytes(&self, first: Id, range: &Range<usize>, lane: Lane) -> usize {
        let spans = self.run(first, lane).map(|id| &self.spans[id]).take_while(|span| span.start < range.end);
        spans.filter(|span| span.lane == VACANT).map(|span| overlap(&span.range(), range).len()).sum()
    }

    /// The run of free spans whose start needs the fewest new pages for a block, and of those the
    /// shortest. Returns the span that the block starts in, and its address.
    fn cheapest_site(&self, shape: Shape, page: usize, lane: Lane) -> Option<(Id, usize)> {
        let site = |vacant: Id| {
            // Each run is looked at once, from its first vacant span.
            let before = self.spans[vacant].before;
            let first = if self.spans[before].lane == lane { before } else { vacant };
            if self.spans[self.spans[first].before].lane == VACANT {
                return None;
            }
            let start = self.spans[first].start.next_multiple_of(shape.align);
            let spare = self.spans[self.run(first, lane).last()?].end.checked_sub(start + shape.size)?;
            let holder = self.run(first, lane).find(|&id| self.spans[id].end > start)?;
            let pages = outward(&(start..start + shape.size), page);
            let sprawls = self.sprawls(self.spans[holder].region, pages.end);
            Some((sprawls, self.vacant_bytes(holder, &pages, lane), spare, start, holder))
        };
        self.spans.iter(VACANT, 0).filter_map(site).min().map(|(.., start, holder)| (holder, start))
    }

    /// Backs the target, which starts in the span `first`. Returns the free span that holds it.
    /// After a failure whatever was backed is simply free.
    fn back(&mut self, first: Id, target: &Target) -> Result<Id, Shortage> {
        let range = target.range();
        let missing = self.vacant_bytes(first, &range, target.lane);
        let budget = match target.effort {
            Effort::Squeeze => 0,
            _ => self.budget(target.block.len()),
        };
        let mut to_move =
            (self.source.reserved + missing).saturating_sub(budget).next_multiple_of(target.geometry.page);
        let mut id = first;
        if self.spans[id].lane == VACANT {
            id = self.back_next_piece(id, target, &mut to_move)?;
        }
        while self.spans[id].end < target.block.end {
            id = self.back_next_piece(self.spans[id].after, target, &mut to_move)?;
        }
        self.make_room()?;
        Ok(id)
    }

    /// Backs the start of the target's share of a vacant span. Returns the free span that it joins.
    fn back_next_piece(&mut self, vacant: Id, target: &Target, to_move: &mut usize) -> Result<Id, Shortage> {
        let page = target.geometry.page;
        let mut piece = overlap(&self.spans[vacant].range(), &target.range());
        let whole = inward(&piece, page);
        self.make_room()?;
        if !whole.is_empty() {
            piece.end = if piece.start < whole.start { whole.start } else { whole.end };
        }
        // Held as used meanwhile, so that pages vacated next to it do not merge into it.
        self.spans.carve(vacant, piece.clone());
        let mut filled = piece.start;
        if piece == whole {
            filled = self.move_idle_pages(piece.clone(), target, to_move);
        }
        let committed = self.commit(filled..piece.end, target);
        let backed_end = if committed.is_ok() { piece.end } else { filled };
        self.spans.settle(vacant, VACANT);
        if backed_end > piece.start {
            let region = self.spans[vacant].region;
            self.spans.carve(vacant, piece.start..backed_end);
            self.spans.settle(vacant, target.lane);
            self.note_use(region, piece.start..backed_end);
            if let Some(region) = &mut self.regions[region as usize] {
                region.high_water = region.high_water.max(backed_end);
            }
            if piece != whole {
                self.rejoin_pages(vacant, outward(&piece, page), page);
            }
        }
        committed.map(|()| vacant)
    }

    /// Tells the back end about those of `pages`, around the span `id`, that are whole again.
    fn rejoin_pages(&self, id: Id, pages: Range<usize>, page: usize) {
        let walk = |step: fn(&Span) -> Id| {
            std::iter::successors(Some(&self.spans[id]), move |&span| Some(&self.spans[step(span)]))
        };
        for page in pages.step_by(page).map(|start| start..start + page) {
            let before = walk(|span| span.before).take_while(|span| span.end > page.start);
            let after = walk(|span| span.after).take_while(|span| span.start < page.end && span.end > 0);
            if before.chain(after).all(|span| span.lane != VACANT) {
                self.source.rejoin(page);
            }
        }
    }

    /// Fills `piece` from its start with idle pages from outside the target. Returns how far it got.
    fn move_idle_pages(&mut self, mut piece: Range<usize>, target: &Target, to_move: &mut usize) -> usize {
        while !piece.is_empty() && *to_move > 0 && self.spans.make_room() {
            let Some((donor, pages)) = self.donor(piece.len().min(*to_move), target) else { break };
            let moved = self.source.move_pages(pages.clone(), piece.start);
            self.slack.note_churn(pages.len());
            *to_move -= pages.len();
            if moved > 0 {
                self.vacate(donor, pages.start..pages.start + moved);
                piece.start += moved;
            } else if self.decommit(donor, pages).is_none() {
                break;
            }
        }
        piece.start
    }

    /// Up to `wanted` bytes of idle pages, from the smallest span that has them all, or else from
    /// the one with the most.
    fn donor(&self, wanted: usize, target: &Target) -> Option<(Id, Range<usize>)> {
        let (page, keep) = (target.geometry.page, target.range());
        let idle = |least| {
            self.spans.iter(BACKED, least).map(|id| (id, outside(&self.spans[id].range(), &keep, page)))
        };
        let enough = idle(wanted).find(|(_, pages)| pages.len() >= wanted);
        let (id, pages) = enough.or_else(|| idle(page).max_by_key(|(_, pages)| pages.len()))?;
        (!pages.is_empty()).then(|| (id, pages.end - wanted.min(pages.len())..pages.end))
    }

    fn commit(&mut self, range: Range<usize>, target: &Target) -> Result<(), Shortage> {
        if range.is_empty() {
            return Ok(());
        }
        // The idle pages have moved by now. What is still free lies in pages that are partly used.
        let (ceiling, least_hole) = match target.effort {
            Effort::Squeeze => (self.limit, 0),
            _ => (
                self.slack.ceiling(self.used + target.block.len()) + self.bytes_of_other_streams(),
                target.geometry.page / 32,
            ),
        };
        let excess = (self.source.reserved + range.len()).saturating_sub(ceiling);
        self.release_around(&target.range(), excess, least_hole);
        self.release_if_frugal(&target.range(), range.len(), self.used + target.block.len(), least_hole);
        if range.len() > self.limit - self.source.reserved {
            return Err(Shortage::Limit(self.limit));
        }
        self.source.commit(range.clone(), target.sparse).map_err(Shortage::Backend)?;
        if target.geometry.commits_zeros {
            let start = if self.zeros.end == range.start { self.zeros.start } else { range.start };
            self.zeros = start..range.end;
        }
        Ok(())
    }
}
