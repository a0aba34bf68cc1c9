//! From an address to its block, in constant time and without a lock.
//!
//! Addresses are cut into cells. A slab owns its cells. Any other block is at least a cell long, so
//! at most one starts in each. A block is *lent* while its entry is set, and *claimed* by the one
//! thread that clears it: a second free finds nothing, even in a race.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};

use super::classes::{Class, SLOTS};
use super::store::spans::{ID_BITS, Id};
use crate::sys::table::Table;

pub(super) const CELL: usize = 4096;
pub(super) const ADDRESS_BITS: u32 = 48;

/// A slot of the slab `id`, or the span `id`.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    pub start: usize,
    pub id: Id,
    pub slot: u16,
    /// For a slot that was claimed: the cache that its slab serves.
    pub owner: u16,
}

impl Block {
    #[inline]
    pub fn span(start: usize, id: Id) -> Self {
        Self { start, id, slot: 0, owner: 0 }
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
    /// A span that a thread may cache. Its size is `requested`, rounded up to the pool's alignment.
    Cacheable {
        requested: usize,
    },
    /// A span whose sizes the store has.
    Stored,
}

/// A cell's entry. From the low bits: an id; for a slab the cell's index in it, for a span its
/// offset in the cell; a bit for "slab" and one for "span"; a slab's class and owner, or a
/// span's [`tag`].
#[derive(Clone, Copy, PartialEq)]
struct Entry(u64);

impl Entry {
    const POSITION_BITS: u32 = CELL.ilog2();
    const SLAB: u64 = 1 << (ID_BITS + Self::POSITION_BITS);
    const SPAN: u64 = Self::SLAB << 1;
    const DETAIL_SHIFT: u32 = ID_BITS + Self::POSITION_BITS + 2;
    const WITHOUT_OWNER: u64 = (1 << (Self::DETAIL_SHIFT + u8::BITS)) - 1;

    #[inline]
    fn new(what: u64, id: Id, position: usize, detail: usize) -> Self {
        Self(what | u64::from(id) | (position as u64) << ID_BITS | (detail as u64) << Self::DETAIL_SHIFT)
    }

    #[inline]
    fn fields(self) -> (Id, usize, usize) {
        let position = (self.0 >> ID_BITS) as usize % CELL;
        (self.0 as Id % (1 << ID_BITS), position, (self.0 >> Self::DETAIL_SHIFT) as usize)
    }
}

/// The holder, and above it the requested size + 1, or 0 where the store has that.
#[inline]
fn tag(kind: Kind, holder: Holder) -> usize {
    match kind {
        Kind::Slot { requested, .. } | Kind::Cacheable { requested } => {
            (requested + 1) << 1 | holder as usize
        }
        Kind::Stored => holder as usize,
    }
}

/// Sizes below this fit an entry.
pub(super) const CACHEABLE_LIMIT: usize = (1 << (u64::BITS - Entry::DETAIL_SHIFT - 1)) - 1;

pub(super) struct Directory {
    cells: Table<AtomicU64>,
    /// For each slot of each slab: its [`tag`] while it is lent, else 0.
    slots: Table<AtomicU16>,
}

impl Directory {
    pub fn new() -> Self {
        Self { cells: Table::new(), slots: Table::new() }
    }

    /// Adds a slab, or changes its owner. `None` if there is no memory for the entries.
    pub fn set_slab(&self, range: Range<usize>, id: Id, class: Class, owner: usize) -> Option<()> {
        self.slots.make(id as usize * SLOTS)?;
        self.cells.make(range.start / CELL).and(self.cells.make((range.end - 1) / CELL))?;
        for (index, cell) in self.cells_of(range).enumerate() {
            cell.store(Entry::new(Entry::SLAB, id, index, class.index() | owner << u8::BITS).0, Release);
        }
        Some(())
    }

    pub fn remove_slab(&self, range: Range<usize>) {
        self.cells_of(range).for_each(|cell| cell.store(0, Release));
    }

    fn cells_of(&self, range: Range<usize>) -> impl Iterator<Item = &AtomicU64> {
        (range.start / CELL..range.end / CELL).filter_map(|index| self.cells.get(index))
    }

    /// `None` if there is no memory for the entry, which can happen only to a newly placed span.
    #[inline(always)]
    pub fn lend(&self, block: Block, kind: Kind, holder: Holder) -> Option<()> {
        let tag = tag(kind, holder);
        match kind {
            Kind::Slot { .. } => {
                self.slots.get(block.id as usize * SLOTS + block.slot as usize)?.store(tag as u16, Release)
            }
            _ => self
                .cells
                .make(block.start / CELL)?
                .store(Entry::new(Entry::SPAN, block.id, block.start % CELL, tag).0, Release),
        }
        Some(())
    }

    /// Takes back the block that starts at `address`, if one is lent to such a holder.
    #[inline(always)]
    pub fn claim(&self, address: usize, holder: Holder) -> Option<(Block, Kind)> {
        self.find(address, Some(holder))
    }

    /// The lent block that starts at `address`, if there is one.
    #[inline]
    pub fn peek(&self, address: usize) -> Option<(Block, Kind)> {
        self.find(address, None)
    }

    #[inline(always)]
    fn find(&self, start: usize, claimant: Option<Holder>) -> Option<(Block, Kind)> {
        let cell = self.cells.get(start / CELL)?;
        let entry = Entry(cell.load(Acquire));
        let (id, position, detail) = entry.fields();
        let held_by = |tag: usize, holder: Holder| (tag & 1 == holder as usize).then_some(());
        if entry.0 & Entry::SLAB != 0 {
            let class = Class(detail as u8);
            let slot = class.slot_at(position * CELL + start % CELL)?;
            let tag_cell = self.slots.get(id as usize * SLOTS + slot)?;
            let tag = tag_cell.load(Acquire);
            let requested = usize::from(tag >> 1).checked_sub(1)?;
            if let Some(holder) = claimant {
                held_by(tag.into(), holder)?;
                // A second free may race with the reuse of the slab's record for other addresses.
                ((cell.load(Relaxed) ^ entry.0) & Entry::WITHOUT_OWNER == 0).then_some(())?;
                tag_cell.compare_exchange(tag, 0, Acquire, Relaxed).ok()?;
            }
            let block = Block { start, id, slot: slot as u16, owner: (detail >> u8::BITS) as u16 };
            return Some((block, Kind::Slot { class, requested }));
        }
        if entry.0 & Entry::SPAN == 0 || position != start % CELL {
            return None;
        }
        if let Some(holder) = claimant {
            held_by(detail, holder)?;
            cell.compare_exchange(entry.0, 0, Acquire, Relaxed).ok()?;
        }
        let kind =
            (detail >> 1).checked_sub(1).map_or(Kind::Stored, |requested| Kind::Cacheable { requested });
        Some((Block::span(start, id), kind))
    }
}
