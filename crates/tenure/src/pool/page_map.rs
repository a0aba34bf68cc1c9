//! From an address to its block, in constant time and without a lock.
//!
//! Addresses are cut into granules. A slab owns its granules. Any other block is at least a granule
//! long, so at most one starts in each. Large blocks have a map of their own with coarser granules, which
//! keeps their entries close together in the processor's caches. A block is *published* while its entry is set, and *claimed*
//! by the one thread that clears it: a second free finds nothing, even in a race.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};

use crate::space::classes::{Class, GRANULE, SLOTS};
use crate::space::{ExtentId, ID_BITS, SlabId, Slot};
use crate::sys::radix_tree::RadixTree;

/// Blocks of at least this size are large, and this is their granule.
pub(super) const LARGE: usize = 128 << 10;
/// Every block is aligned to this.
const LEAST_ALIGN: usize = 64;

/// A slot or an extent. It is two words, so that it travels in registers.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    pub start: usize,
    /// From the low bits: the id, the owner, and a slot's index + 1.
    fields: u64,
}

impl Block {
    #[inline]
    pub fn of_extent(start: usize, id: ExtentId, owner: u8) -> Self {
        Self { start, fields: u64::from(id) | u64::from(owner) << 32 }
    }

    #[inline]
    pub fn of_slot(Slot { start, slab, index }: Slot, owner: u8) -> Self {
        Self { start, fields: Self::of_extent(start, slab, owner).fields | (u64::from(index) + 1) << 40 }
    }

    /// The extent's id, or the slab's.
    #[inline]
    pub fn id(self) -> u32 {
        self.fields as u32
    }

    /// The thread cache or stream that it was allocated for. Cacheable extents have none.
    #[inline]
    pub fn owner(self) -> u8 {
        (self.fields >> 32) as u8
    }

    /// A slot's index in its slab.
    #[inline]
    pub fn slot(self) -> Option<u8> {
        ((self.fields >> 40) as u8).checked_sub(1)
    }
}

/// Who gives a block back. A bare address cannot free a buffer's block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Address,
    Lease,
}

/// What a block is, which decides where it goes when freed.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Slot {
        class: Class,
        requested: usize,
    },
    /// An extent that a thread may cache. Its size is `requested`, rounded up to the pool's alignment.
    Cacheable {
        requested: usize,
    },
    /// An extent whose sizes are in its record, under the pool's lock.
    Central {
        is_large: bool,
    },
}

impl Kind {
    /// The requested size of a block that a thread may cache.
    #[inline]
    pub fn cached_size(self) -> Option<usize> {
        match self {
            Self::Slot { requested, .. } | Self::Cacheable { requested } => Some(requested),
            Self::Central { .. } => None,
        }
    }
}

/// A granule's entry. From the low bits:
///
/// | field | for a slab | for an extent |
/// |---|---|---|
/// | id | the slab's | the extent's |
/// | position | the granule's index in the slab | the offset in the granule, in units of [`LEAST_ALIGN`] |
/// | type | | |
/// | detail | the class, then the owner | the holder, then the requested size if cacheable, else the owner |
#[derive(Clone, Copy, PartialEq)]
struct Entry(u64);

const SLAB: u64 = 1;
const CACHEABLE: u64 = 2;
const CENTRAL: u64 = 3;

impl Entry {
    const TYPE_SHIFT: u32 = ID_BITS + GRANULE.ilog2();
    const DETAIL_SHIFT: u32 = Self::TYPE_SHIFT + 2;
    const WITHOUT_OWNER: u64 = (1 << (Self::DETAIL_SHIFT + u8::BITS)) - 1;

    #[inline]
    fn new(id: u32, position: usize, what: u64, detail: usize) -> Self {
        let (position, detail) = ((position as u64) << ID_BITS, (detail as u64) << Self::DETAIL_SHIFT);
        Self(u64::from(id) | position | what << Self::TYPE_SHIFT | detail)
    }

    #[inline]
    fn fields(self) -> (u32, usize, u64, usize) {
        let (id, position) = (self.0 as u32 % (1 << ID_BITS), (self.0 >> ID_BITS) as usize % GRANULE);
        (id, position, (self.0 >> Self::TYPE_SHIFT) % 4, (self.0 >> Self::DETAIL_SHIFT) as usize)
    }
}

/// Sizes below this fit an entry.
pub(super) const CACHEABLE_LIMIT: usize = 1 << (u64::BITS - Entry::DETAIL_SHIFT - 1);

pub(super) struct PageMap {
    granules: RadixTree<AtomicU64>,
    large: RadixTree<AtomicU64>,
    /// For each slot of each slab, while it is published: the holder, then the requested size + 1.
    slots: RadixTree<AtomicU16>,
}

impl PageMap {
    pub fn new() -> Self {
        Self { granules: RadixTree::new(), large: RadixTree::new(), slots: RadixTree::new() }
    }

