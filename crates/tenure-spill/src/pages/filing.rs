//! Gives blocks their pages, and takes them back.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::page::{Page, Presence};
use super::stock::Stock;
use super::table::Table;
use crate::PAGE;
use crate::blocks::Block;
use crate::disk::{Slot, Store, memory};
use crate::mappings::Mappings;

/// A block that would waste much of its last page shares the pages of a *shelf*, which is filled once from its start.
const SHELF_BYTES: usize = 8 * PAGE;
const LEAST_ALIGN: usize = 64;

/// The slot of a page that was freed. It has yet to be cleared.
pub struct Dead {
    pub slot: Slot,
    pub is_resident: bool,
}

pub struct Filing {
    pub store: Store,
    pub table: Table,
    pub stock: Stock,
    pub dead: VecDeque<Dead>,
    /// The unused end of the shelf.
    shelf: Range<usize>,
}

/// Addresses with slots behind them, which are not in the table yet.
#[derive(Default)]
pub struct Mapped {
    pages: Vec<(usize, Slot)>,
    /// The first so many are from the stock.
    resident: usize,
}

fn pages_of(range: Range<usize>) -> impl Iterator<Item = usize> {
    (range.start / PAGE * PAGE..range.end).step_by(PAGE)
}

impl Filing {
    pub fn new(store: Store) -> Self {
        Self { store, table: Table::default(), stock: Stock::default(), dead: VecDeque::new(), shelf: 0..0 }
    }

    /// The bytes in the page cache.
    pub fn cached_bytes(&self) -> usize {
        (self.table.resident() + self.stock.len() + self.resident_dead()) * PAGE
    }

    pub fn resident_dead(&self) -> usize {
        self.dead.iter().filter(|dead| dead.is_resident).count()
    }

    /// Lets the stock have so many pages at most.
    pub fn limit_stock(&mut self, most: usize) {
        self.stock.aim(most);
        self.dead.extend(
            std::iter::from_fn(|| self.stock.pop_surplus()).map(|slot| Dead { slot, is_resident: true }),
        );
    }

    /// Finds room for a block. [`Filing::settle`] must follow.
    pub fn place(&mut self, bytes: usize, align: usize, zeroed: bool) -> io::Result<(usize, Mapped)> {
        let whole = bytes.next_multiple_of(PAGE);
        if whole - bytes <= bytes / 3 {
            return self.map(whole, zeroed);
        }
        let (mut start, mut mapped) =
            (self.shelf.start.next_multiple_of(align.max(LEAST_ALIGN)), Mapped::default());
        if start + bytes > self.shelf.end {
            (start, mapped) = self.map(SHELF_BYTES, true)?;
            self.close_shelf();
            self.shelf = start..start + SHELF_BYTES;
        }
        Ok((start, mapped))
    }

    fn map(&mut self, len: usize, zeroed: bool) -> io::Result<(usize, Mapped)> {
        let range = memory::reserve(len)?;
        let mut slots = self.stock.take(len / PAGE, zeroed);
        let resident = slots.len();
        slots.sort_by_key(Slot::index);
        let mapped = self.store.take(len / PAGE - resident).and_then(|fresh| {
            slots.extend(fresh);
            let pages: Vec<_> = pages_of(range.clone()).zip(slots.iter().cloned()).collect();
            // SAFETY: the addresses are new, and the slots are no other page's.
            unsafe { map_runs(&pages) }.map(|()| (range.start, Mapped { pages, resident }))
        });
        mapped.inspect_err(|_| {
            // SAFETY: nothing has seen the addresses.
            unsafe { memory::unmap(range) };
            self.dead.extend(
                slots.into_iter().enumerate().map(|(at, slot)| Dead { slot, is_resident: at < resident }),
            );
        })
    }

