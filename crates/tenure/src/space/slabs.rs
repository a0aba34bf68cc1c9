//! Slabs: extents that are cut into equal slots for small blocks.
//!
//! Each slab has an owner, a small number that the layer above gives meaning to.

use super::classes::{CLASSES, Class};
use super::extents::ExtentId;
use tenure_os::malloc::{Direct, Records};

pub(crate) type SlabId = u32;
const NONE: SlabId = SlabId::MAX;

pub(crate) struct Slot {
    pub start: usize,
    pub slab: SlabId,
    pub index: u8,
}

#[derive(Clone, Copy)]
struct Slab {
    start: usize,
    /// A bit for each free slot.
    free: u64,
    extent: ExtentId,
    /// The neighbours among its owner's slabs of its class that have room; `next` also links spare
    /// records.
    previous: SlabId,
    next: SlabId,
    class: Class,
    owner: u8,
    slots: u8,
}

impl Slab {
    #[inline]
    fn is_empty(&self) -> bool {
        self.free == u64::MAX >> (64 - self.slots)
    }
}

pub(crate) struct Slabs {
    records: Records<Slab>,
    spare: SlabId,
    /// For each owner and class, the first slab with room.
    with_room: Records<[SlabId; CLASSES]>,
}

impl Slabs {
    pub fn new() -> Self {
        Self { records: Records::new_in(Direct), spare: NONE, with_room: Records::new_in(Direct) }
    }

    pub fn extent_of(&self, id: SlabId) -> ExtentId {
        self.records[id as usize].extent
    }

    /// Makes the records for a new slab, and returns the id that it will have.
    pub fn make_room(&mut self, owner: u8) -> Option<SlabId> {
        self.add_owner(owner)?;
        self.records.try_reserve(1).ok()?;
        Some(if self.spare == NONE { self.records.len() as SlabId } else { self.spare })
    }

    fn add_owner(&mut self, owner: u8) -> Option<()> {
        let owners = self.with_room.len().max(usize::from(owner) + 1);
        self.with_room.try_reserve(owners - self.with_room.len()).ok()?;
        self.with_room.resize(owners, [NONE; CLASSES]);
        Some(())
    }

    /// Adds an empty slab. Needs [`Slabs::make_room`].
    pub fn add(&mut self, extent: ExtentId, start: usize, class: Class, owner: u8) {
        let slots = class.slots() as u8;
        let free = u64::MAX >> (64 - slots);
        let slab = Slab { start, free, extent, previous: NONE, next: NONE, class, owner, slots };
        let id = match self.records.get_mut(self.spare as usize) {
            Some(spare) => std::mem::replace(&mut self.spare, std::mem::replace(spare, slab).next),
            None => {
                self.records.push(slab);
                self.records.len() as SlabId - 1
            }
        };
        self.link(id);
    }

    #[inline]
    pub fn has_room(&self, class: Class, owner: u8) -> bool {
        self.with_room.get(usize::from(owner)).is_some_and(|firsts| firsts[class.index()] != NONE)
    }

    /// Takes a slot from one of the owner's slabs.
    #[inline]
    pub fn take(&mut self, class: Class, owner: u8) -> Option<Slot> {
        let id = self.with_room.get(usize::from(owner))?[class.index()];
        let slab = self.records.get_mut(id as usize)?;
        let index = slab.free.trailing_zeros();
        slab.free &= slab.free - 1;
        let start = slab.start + index as usize * class.size();
        if slab.free == 0 {
            self.unlink(id);
        }
        Some(Slot { start, slab: id, index: index as u8 })
    }

    /// Frees a slot. If that empties its slab, it forgets the slab and returns its extent.
    #[inline]
    pub fn free(&mut self, id: SlabId, index: u8) -> Option<ExtentId> {
        let slab = &mut self.records[id as usize];
        let was_full = slab.free == 0;
        slab.free |= 1 << index;
        let (is_empty, extent) = (slab.is_empty(), slab.extent);
        if was_full {
            self.link(id);
        }
        if !is_empty {
            return None;
        }
        self.unlink(id);
        self.records[id as usize].next = std::mem::replace(&mut self.spare, id);
        Some(extent)
    }

    /// Gives an owner another's slab that has room. Unless it `takes_last`, that one keeps a slab.
    pub fn adopt(&mut self, class: Class, owner: u8, takes_last: bool) -> Option<SlabId> {
        self.add_owner(owner)?;
        let id = self.with_room.iter().find_map(|firsts| {
            let first = firsts[class.index()];
            let second = self.records.get(first as usize)?.next;
            if takes_last { Some(first) } else { (second != NONE).then_some(second) }
        })?;
        self.unlink(id);
        self.records[id as usize].owner = owner;
        self.link(id);
        Some(id)
    }

    fn link(&mut self, id: SlabId) {
        let slab = &mut self.records[id as usize];
        let next = std::mem::replace(&mut self.with_room[usize::from(slab.owner)][slab.class.index()], id);
        (slab.previous, slab.next) = (NONE, next);
        if let Some(next) = self.records.get_mut(next as usize) {
            next.previous = id;
        }
    }

    fn unlink(&mut self, id: SlabId) {
        let Slab { owner, class, previous, next, .. } = self.records[id as usize];
        match self.records.get_mut(previous as usize) {
            Some(previous) => previous.next = next,
            None => self.with_room[usize::from(owner)][class.index()] = next,
        }
        if let Some(next) = self.records.get_mut(next as usize) {
            next.previous = previous;
        }
    }

    /// Panics unless exactly the slabs with room are listed. Returns how many slots are taken.
    #[cfg(test)]
    pub fn validate(&self) -> usize {
        let chain = |first: SlabId| {
            std::iter::successors(self.records.get(first as usize), |slab| {
                self.records.get(slab.next as usize)
            })
        };
        assert!(chain(self.spare).all(Slab::is_empty));
        let mut listed = 0;
        for (owner, firsts) in self.with_room.iter().enumerate() {
            for (class, &first) in firsts.iter().enumerate() {
                let belongs = |slab: &Slab| (slab.owner.into(), slab.class.index()) == (owner, class);
                assert!(chain(first).all(|slab| belongs(slab) && slab.free != 0));
                listed += chain(first).count();
            }
        }
        let full = self.records.iter().filter(|slab| slab.free == 0).count();
        assert_eq!(listed + full + chain(self.spare).count(), self.records.len());
        self.records.iter().map(|slab| usize::from(slab.slots) - slab.free.count_ones() as usize).sum()
    }
}
