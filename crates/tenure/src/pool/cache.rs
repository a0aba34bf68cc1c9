//! A thread's recently freed blocks, by size, so that most calls never take the store's lock.

use std::alloc::System;

use super::classes::{CLASSES, Class, MAX_SLOT};
use super::directory::{Block, Directory};
use super::stats::Tally;
use super::store::Store;
use crate::sys::Records;

/// The most bytes in one cache.
pub(super) const MAX_BYTES: usize = 1 << 20;
/// After a shelf for each class comes one for slots of other caches' slabs, on their way back.
const FOREIGN: usize = CLASSES;
/// The rest are for spans. Sizes share them by hash, one size at a time.
const SPANS: usize = FOREIGN + 1;
const SHELVES: usize = 64;
const SHELF_BLOCKS: usize = 31;
/// Slots come from the store in batches of at most this many bytes.
const BATCH_BYTES: usize = 4096;

/// Where blocks of one size are kept.
#[derive(Clone, Copy)]
pub(super) struct Key {
    shelf: usize,
    pub size: usize,
}

impl Key {
    #[inline]
    pub fn slot(class: Class) -> Self {
        Self { shelf: class.index(), size: class.size() }
    }

    #[inline]
    pub fn span(size: usize) -> Self {
        let hash = (size as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        Self { shelf: SPANS + ((hash as usize * (SHELVES - SPANS)) >> 16), size }
    }
}

#[derive(Clone)]
struct Shelf {
    size: usize,
    len: usize,
    blocks: [Block; SHELF_BLOCKS],
}

pub(super) struct Cache {
    /// Which slabs are its own.
    pub owner: u16,
    /// Empty until first use.
    shelves: Records<Shelf>,
    /// A bit for each shelf that may have blocks.
    stocked: u64,
    /// The bytes that may still be added.
    room: usize,
    /// What has happened since the store's tally last took it.
    pub tally: Tally,
    /// Buffers made less buffers dropped, through this cache.
    pub leases: isize,
    /// The pool's handles are gone, and each buffer now counts as a reference to it.
    pub orphaned: bool,
}

impl Cache {
    pub fn new(index: usize, capacity: usize) -> Self {
        let (shelves, owner) = (Records::new_in(System), if capacity > 0 { index as u16 } else { 0 });
        Self {
            owner,
            shelves,
            stocked: 0,
            room: capacity,
            tally: Tally::default(),
            leases: 0,
            orphaned: false,
        }
    }

    /// Where a freed slot goes. Two threads that kept reusing slots of one slab would fight over the
    /// cache line that has their tags.
    #[inline]
    pub fn key_for(&self, slot: Block, class: Class) -> Key {
        if slot.owner == self.owner { Key::slot(class) } else { Key { shelf: FOREIGN, size: MAX_SLOT } }
    }

    #[inline]
    pub fn take(&mut self, key: Key) -> Option<Block> {
        let shelf = self.shelves.get_mut(key.shelf).filter(|shelf| shelf.size == key.size)?;
        let block = *shelf.blocks.get(shelf.len.wrapping_sub(1))?;
        shelf.len -= 1;
        self.room += key.size;
        Some(block)
    }

    /// False if there is no room.
    #[inline]
    pub fn put(&mut self, key: Key, block: Block) -> bool {
        let Some(shelf) = self.shelves.get_mut(key.shelf) else { return false };
        if key.size > self.room || shelf.len >= SHELF_BLOCKS || shelf.size != key.size && shelf.len > 0 {
            return false;
        }
        shelf.blocks[shelf.len] = block;
        (shelf.size, shelf.len) = (key.size, shelf.len + 1);
        self.room -= key.size;
        self.stocked |= 1 << key.shelf;
        true
    }

    /// Keeps a block that [`Cache::put`] refused, by evicting others, or else frees it.
    pub fn put_evicting(&mut self, key: Key, block: Block, store: &mut Store, directory: &Directory) {
        if self.open() {
            let shelf = &self.shelves[key.shelf];
            if shelf.size != key.size || shelf.len == SHELF_BLOCKS {
                let keep = if shelf.size == key.size { SHELF_BLOCKS / 2 } else { 0 };
                self.evict(key.shelf, keep, store, directory);
            }
            for first_shelf in [FOREIGN, 0] {
                if key.size > self.room {
                    self.drain_from(first_shelf, store, directory);
                }
            }
        }
        if !self.put(key, block) {
            free(key.shelf, block, store, directory);
        }
    }

    /// Stocks an empty shelf with slots from slabs that have some.
    pub fn restock(&mut self, class: Class, store: &mut Store) {
        let key = Key::slot(class);
        if self.open() && self.shelves[key.shelf].len == 0 {
            for _ in 0..(BATCH_BYTES.min(self.room) / key.size).min(SHELF_BLOCKS / 2) {
                let Some(block) = store.take_free_slot(class, self.owner) else { break };
                self.put(key, block);
            }
        }
    }

    /// Makes the shelves. False if the cache has no capacity, or there is no memory for them.
    fn open(&mut self) -> bool {
        if self.shelves.is_empty() && self.room >= MAX_SLOT && self.shelves.try_reserve_exact(SHELVES).is_ok()
        {
            self.shelves.resize(SHELVES, Shelf { size: 0, len: 0, blocks: [Block::default(); SHELF_BLOCKS] });
        }
        !self.shelves.is_empty()
    }

    /// Frees every block.
    pub fn drain(&mut self, store: &mut Store, directory: &Directory) {
        self.drain_from(0, store, directory);
    }

    fn drain_from(&mut self, first_shelf: usize, store: &mut Store, directory: &Directory) {
        let mut shelves = self.stocked & (u64::MAX << first_shelf);
        self.stocked &= !shelves;
        while shelves != 0 {
            self.evict(shelves.trailing_zeros() as usize, 0, store, directory);
            shelves &= shelves - 1;
        }
    }

    /// Frees all but the `keep` newest blocks of a shelf.
    fn evict(&mut self, index: usize, keep: usize, store: &mut Store, directory: &Directory) {
        let shelf = &mut self.shelves[index];
        let evicted = shelf.len.saturating_sub(keep);
        for &block in &shelf.blocks[..evicted] {
            free(index, block, store, directory);
        }
        shelf.blocks.copy_within(evicted..shelf.len, 0);
        shelf.len -= evicted;
        self.room += evicted * shelf.size;
    }
}

fn free(shelf: usize, block: Block, store: &mut Store, directory: &Directory) {
    if shelf < SPANS { store.free_slot(block, directory) } else { store.free(block.id) }
}
