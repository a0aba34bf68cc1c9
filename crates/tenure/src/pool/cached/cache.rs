//! A thread's recently freed blocks, by size, so that most calls never take the pool's lock.

use crate::pool::central::Central;
use crate::pool::page_map::{Block, PageMap};
use crate::pool::stats::{Leases, Tally};
use crate::space::classes::{CLASSES, Class, MAX_SLOT};
use tenure_os::malloc::{Direct, Records};

/// After a bin for each class comes one for slots of other caches' slabs, on their way back.
const FOREIGN: usize = CLASSES;
/// The rest are for extents. Sizes share them by hash, one size at a time.
const EXTENTS: usize = FOREIGN + 1;
const BINS: usize = 64;
const BIN_BLOCKS: usize = 31;
/// Slots come in batches of at most this many bytes.
const BATCH_BYTES: usize = 4096;

/// Where blocks of one size are kept.
#[derive(Clone, Copy)]
pub(super) struct Key {
    bin: usize,
    size: usize,
}

impl Key {
    #[inline]
    pub fn slot(class: Class) -> Self {
        Self { bin: class.index(), size: class.size() }
    }

    #[inline]
    pub fn extent(size: usize) -> Self {
        let hash = (size as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        Self { bin: EXTENTS + ((hash as usize * (BINS - EXTENTS)) >> 16), size }
    }
}

/// In this order, a bin with few blocks is one cache line.
#[derive(Clone)]
#[repr(C, align(64))]
struct Bin {
    size: usize,
    len: usize,
    blocks: [Block; BIN_BLOCKS],
}

pub(super) struct Cache {
    /// Which slabs are its own.
    pub owner: u8,
    /// Empty until first use.
    bins: Records<Bin>,
    /// A bit for each bin that may have blocks.
    in_use: u64,
    capacity: usize,
    /// The bytes that may still be added.
    room: usize,
    /// What has happened since the central tally last took it.
    pub tally: Tally,
    pub leases: Leases,
}

impl Cache {
    pub fn new(index: usize, capacity: usize) -> Self {
        let (bins, owner) = (Records::new_in(Direct), if capacity > 0 { index as u8 } else { 0 });
        Self {
            owner,
            bins,
            in_use: 0,
            capacity,
            room: capacity,
            tally: Tally::default(),
            leases: Leases::default(),
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.capacity - self.room
    }

    /// Where a freed slot goes. Two threads that kept reusing slots of one slab would fight over the
    /// cache line that has their tags.
    #[inline]
    pub fn key_for(&self, slot: Block, class: Class) -> Key {
        if slot.owner() == self.owner { Key::slot(class) } else { Key { bin: FOREIGN, size: MAX_SLOT } }
    }

    #[inline]
    pub fn take(&mut self, key: Key) -> Option<Block> {
        let bin = self.bins.get_mut(key.bin).filter(|bin| bin.size == key.size)?;
        let block = *bin.blocks.get(bin.len.wrapping_sub(1))?;
        bin.len -= 1;
        self.room += key.size;
        Some(block)
    }

    /// False if there is no room.
    #[inline(always)]
    pub fn put(&mut self, key: Key, block: Block) -> bool {
        let Some(bin) = self.bins.get_mut(key.bin) else { return false };
        if key.size > self.room || bin.len >= BIN_BLOCKS || bin.size != key.size && bin.len > 0 {
            return false;
        }
        bin.blocks[bin.len] = block;
        (bin.size, bin.len) = (key.size, bin.len + 1);
        self.room -= key.size;
        self.in_use |= 1 << key.bin;
        true
    }

    /// Keeps a block that [`Cache::put`] refused, by evicting others, or else frees it.
    pub fn put_evicting(&mut self, key: Key, block: Block, central: &mut Central, map: &PageMap) {
        if self.open() {
            let bin = &self.bins[key.bin];
            if bin.size != key.size || bin.len == BIN_BLOCKS {
                let keep = if bin.size == key.size { BIN_BLOCKS / 2 } else { 0 };
                self.evict(key.bin, keep, central, map);
            }
            for first_bin in [FOREIGN, 0] {
                if key.size > self.room {
                    self.drain_from(first_bin, central, map);
                }
            }
        }
        if !self.put(key, block) {
            central.free(map, block, None);
        }
    }

    /// Refills an empty bin with slots from slabs that have some.
    pub fn refill(&mut self, class: Class, central: &mut Central) {
        let key = Key::slot(class);
        if self.open() && self.bins[key.bin].len == 0 {
            for _ in 0..(BATCH_BYTES.min(self.room) / key.size).min(BIN_BLOCKS / 2) {
                let Some(block) = central.take_slot(class, self.owner) else { break };
                self.put(key, block);
            }
        }
    }

    /// Makes the bins. False if the cache has no capacity, or there is no memory for them.
    fn open(&mut self) -> bool {
        if self.bins.is_empty() && self.room >= MAX_SLOT && self.bins.try_reserve_exact(BINS).is_ok() {
            self.bins.resize(BINS, Bin { size: 0, len: 0, blocks: [Block::default(); BIN_BLOCKS] });
        }
        !self.bins.is_empty()
    }

    /// Frees every block.
    pub fn drain(&mut self, central: &mut Central, map: &PageMap) {
        self.drain_from(0, central, map);
    }

    fn drain_from(&mut self, first_bin: usize, central: &mut Central, map: &PageMap) {
        let mut bins = self.in_use & (u64::MAX << first_bin);
        self.in_use &= !bins;
        while bins != 0 {
            self.evict(bins.trailing_zeros() as usize, 0, central, map);
            bins &= bins - 1;
        }
    }

    /// Frees all but the `keep` newest blocks of a bin.
    fn evict(&mut self, index: usize, keep: usize, central: &mut Central, map: &PageMap) {
        let bin = &mut self.bins[index];
        let evicted = bin.len.saturating_sub(keep);
        for &block in &bin.blocks[..evicted] {
            central.free(map, block, None);
        }
        bin.blocks.copy_within(evicted..bin.len, 0);
        bin.len -= evicted;
        self.room += evicted * bin.size;
    }
}
