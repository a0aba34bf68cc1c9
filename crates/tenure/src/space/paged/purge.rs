//! Finding the idle memory to release. How much is for [`retention`](crate::space::retention) to say.

use std::ops::Range;

use super::pages::Pages;
use crate::space::demand::Effort;
use crate::space::extents::{ExtentId, Extents, ListId, NONE};
use crate::space::ranges::{inward, outside};
use crate::space::retention::LEAST_HOLE;

/// A walk gives up after this many extents with nothing to release, unless it must be thorough.
const MOST_SKIPS: usize = 32;

/// Releases whole idle pages until `bytes` are gone. Returns how many are.
///
/// The highest go first. What stays is then compact, and a loop that comes back finds the layout that it
/// had before.
pub(in crate::space) fn idle_pages(extents: &mut Extents, pages: &mut Pages, bytes: usize) -> usize {
    let (page, mut released) = (pages.geometry.page, 0);
    while released < bytes {
        let largest = extents.descending(ListId::IDLE, None).take(MOST_SKIPS);
        let whole = |id: ExtentId| (id, pages.pieces.inward(inward(&extents[id].range(), page)));
        let candidates = largest.map(whole).filter(|it| !it.1.is_empty());
        let Some((id, whole)) = candidates.max_by_key(|(_, whole)| whole.start) else { break };
        let wanted = (bytes - released).min(whole.len()).next_multiple_of(page);
        let part = pages.pieces.tail(whole, wanted);
        if !pages.decommit(extents, id, part.clone()) {
            break;
        }
        released += part.len();
    }
    pages.unreserve_empty(extents);
    released
}

/// Releases every whole idle page.
pub(in crate::space) fn all_pages(extents: &mut Extents, pages: &mut Pages) {
    let page = pages.geometry.page;
    let walk = Walk { below: None, least: page, bytes: usize::MAX, is_thorough: true };
    walk.run(extents, pages, |extents, _, id, _| inward(&extents[id].range(), page));
    pages.unreserve_empty(extents);
}

/// Releases holes, which are the idle parts of partly used pages, until `bytes` are gone. Returns how
/// many are.
pub(in crate::space) fn holes(extents: &mut Extents, pages: &mut Pages, bytes: usize) -> usize {
    let (page, base_page) = (pages.geometry.page, pages.geometry.base_page);
    let hole = |extents: &Extents, _: &Pages, id: ExtentId, _| {
        let (all, whole) = (inward(&extents[id].range(), base_page), inward(&extents[id].range(), page));
        match (all.start..whole.start, whole.end..all.end) {
            _ if whole.is_empty() => all,
            (head, _) if head.len() >= LEAST_HOLE => head,
            (_, tail) => tail,
        }
    };
    // The ends of large extents come last, since large blocks are the likeliest to recur.
    let mut released = 0;
    for below in [Some(2 * page), None] {
        let walk =
            Walk { below, least: LEAST_HOLE, bytes: bytes.saturating_sub(released), is_thorough: false };
        released += walk.run(extents, pages, hole);
    }
    pages.unreserve_empty(extents);
    released
}

/// Releases any idle memory outside `keep` until `bytes` are gone. Returns how many are.
pub(super) fn around(
    extents: &mut Extents,
    pages: &mut Pages,
    keep: &Range<usize>,
    bytes: usize,
    effort: Effort,
) -> usize {
    let (base_page, is_thorough) = (pages.geometry.base_page, effort == Effort::LastResort);
    let least = if is_thorough { base_page } else { LEAST_HOLE };
    // No more than is wanted, since the rest would only have to fault in again.
    Walk { below: None, least, bytes, is_thorough }.run(extents, pages, |extents, pages, id, wanted| {
        let part = outside(&extents[id].range(), keep, base_page);
        pages.pieces.tail(part, wanted.next_multiple_of(least.max(base_page)))
    })
}

/// Releases every hole that is worth splitting a page for, or lies in a page that is split already.
pub(in crate::space) fn all_holes(extents: &mut Extents, pages: &mut Pages) {
    let base_page = pages.geometry.base_page;
    let walk = Walk { below: None, least: base_page, bytes: usize::MAX, is_thorough: true };
    walk.run(extents, pages, |extents, pages, id, _| {
        let is_worth_it = extents[id].len() >= LEAST_HOLE || pages.is_in_a_split_page(extents, id);
        if is_worth_it { inward(&extents[id].range(), base_page) } else { 0..0 }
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

/// A walk down the idle list. The largest extents come first, so that few pages are split.
struct Walk {
    below: Option<usize>,
    /// The smallest part that is worth releasing.
    least: usize,
    /// It ends once this much is gone.
    bytes: usize,
    is_thorough: bool,
}

impl Walk {
    /// `choose` picks a part of an extent, given the bytes that are still wanted. Returns what is gone.
    fn run(
        &self,
        extents: &mut Extents,
        pages: &mut Pages,
        choose: impl Fn(&Extents, &Pages, ExtentId, usize) -> Range<usize>,
    ) -> usize {
        let (mut released, mut skips) = (0, 0);
        let mut next = extents.descending(ListId::IDLE, self.below).next().unwrap_or(NONE);
        while released < self.bytes
            && extents[next].len() >= self.least
            && (self.is_thorough || skips < MOST_SKIPS)
        {
            let (mut id, before) = (next, released);
            next = extents.smaller(id);
            while released < self.bytes && extents[id].list == ListId::IDLE {
                let chosen = choose(extents, pages, id, self.bytes - released);
                let (end, part) = (extents[id].end, pages.pieces.inward(chosen));
                if part.len() < self.least || !pages.decommit(extents, id, part.clone()) {
                    break;
                }
                released += part.len();
                id = if part.end < end { extents[id].after } else { NONE };
            }
            skips += usize::from(released == before);
        }
        released
    }
}
