//! Finding the idle memory to release. How much is for [`Retention`](crate::space::retention) to say.

use std::ops::Range;

use super::pages::Pages;
use crate::space::extents::{ExtentId, Extents, ListId, NONE};
use crate::space::ranges::{inward, outside, outward, overlap};
use crate::space::retention::LEAST_HOLE;

/// Releases whole idle pages until `bytes` are gone.
pub(in crate::space) fn idle_pages(extents: &mut Extents, pages: &mut Pages, bytes: usize) {
    let (page, goal) = (pages.geometry.page, pages.source.committed.saturating_sub(bytes));
    release_where(extents, pages, page, bytes, |extents, pages, id| {
        let whole = inward(&extents[id].range(), page);
        let wanted = (pages.source.committed - goal).next_multiple_of(page);
        whole.start.max(whole.end.saturating_sub(wanted))..whole.end
    });
    pages.unreserve_empty(extents);
}

/// Releases idle base pages outside `keep`, from holes of `least` bytes or more, until `bytes` are gone.
pub(super) fn holes(
    extents: &mut Extents,
    pages: &mut Pages,
    keep: &Range<usize>,
    bytes: usize,
    least: usize,
) {
    let (geometry, goal) = (pages.geometry, pages.source.committed.saturating_sub(bytes));
    // The largest holes go first, so that few pages are split.
    for hole in [2, 4, 32, usize::MAX].map(|share| geometry.page / share) {
        if hole >= least && bytes > 0 {
            let bytes = pages.source.committed.saturating_sub(goal);
            release_where(extents, pages, hole.max(geometry.base_page), bytes, |extents, _, id| {
                outside(&extents[id].range(), keep, geometry.base_page)
            });
        }
    }
}

/// Releases every hole that is worth splitting a page for, or lies in a page that is split already.
pub(in crate::space) fn all_holes(extents: &mut Extents, pages: &mut Pages) {
    release_where(extents, pages, pages.geometry.base_page, usize::MAX, |extents, pages, id| {
        let is_worth_it = extents[id].len() >= LEAST_HOLE || pages.is_in_a_split_page(extents, id);
        if is_worth_it { inward(&extents[id].range(), pages.geometry.base_page) } else { 0..0 }
    });
    pages.unreserve_empty(extents);
}

/// Releases the parts of an idle extent that are due to decay.
pub(in crate::space) fn stale(extents: &mut Extents, pages: &mut Pages, mut id: ExtentId) {
    while extents[id].list == ListId::IDLE {
        let (end, part) = (extents[id].end, pages.stale_part(extents, id));
        if part.is_empty() || !pages.decommit(extents, id, part.clone()) || part.end == end {
            return;
        }
        id = extents[id].after;
    }
}

/// The pages of a sparse block are base pages, resident or not. Freed, they are released, so that a
/// block that recurs gets huge ones.
#[cold]
pub(in crate::space) fn sparse(extents: &mut Extents, pages: &mut Pages, id: ExtentId, block: Range<usize>) {
    pages.recurring_size = pages.recurring_size.max(2 * block.len());
    let page = pages.geometry.page;
    let whole = inward(&overlap(&outward(&block, page), &extents[id].range()), page);
    if !whole.is_empty() {
        pages.decommit(extents, id, whole);
    }
}

/// Decommits the part that `choose` picks from each idle extent, if that has `least` bytes, until
/// `bytes` are gone.
fn release_where(
    extents: &mut Extents,
    pages: &mut Pages,
    least: usize,
    bytes: usize,
    choose: impl Fn(&Extents, &Pages, ExtentId) -> Range<usize>,
) {
    let goal = pages.source.committed.saturating_sub(bytes);
    let mut next = extents.ascending(ListId::IDLE, least).next().unwrap_or(NONE);
    while next != NONE && pages.source.committed > goal {
        // What is left of an extent is no larger, so it is filed behind this walk.
        let mut id = next;
        next = extents.larger(id);
        while pages.source.committed > goal && extents[id].list == ListId::IDLE {
            let (end, part) = (extents[id].end, choose(extents, pages, id));
            if part.len() < least || !pages.decommit(extents, id, part.clone()) || part.end == end {
                break;
            }
            id = extents[id].after;
        }
    }
}
