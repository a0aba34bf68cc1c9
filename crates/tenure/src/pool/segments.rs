//! A map of a pool's memory, for PyTorch's snapshots.

use std::ops::Range;

use super::central::Central;
use super::handle::Pool;
use super::page_map::PageMap;
use crate::Result;
use crate::space::Extent;
use crate::space::classes::{MAX_SLOT, SLOTS};

/// A run of reserved memory.
#[derive(Debug)]
pub struct Segment {
    pub addresses: Range<usize>,
    /// The address and requested size of each live block, in order.
    pub blocks: Vec<(usize, usize)>,
}

impl Pool {
    /// All that a device's or pinned pool has reserved, in order. It is no part of the stable interface.
    #[doc(hidden)]
    pub fn segments(&self) -> Result<Vec<Segment>> {
        let engine = self.engine();
        Ok(engine.ordered()?.locked(|central| segments(central, &engine.map, self.alignment())))
    }
}

fn segments(central: &Central, map: &PageMap, align: usize) -> Vec<Segment> {
    let mut extents: Vec<_> = central.space.extents().committed().collect();
    extents.sort_unstable_by_key(|extent| extent.start);
    let live = |address| map.peek(address).map(|(block, kind)| (address, central.sizes(block, kind).0));
    let segment = |run: &[&Extent]| {
        // Only a slab has blocks that do not start with their extent.
        let step = |size| if size <= SLOTS * MAX_SLOT { align } else { size };
        let starts = run.iter().filter(|it| !it.is_free()).flat_map(|it| it.range().step_by(step(it.len())));
        Segment { addresses: run[0].start..run[run.len() - 1].end, blocks: starts.filter_map(live).collect() }
    };
    extents.chunk_by(|first, second| first.end == second.start).map(segment).collect()
}
