//! The live large blocks, wherever they lie.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::budget::Budget;
use crate::policy::{Name, Sites};
use crate::{PAGE, Site};

const CHURN_TIME: Duration = Duration::from_millis(200);

pub struct Block {
    pub requested: usize,
    /// Its size, if it was born in the file.
    pub filed: Option<usize>,
    pub name: Name,
    /// The bytes that were allocated before it.
    pub birth: u64,
    /// Of a block of the pool's: the whole pages that could move to the file, and have not.
    pub adoptable: Range<usize>,
}

/// The whole pages in a range.
pub fn whole_pages(range: Range<usize>) -> Range<usize> {
    let start = range.start.next_multiple_of(PAGE);
    start..start.max(range.end / PAGE * PAGE)
}

#[derive(Default)]
pub struct Blocks {
    by_address: foldhash::HashMap<usize, Block>,
    /// The addresses of two kinds of block, by birth. One is young until a horizon of bytes has been allocated after it.
    young: BTreeMap<u64, usize>,
    adoptable: BTreeMap<u64, usize>,
    pub adoptable_bytes: usize,
    /// The most adoptable bytes of a block that has just come or gone, and when that was.
    churn: Option<(usize, Instant)>,
    pub sites: Sites,
    pub allocated: u64,
}

impl Blocks {
    pub fn get(&self, address: usize) -> Option<&Block> {
        self.by_address.get(&address)
    }

    /// The requested and the allocated size.
    pub fn filed_sizes(&self, address: usize) -> Option<(usize, usize)> {
        self.get(address).and_then(|block| Some((block.requested, block.filed?)))
    }

    pub fn add(
        &mut self,
        address: usize,
        bytes: usize,
        site: Site,
        is_filed: bool,
        budget: &Budget,
    ) -> &Block {
        let (birth, name, horizon) = (self.allocated, self.sites.name(site), budget.room() as u64 / 2);
        self.allocated += bytes as u64;
        while let Some(oldest) = self.young.first_entry().filter(|it| it.key() + horizon < birth) {
            self.sites.learn(self.by_address[&oldest.remove()].name, false);
        }
        self.young.insert(birth, address);
        let block =
            Block { requested: bytes, filed: is_filed.then_some(bytes), name, birth, adoptable: 0..0 };
        self.by_address.insert(address, block);
        self.resize(address, bytes);
        &self.by_address[&address]
    }

    /// It must have no adopted page.
    pub fn resize(&mut self, address: usize, bytes: usize) {
        if let Some(block) = self.by_address.get_mut(&address) {
            block.requested = bytes;
            if block.filed.is_none() {
                self.set_adoptable(address, whole_pages(address..address + bytes));
            }
        }
    }

    pub fn set_adoptable(&mut self, address: usize, pages: Range<usize>) {
        let Some(block) = self.by_address.get_mut(&address) else { return };
        self.adoptable_bytes = self.adoptable_bytes + pages.len() - block.adoptable.len();
        match (block.adoptable.is_empty(), pages.is_empty()) {
            (true, false) => _ = self.adoptable.insert(block.birth, address),
            (false, true) => _ = self.adoptable.remove(&block.birth),
            _ => {}
        }
        block.adoptable = pages;
    }

    pub fn remove(&mut self, address: usize) -> Option<Block> {
        let block = self.by_address.remove(&address)?;
        self.adoptable.remove(&block.birth);
        self.adoptable_bytes -= block.adoptable.len();
        self.note_churn(block.adoptable.len());
        if self.young.remove(&block.birth).is_some() {
            self.sites.learn(block.name, true);
        }
        self.sites.release(block.name);
        Some(block)
    }

    pub fn note_churn(&mut self, bytes: usize) {
        if bytes >= self.churn().max(PAGE) {
            self.churn = Some((bytes, Instant::now()));
        }
    }

    /// So much may be on its way between the pool's idle memory and the blocks here, and counted in neither.
    pub fn churn(&self) -> usize {
        self.churn.filter(|it| it.1.elapsed() < CHURN_TIME).map_or(0, |it| it.0)
    }

    /// The blocks with adoptable pages, from the oldest.
    pub fn adoptable(&self) -> impl Iterator<Item = (usize, &Block)> {
        self.adoptable.values().map(|&address| (address, &self.by_address[&address]))
    }

    /// The adoptable bytes of those that are not expected to be freed soon.
    pub fn lasting_adoptable_bytes(&self) -> usize {
        let lasts =
            |block: &Block| !self.young.contains_key(&block.birth) || !self.sites.is_brief(block.name.site);
        self.adoptable().filter(|(_, block)| lasts(block)).map(|(_, block)| block.adoptable.len()).sum()
    }
}
