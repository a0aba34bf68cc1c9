//! Slabs: spans cut into equal slots for small blocks. An empty slab is freed at once.

use std::alloc::System;

use super::spans::{BACKED, Id};
use super::{Effort, Shape, Store};
use crate::Shortage;
use crate::pool::classes::{CLASSES, Class};
use crate::pool::directory::{Block, CELL, Directory};
use crate::sys::{Records, records};

const NONE: Id = Id::MAX;

#[derive(Clone, Copy)]
struct Slab {
    span: Id,
    /// A bit for each free slot.
    free: u64,
    /// The free bits of an empty slab.
    all: u64,
    /// Its list: one for each class in each lane. A slab serves one stream, or none.
    list: u32,
    /// The neighbours among its list's slabs with free slots; `next` also links spare records.
    previous: Id,
    next: Id,
}

pub(super) struct Slabs {
    records: Records<Slab>,
    spare: Id,
    with_room: Records<Id>,
}

impl Slabs {
    pub fn new(lanes: usize) -> Option<Self> {
        Some(Self {
            records: Records::new_in(System),
            spare: NONE,
            with_room: records(lanes * CLASSES, NONE)?,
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
    fn list(&self, class: Class) -> usize {
        usize::from(self.home - BACKED) * CLASSES + class.index()
    }

    /// Takes a free slot, from a new slab if the class has none.
    pub fn take_slot(
        &mut self,
        class: Class,
        directory: &Directory,
        effort: Effort,
    ) -> Result<Block, Shortage> {
        match self.take_free_slot(class) {
            Some(block) => Ok(block),
            None => self
                .add_slab(class, directory, effort)
                .and_then(|()| self.take_free_slot(class).ok_or(Shortage::Records)),
        }
    }

    #[inline]
    pub fn take_free_slot(&mut self, class: Class) -> Option<Block> {
        let id = self.slabs.with_room[self.list(class)];
        let slab = self.slabs.records.get_mut(id as usize)?;
        let slot = slab.free.trailing_zeros();
        slab.free &= slab.free - 1;
        let start = self.spans[slab.span].start + slot as usize * class.size();
        if slab.free == 0 {
            self.slabs.unlink(id);
        }
        Some(Block { start, id, slot })
    }

    fn add_slab(&mut self, class: Class, directory: &Directory, effort: Effort) -> Result<(), Shortage> {
        let id = self.slabs.next_id().ok_or(Shortage::Records)?;
        let slots = class.slots();
        let placed =
            self.allocate(Shape { size: slots * class.size(), align: CELL, zeroed: false }, effort)?;
        if directory.add_slab(self.spans[placed.id].range(), id, class).is_none() {
            self.free(placed.id);
            return Err(Shortage::Records);
        }
        let list = self.list(class) as u32;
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
