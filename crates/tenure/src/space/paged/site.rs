//! Choosing addresses for a block that no hole fits.
//!
//! A *run* is a row of neighbouring extents that are decommitted, or on the list that the block grows
//! from. The block goes at the start of the run that needs the fewest new pages, of a bounded number
//! that the free lists suggest.

use std::iter::successors;
use std::ops::Range;

use super::pages::Pages;
use crate::space::demand::Demand;
use crate::space::extents::{Extent, ExtentId, Extents, ListId};
use crate::space::ranges::{outward, overlap};

/// How many runs of each kind are looked at.
const CANDIDATES: usize = 12;
/// How many extents of a run are looked at, in each direction.
const REACH: usize = 48;

/// The list that a block grows from: its private one, if that has any memory.
pub(super) fn list_to_grow(extents: &Extents, demand: Demand) -> ListId {
    demand.private.filter(|&list| extents.bytes(list) > 0).unwrap_or(ListId::IDLE)
}

fn walk(
    extents: &Extents,
    from: ExtentId,
    list: ListId,
    step: fn(&Extent) -> ExtentId,
) -> impl Iterator<Item = ExtentId> {
    successors(Some(from), move |&id| Some(step(&extents[id])))
        .take_while(move |&id| [ListId::DECOMMITTED, list].contains(&extents[id].list))
}

/// The rest of a run, from `first` on.
pub(super) fn run(extents: &Extents, first: ExtentId, list: ListId) -> impl Iterator<Item = ExtentId> {
    walk(extents, first, list, |extent| extent.after)
}

/// The decommitted bytes in a range that starts in the extent `first` or after it.
pub(super) fn decommitted_bytes(
    extents: &Extents,
    first: ExtentId,
    range: &Range<usize>,
    list: ListId,
) -> usize {
    let inside = run(extents, first, list).map(|id| &extents[id]).take_while(|it| it.start < range.end);
    inside.filter(|it| it.list == ListId::DECOMMITTED).map(|it| overlap(&it.range(), range).len()).sum()
}

/// The bytes that growing for a block would have to commit or move.
pub(in crate::space) fn missing_bytes(extents: &Extents, pages: &Pages, demand: Demand) -> usize {
    let site = cheapest(extents, pages, demand);
    site.map_or(demand.size.next_multiple_of(pages.geometry.page), |site| site.missing)
}

/// In the order of preference.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    sprawls: bool,
    missing: usize,
    /// What is left of the run after the block.
    spare: usize,
    pub start: usize,
    /// The extent that the block starts in.
    pub first: ExtentId,
}

pub(super) fn cheapest(extents: &Extents, pages: &Pages, demand: Demand) -> Option<Site> {
    let list = list_to_grow(extents, demand);
    let site = |member: ExtentId| {
        let head = walk(extents, member, list, |extent| extent.before).take(REACH).last()?;
        let last = run(extents, member, list).take(REACH).last()?;
        let start = extents[head].start.next_multiple_of(demand.align);
        let spare = extents[last].end.checked_sub(start + demand.size)?;
        let first = run(extents, head, list).find(|&id| extents[id].end > start)?;
        let range = outward(&(start..start + demand.size), pages.geometry.page);
        let sprawls = pages.reservations.sprawls(extents[first].region, range.end, pages.source.committed);
        Some(Site { sprawls, missing: decommitted_bytes(extents, first, &range, list), spare, start, first })
    };
    // Gaps that fit alone, gaps that may fit with their neighbours, the largest gap, and the runs with
    // the most memory in one piece.
    let fitting = extents.ascending(ListId::DECOMMITTED, demand.size).take(CANDIDATES);
    let nearly = extents.descending(ListId::DECOMMITTED, Some(demand.size)).take(CANDIDATES);
    let largest = extents.descending(ListId::DECOMMITTED, None).take(1);
    let richest = extents.descending(list, None).take(CANDIDATES).filter(|&id| {
        [extents[id].before, extents[id].after].iter().any(|&it| extents[it].list == ListId::DECOMMITTED)
    });
    fitting.chain(nearly).chain(largest).chain(richest).filter_map(site).min()
}
