//! A host pool's large blocks under a [size for the job](crate::PoolBuilder::ram). `tenure-spill` decides where each lies.
//! This keeps the page map and the counts in step.

use std::ops::Range;

use tenure_spill::{Freed, Placement, Refusal, Spill};

use super::cached::Cached;
use super::central::Order;
use super::page_map::{Block, Holder, Kind, LARGE, PageMap};
use super::stats::Parting;
use crate::Shortage;

/// The owner of a filed block in the page map. No thread cache has this number.
const FILED: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub(super) struct Spilling<'a> {
    pub spill: &'a Spill,
    pub cached: &'a Cached,
}

impl<'a> Spilling<'a> {
    /// Whether a block was born in the file.
    #[inline]
    pub fn has(self, block: Block, kind: Kind) -> bool {
        matches!(kind, Kind::Central { .. }) && block.owner() == FILED
    }

    /// A block that this files is published and counted.
    pub fn place(self, map: &PageMap, order: &Order) -> Result<Placement, Shortage> {
        let bytes = order.requested;
        self.cached.counted(|central| central.check_limit(bytes))?;
        let placement = self.spill.place(bytes, order.demand.align, order.demand.zeroed).map_err(
            |refusal| match refusal {
                Refusal::Short { size, least } => Shortage::Ram { size, least },
                Refusal::Disk(error) => Shortage::Disk(error),
            },
        )?;
        if let Placement::Filed(start) = placement {
            let (block, kind) =
                (Block::of_extent(start, 0, FILED), Kind::Central { is_large: bytes >= LARGE });
            if map.publish(block, kind, order.holder).is_none() {
                self.spill.free(start);
                return Err(Shortage::Records);
            }
            self.cached.count_filed(bytes, order.holder);
        }
        Ok(placement)
    }

    /// Frees a claimed block if it is filed. Else it is the space's to free, and this part of it has new base pages.
    pub fn free(self, address: usize, holder: Holder) -> Result<Parting<'a>, Range<usize>> {
        match self.spill.free(address) {
            Freed::Filed { requested } => Ok(self.cached.free_filed(requested, holder)),
            Freed::Pool { restored } => Err(restored),
        }
    }

    /// See [`Cached::resize`].
    pub fn resize(self, (block, kind): (Block, Kind), bytes: usize, keep: usize) -> Option<(Kind, usize)> {
        if !self.has(block, kind) {
            return self
                .spill
                .resize_in_pool(block.start, bytes, || self.cached.resize((block, kind), bytes, keep));
        }
        let (requested, size) = self.spill.resize_filed(block.start, bytes)?;
        self.cached.counted(|central| {
            central.tally.resized(requested, bytes);
            central.set_filed(central.filed + bytes - requested);
        });
        Some((kind, size))
    }
}
