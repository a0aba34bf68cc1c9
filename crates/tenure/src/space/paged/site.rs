//! Choosing addresses for a block that no hole fits.
//!
//! A *run* is a row of neighbouring extents that are decommitted, or on the list that the block grows
//! from. The block goes at the start of the run that needs the fewest new pages.

use std::iter::successors;
use std::ops::Range;

use super::pages::Pages;
use crate::space::demand::Demand;
use crate::space::extents::{ExtentId, Extents, ListId};
use crate::space::ranges::{outward, overlap};

/// The list that a block grows from: its private one, if that has any memory.
pub(super) fn list_to_grow(extents: &Extents, demand: Demand) -> ListId {
    demand.private.filter(|&list| extents.bytes(list) > 0).unwrap_or(ListId::IDLE)
}

/// The rest of a run, from `first` on.
pub(super) fn run(extents: &Extents, first: ExtentId, list: ListId) -> impl Iterator<Item = ExtentId> {
    successors(Some(first), |&id| Some(extents[id].after))
        .take_while(move |&id| [ListId::DECOMMITTED, list].contains(&extents[id].list))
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
    let site = |decommitted: ExtentId| {
        // Each run is looked at once, from its first decommitted extent.
        let before = extents[decommitted].before;
        let head = if extents[before].list == list { before } else { decommitted };
        if extents[extents[head].before].list == ListId::DECOMMITTED {
            return None;
        }
        let start = extents[head].start.next_multiple_of(demand.align);
        let spare = extents[run(extents, head, list).last()?].end.checked_sub(start + demand.size)?;
        let first = run(extents, head, list).find(|&id| extents[id].end > start)?;
        let range = outward(&(start..start + demand.size), pages.geometry.page);
        let sprawls = pages.sprawls(extents[first].region, range.end);
        Some(Site { sprawls, missing: decommitted_bytes(extents, first, &range, list), spare, start, first })
    };
    extents.ascending(ListId::DECOMMITTED, 0).filter_map(site).min()
}