    /// Adds a slab, or changes its owner. `None` if there is no memory for a new one's entries.
    pub fn set_slab(&self, range: Range<usize>, id: SlabId, class: Class, owner: u8) -> Option<()> {
        self.slots.make(id as usize * SLOTS)?;
        self.granules.make(range.start / GRANULE).and(self.granules.make((range.end - 1) / GRANULE))?;
        for (index, granule) in self.granules_of(range).enumerate() {
            granule.store(
                Entry::new(id, index, SLAB, class.index() | usize::from(owner) << u8::BITS).0,
                Release,
            );
        }
        Some(())
    }

    pub fn remove_slab(&self, range: Range<usize>) {
        self.granules_of(range).for_each(|granule| granule.store(0, Release));
    }

    fn granules_of(&self, range: Range<usize>) -> impl Iterator<Item = &AtomicU64> {
        (range.start / GRANULE..range.end / GRANULE).filter_map(|index| self.granules.get(index))
    }

    /// `None` if there is no memory for the entry, which can happen only to a newly placed extent.
    #[inline(always)]
    pub fn publish(&self, block: Block, kind: Kind, holder: Holder) -> Option<()> {
        let (what, detail) = match kind {
            Kind::Slot { requested, .. } => {
                let slot = self.slots.get(block.id() as usize * SLOTS + usize::from(block.slot()?))?;
                slot.store(((requested + 1) << 1 | holder as usize) as u16, Release);
                return Some(());
            }
            Kind::Cacheable { requested } => (CACHEABLE, requested),
            Kind::Central { .. } => (CENTRAL, block.owner().into()),
        };
        let (tree, granule) = match kind {
            Kind::Central { is_large: true } => (&self.large, LARGE),
            _ => (&self.granules, GRANULE),
        };
        let entry =
            Entry::new(block.id(), block.start % granule / LEAST_ALIGN, what, detail << 1 | holder as usize);
        tree.make(block.start >> granule.ilog2())?.store(entry.0, Release);
        Some(())
    }

    /// Makes the entries for an extent of any size at an address, so that publishing it cannot fail.
    pub fn make_room(&self, address: usize) -> Option<()> {
        self.granules.make(address / GRANULE).and(self.large.make(address / LARGE)).map(drop)
    }

    /// Takes back the block that starts at `address`, if one is published for such a holder.
    #[inline(always)]
    pub fn claim(&self, address: usize, holder: Holder) -> Option<(Block, Kind)> {
        self.find(address, Some(holder))
    }

    /// The published block that starts at `address`, if there is one.
    #[inline]
    pub fn peek(&self, address: usize) -> Option<(Block, Kind)> {
        self.find(address, None)
    }

    #[inline(always)]
    fn find(&self, start: usize, claimant: Option<Holder>) -> Option<(Block, Kind)> {
        if let Some(granule) = self.large.get(start / LARGE)
            && let entry @ Entry(1..) = Entry(granule.load(Acquire))
            && entry.fields().1 * LEAST_ALIGN == start % LARGE
        {
            return find_extent(granule, entry, start, claimant, true);
        }
        let granule = self.granules.get(start / GRANULE)?;
        let entry = Entry(granule.load(Acquire));
        let (id, position, what, detail) = entry.fields();
        if what == SLAB {
            let class = Class(detail as u8);
            let index = class.slot_at(position * GRANULE + start % GRANULE)?;
            let slot = self.slots.get(id as usize * SLOTS + index)?;
            let tag = slot.load(Acquire);
            let requested = usize::from(tag >> 1).checked_sub(1)?;
            if let Some(holder) = claimant {
                // A second free may race with the reuse of the slab's record for other addresses.
                let is_same_slab = (granule.load(Relaxed) ^ entry.0) & Entry::WITHOUT_OWNER == 0;
                if !is_held_by(tag.into(), holder) || !is_same_slab {
                    return None;
                }
                slot.compare_exchange(tag, 0, Acquire, Relaxed).ok()?;
            }
            let block =
                Block::of_slot(Slot { start, slab: id, index: index as u8 }, (detail >> u8::BITS) as u8);
            return Some((block, Kind::Slot { class, requested }));
        }
        if what == 0 || position * LEAST_ALIGN != start % GRANULE {
            return None;
        }
        find_extent(granule, entry, start, claimant, false)
    }
}

#[inline]
fn is_held_by(tag: usize, holder: Holder) -> bool {
    tag & 1 == holder as usize
}

#[inline(always)]
fn find_extent(
    granule: &AtomicU64,
    entry: Entry,
    start: usize,
    claimant: Option<Holder>,
    is_large: bool,
) -> Option<(Block, Kind)> {
    let (id, _, what, detail) = entry.fields();
    if let Some(holder) = claimant
        && (!is_held_by(detail, holder) || granule.compare_exchange(entry.0, 0, Acquire, Relaxed).is_err())
    {
        return None;
    }
    Some(match what {
        CACHEABLE if !is_large => {
            (Block::of_extent(start, id, 0), Kind::Cacheable { requested: detail >> 1 })
        }
        _ => (Block::of_extent(start, id, (detail >> 1) as u8), Kind::Central { is_large }),
    })
}
