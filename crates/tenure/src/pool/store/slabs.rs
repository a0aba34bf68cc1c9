//! Slabs: spans cut into equal slots for small blocks. An empty slab is freed at once.
//!
//! Each slab has an owner: a thread's cache or, where there are none, a stream's lane.

use std::alloc::System;

use super::spans::{BACKED, Id};
use super::{Effort, Shape, Store};
use crate::Shortage;
use crate::pool::classes::{CLASSES, Class};
use crate::pool::directory::{Block, CELL, Directory};
use crate::pool::shards::SHARDS;
use crate::sys::{Records, records};

const NONE: Id = Id::MAX;

#[derive(Clone, Copy)]
struct Slab {
    span: Id,
    /// A bit for each free slot.
    free: u64,
    /// The free bits of an empty slab.
    all: u64,
    /// Its list: each owner has one for each class.
    list: u32,
    /// The neighbours among its list's slabs with free slots; `next` also links spare records.
    previous: Id,
    next: Id,
}

pub(super) struct Slabs {
    records: Records<Slab>,
    spare: Id,
    with_room: Records<Id>,
    /// The caches up to this one have had slabs.
    last_cache: u16,
}

impl Slabs {
    pub fn new() -> Option<Self> {
        Some(Self {
            records: Records::new_in(System),
            spare: NONE,
            with_room: records(SHARDS * CLASSES, NONE)?,
            last_cache: 0,
        })
    }

    pub fn add_lane(&mut self) -> Option<()> {
        self.with_room.try_reserve(CLASSES).ok().map(|()| self.with_room.extend([NONE; CLASSES]))
    }

    pub fn span_of(&self, id: Id) -> Id {
        self.records[id as usize].span
    }

    /// The id of a spare record, which stays spare.
    fn next_id(&mut self) -> Option<Id> {
        if self.spare == NONE {
            self.records.try_reserve(1).ok()?;
            self.spare = self.records.len() as Id;
            self.records.push(Slab { span: 0, free: 0, all: 0, list: 0, previous: NONE, next: NONE });
        }
        Some(self.spare)
    }

    fn link(&mut self, id: Id) {
        let slab = &mut self.records[id as usize];
        let next = std::mem::replace(&mut self.with_room[slab.list as usize], id);
        (slab.previous, slab.next) = (NONE, next);
        if let Some(next) = self.records.get_mut(next as usize) {
            next.previous = id;
        }
    }

    fn unlink(&mut self, id: Id) {
        let Slab { list, previous, next, .. } = self.records[id as usize];
        match self.records.get_mut(previous as usize) {
            Some(previous) => previous.next = next,
            None => self.with_room[list as usize] = next,
        }
        if let Some(next) = self.records.get_mut(next as usize) {
            next.previous = previous;
        }
    }
}

impl Store {
    #[inline]
    fn list(&self, class: Class, cache: u16) -> usize {
        (usize::from(self.home - BACKED) + usize::from(cache)) * CLASSES + class.index()
    }

    /// Takes a free slot, from another slab if the cache's own have none.
    pub fn take_slot(
        &mut self,
        class: Class,
        cache: u16,
        directory: &Directory,
        effort: Effort,
    ) -> Result<Block, Shortage> {
        if let Some(block) = self.take_free_slot(class, cache) {
            return Ok(block);
        }
        self.slabs.last_cache = self.slabs.last_cache.max(cache);
        if self.adopt_slab(class, cache, directory, effort).is_none() {
            self.add_slab(class, cache, directory, effort)?;
        }
        self.take_free_slot(class, cache).ok_or(Shortage::Records)
    }

    /// Takes over another cache's slab that has room. Unless memory is short, that cache keeps one.
    fn adopt_slab(&mut self, class: Class, cache: u16, directory: &Directory, effort: Effort) -> Option<()> {
        let spare = |other| {
            let first = self.slabs.with_room[self.list(class, other)];
            let second = self.slabs.records.get(first as usize)?.next;
            if effort == Effort::Squeeze { Some(first) } else { (second != NONE).then_some(second) }
        };
        let id = (0..=self.slabs.last_cache).find_map(spare)?;
        directory.set_slab(self.spans[self.slabs.span_of(id)].range(), id, class, cache.into())?;
        self.slabs.unlink(id);
        self.slabs.records[id as usize].list = self.list(class, cache) as u32;
        self.slabs.link(id);
        Some(())
    }

    #[inline]
    pub fn take_free_slot(&mut self, class: Class, cache: u16) -> Option<Block> {
        let id = self.slabs.with_room[self.list(class, cache)];
        let slab = self.slabs.records.get_mut(id as usize)?;
        let slot = slab.free.trailing_zeros();
        slab.free &= slab.free - 1;
        let start = self.spans[slab.span].start + slot as usize * class.size();
        if slab.free == 0 {
            self.slabs.unlink(id);
        }
        Some(Block { start, id, slot: slot as u16, owner: cache })
    }

    fn add_slab(
        &mut self,
        class: Class,
        cache: u16,
        directory: &Directory,
        effort: Effort,
    ) -> Result<(), Shortage> {
        let id = self.slabs.next_id().ok_or(Shortage::Records)?;
        let slots = class.slots();
        let placed =
            self.allocate(Shape { size: slots * class.size(), align: CELL, zeroed: false }, effort)?;
        if directory.set_slab(self.spans[placed.id].range(), id, class, cache.into()).is_none() {
            self.free(placed.id);
            return Err(Shortage::Records);
        }
        let list = self.list(class, cache) as u32;
        let slab = &mut self.slabs.records[id as usize];
        let all = u64::MAX >> (64 - slots);
        self.slabs.spare = slab.next;
        (slab.span, slab.free, slab.all, slab.list) = (placed.id, all, all, list);
        self.slabs.link(id);
        Ok(())
    }

    #[inline]
    pub fn free_slot(&mut self, block: Block, directory: &Directory) {
        let slab = &mut self.slabs.records[block.id as usize];
        let was_full = slab.free == 0;
        slab.free |= 1 << block.slot;
        let Slab { span, free, all, .. } = *slab;
        if was_full {
            self.slabs.link(block.id);
        }
        if free == all {
            self.slabs.unlink(block.id);
            self.slabs.records[block.id as usize].next = std::mem::replace(&mut self.slabs.spare, block.id);
            directory.remove_slab(self.spans[span].range());
            self.free(span);
        }
    }
}
