//! Tells the places in a program that allocate apart, and learns whether their blocks are brief.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::Site;

const MOST_SITES: usize = 1 << 16;
/// A site forgets half of what it knows after this many blocks.
const MEMORY: u32 = 256;

/// Names a page in the same way on each turn of a loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name {
    pub site: Site,
    /// The lowest number that no live block of the site had.
    ordinal: u32,
    page: u32,
}

impl Name {
    pub fn of_page(self, page: usize) -> Self {
        Self { page: page as u32, ..self }
    }

    pub fn has_block_of(self, other: Self) -> bool {
        self.of_page(0) == other.of_page(0)
    }
}

/// Unwinding is too slow, and sees only an interpreter. How deep the stack was in the last few calls says as much.
pub fn current_site(bytes: usize) -> Site {
    thread_local! {
        static DEPTHS: Cell<[usize; 3]> = const { Cell::new([0; 3]) };
    }
    let (depth, before) = ((&raw const bytes).addr(), DEPTHS.get());
    DEPTHS.set([depth, before[0], before[1]]);
    Site(FixedState::default().hash_one((before.map(|it| it.wrapping_sub(depth)), bytes.ilog2() / 4)))
}

#[derive(Default)]
struct Record {
    brief: u32,
    lasting: u32,
    ordinals: u32,
    free_ordinals: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Sites(foldhash::HashMap<Site, Record>);

impl Sites {
    /// Whether its blocks are freed before they would go to disk.
    pub fn is_brief(&self, site: Site) -> bool {
        self.0.get(&site).is_some_and(|record| record.brief > 3 * record.lasting)
    }

    pub fn name(&mut self, site: Site) -> Name {
        if self.0.len() >= MOST_SITES {
            self.0.clear();
        }
        let record = self.0.entry(site).or_default();
        let ordinal = record.free_ordinals.pop_first().unwrap_or(record.ordinals);
        record.ordinals = record.ordinals.max(ordinal + 1);
        Name { site, ordinal, page: 0 }
    }

    pub fn release(&mut self, name: Name) {
        self.0.get_mut(&name.site).map(|record| record.free_ordinals.insert(name.ordinal));
    }

    pub fn learn(&mut self, name: Name, was_brief: bool) {
        let Some(record) = self.0.get_mut(&name.site) else { return };
        *(if was_brief { &mut record.brief } else { &mut record.lasting }) += 1;
        if record.brief + record.lasting > MEMORY {
            (record.brief, record.lasting) = (record.brief / 2, record.lasting / 2);
        }
    }
}