    pub fn settle(&mut self, start: usize, block: &Block, Mapped { pages, resident }: Mapped) {
        let page_at = |address: usize, slot| {
            let offset = address.saturating_sub(start);
            Page::new(slot, block.name.of_page(offset.div_ceil(PAGE)), block.birth + offset as u64)
        };
        for (index, (address, slot)) in pages.into_iter().enumerate() {
            let presence = if index < resident { Presence::Armed } else { Presence::Absent };
            self.table.insert(address, Page { presence, ..page_at(address, slot) });
        }
        if !self.shelf.contains(&start) {
            return;
        }
        let end = start + block.requested;
        for address in pages_of(start..end) {
            let Some(mut page) = self.table.remove(address) else { continue };
            // A page is named after the block that opens it.
            if address >= self.shelf.start {
                page =
                    Page { presence: page.presence, is_blank: page.is_blank, ..page_at(address, page.slot) };
            }
            page.users += 1;
            self.table.insert(address, page);
        }
        self.release(self.shelf.start / PAGE * PAGE..end / PAGE * PAGE);
        self.shelf.start = end;
    }

    pub fn close_shelf(&mut self) {
        let shelf = std::mem::take(&mut self.shelf);
        self.release(shelf);
    }

    pub fn release_all(&mut self) {
        for address in self.table.addresses() {
            self.table.get_mut(address).into_iter().for_each(|page| page.users = 1);
            self.release(address..address + PAGE);
        }
        (self.dead, self.stock) = Default::default();
        self.store.close();
    }

    /// Takes a user from each page that a range touches.
    pub fn release(&mut self, range: Range<usize>) {
        let mut unused = Vec::new();
        for address in pages_of(range) {
            if let Some(page) = self.table.get_mut(address) {
                page.users -= 1;
                unused.extend((page.users == 0).then_some(address));
            }
        }
        for run in unused.chunk_by(|a, b| a + PAGE == *b) {
            let (range, is_adopted) =
                (run[0]..run[0] + run.len() * PAGE, self.table.get(run[0]).is_some_and(|it| it.is_adopted));
            if is_adopted {
                // SAFETY: no block lies on these pages any more.
                unsafe { memory::restore(range) }
                    .unwrap_or_else(|error| crate::last_words::say(&self.store.folder, &error));
            } else {
                // SAFETY: as above.
                unsafe { memory::unmap(range) };
            }
            for page in run.iter().filter_map(|&address| self.table.remove(address)) {
                let is_at_rest = matches!(page.presence, Presence::Armed | Presence::Mapped);
                if is_at_rest && !page.slot.is_frozen() && self.stock.len() < self.stock.target {
                    self.stock.put(page.slot, false);
                } else {
                    self.dead
                        .push_back(Dead { is_resident: page.presence != Presence::Absent, slot: page.slot });
                }
            }
        }
    }

    /// Before a fork: both processes go on with private views of the file, as with any memory. After an error, some may
    /// be shared for good.
    pub fn freeze(&mut self) -> io::Result<()> {
        self.close_shelf();
        let slots =
            self.table.addresses().into_iter().filter_map(|at| Some((at, self.table.get(at)?.slot.clone())));
        let pages: Vec<_> = slots.filter(|(_, slot)| !slot.is_frozen()).collect();
        self.limit_stock(0);
        // Nobody needs these, so they can still be cleared.
        for dead in std::mem::take(&mut self.dead) {
            if dead.slot.is_frozen() { self.dead.push_back(dead) } else { self.store.put(dead.slot) }
        }
        self.store.freeze();
        for &(address, _) in &pages {
            if self.table.get(address).is_some_and(|page| page.presence == Presence::Mapped) {
                self.table.set_presence(address, Presence::Armed);
            }
        }
        let Some((first, last)) = pages.first().zip(pages.last()) else { return Ok(()) };
        let mappings = Mappings::read();
        // SAFETY: each page keeps its slot, which has every write so far.
        unsafe { map_runs(&pages) }?;
        let mappings = mappings.iter().flat_map(|all| all.within(first.0..last.0 + PAGE));
        let mut protected = mappings
            .filter(|it| !it.has_plain_access() && self.table.get(it.range.start / PAGE * PAGE).is_some());
        // SAFETY: they had this access a moment ago.
        protected.try_for_each(|it| unsafe { memory::protect(it.range.clone(), it.access) })
    }
}

/// # Safety
/// As for [`memory::map`].
unsafe fn map_runs(pages: &[(usize, Slot)]) -> io::Result<()> {
    pages.chunk_by(|a, b| a.0 + PAGE == b.0 && b.1.follows(&a.1)).try_for_each(|run| {
        // SAFETY: the caller's promise.
        unsafe { memory::map(run[0].0..run[0].0 + run.len() * PAGE, run[0].1.place()?, run[0].1.is_frozen()) }
    })
}
