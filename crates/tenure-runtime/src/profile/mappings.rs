//! Memory that a program or a library maps for itself.
//!
//! Allocators such as Arrow's and polars's take addresses in bulk and touch them much later, so their `mmap` calls say
//! little. Pages are charged as they become resident.

use std::collections::BTreeMap;
use std::ops::Range;

use tenure_os::page_table::PageTable;
use tenure_os::process;
use tenure_profile::{Change, Content, Place, StackId};

use super::blocks::Block;
use super::journal::Journal;

/// The pages of each aligned run of this size count for one stack.
const CHUNK: usize = 256 << 10;
/// A larger mapping only sets addresses aside, and would take too long to look through.
const MOST_BYTES: usize = 64 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Backing {
    Private,
    Shared,
    /// A private mapping of a file, whose pages count once they have changed.
    File,
}

impl Backing {
    pub fn content(self) -> Content {
        if self == Self::Shared { Content::Shared } else { Content::Pages }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Mapping {
    pub end: usize,
    pub backing: Backing,
    /// What made it.
    pub stack: StackId,
}

/// The chunks of a mapping that have memory: each one's start and resident bytes.
pub type Scan = Vec<(usize, u64)>;

impl Mapping {
    pub fn scan(&self, start: usize, table: Option<PageTable>) -> Scan {
        let (page, mut chunks) = (process::page_size(), Scan::new());
        let mut add =
            |address: usize, bytes: usize| match ((address / CHUNK * CHUNK).max(start), chunks.last_mut()) {
                _ if bytes == 0 => {}
                (chunk, Some(last)) if last.0 == chunk => last.1 += bytes as u64,
                (chunk, _) => chunks.push((chunk, bytes as u64)),
            };
        if self.backing == Backing::File {
            for chunk in (start / CHUNK * CHUNK..self.end).step_by(CHUNK) {
                let part = chunk.max(start)..self.end.min(chunk + CHUNK);
                add(chunk, table.map_or(0, |table| table.anonymous_bytes(part)));
            }
            return chunks;
        }
        let mut address = start;
        process::each_residency(start..self.end, |mut flags| {
            while !flags.is_empty() {
                let (run, rest) = flags.split_at(flags.len().min((CHUNK - address % CHUNK).div_ceil(page)));
                add(address, page * run.iter().map(|&flag| usize::from(flag & 1)).sum::<usize>());
                (address, flags) = (address + run.len() * page, rest);
            }
        });
        chunks
    }
}

#[derive(Default)]
pub struct Mappings {
    /// By their starts.
    all: BTreeMap<usize, Mapping>,
    /// Each chunk's stack and bytes.
    charged: BTreeMap<usize, (StackId, u64)>,
    /// Shared memory can be there without being in this process's RSS.
    pub has_new_shared: bool,
}

impl Mappings {
    pub fn list(&self) -> Vec<(usize, Mapping)> {
        self.all.iter().map(|(&start, &mapping)| (start, mapping)).collect()
    }

    pub fn at(&self, address: usize) -> Option<Mapping> {
        self.all.range(..=address).next_back().map(|(_, &mapping)| mapping).filter(|it| address < it.end)
    }

    /// The mapping that an address lies in, unless it may be an allocator's.
    pub fn block_at(&self, address: usize) -> Option<Block> {
        let (&start, mapping) = self.all.range(..=address).next_back()?;
        let is_one_block = mapping.backing == Backing::Shared && address < mapping.end;
        is_one_block.then(|| Block { stack: mapping.stack, bytes: (mapping.end - start) as u64 })
    }

    /// Nothing is mapped there yet.
    pub fn add(&mut self, start: usize, mapping: Mapping) {
        if mapping.end - start <= MOST_BYTES {
            self.has_new_shared |= mapping.backing == Backing::Shared;
            self.all.insert(start, mapping);
        }
    }

    pub fn remove(&mut self, journal: &mut Journal, range: Range<usize>) {
        let overlapping = self.all.range(..range.end).rev().take_while(|(_, it)| it.end > range.start);
        for (start, mapping) in overlapping.map(|(&start, &mapping)| (start, mapping)).collect::<Vec<_>>() {
            self.all.remove(&start);
            self.all
                .extend((start < range.start).then_some((start, Mapping { end: range.start, ..mapping })));
            self.all.extend((range.end < mapping.end).then_some((range.end, mapping)));
        }
        let mut changes = Changes::default();
        self.charged
            .extract_if(range, |_, _| true)
            .for_each(|(_, (stack, bytes))| changes.add(stack, -(bytes as i64)));
        changes.record(journal);
    }

    /// Takes in scans of mappings. `running` is to blame for private pages that are new, if it is known. Returns their bytes.
    pub fn update(
        &mut self,
        journal: &mut Journal,
        scans: Vec<(usize, Mapping, Scan)>,
        mut running: impl FnMut(&mut Journal) -> Option<StackId>,
    ) -> u64 {
        let (mut changes, mut blamed, mut gained) = (Changes::default(), None, 0);
        for (start, mapping, scan) in
            scans.into_iter().filter(|(start, it, _)| self.all.get(start) == Some(it))
        {
            let is_gone = |chunk: &usize, _: &mut _| scan.binary_search_by_key(chunk, |it| it.0).is_err();
            for (_, (stack, bytes)) in self.charged.extract_if(start..mapping.end, is_gone) {
                changes.add(stack, -(bytes as i64));
            }
            for &(chunk, bytes) in &scan {
                let (stack, known) = self.charged.entry(chunk).or_insert_with(|| match mapping.backing {
                    Backing::Private => {
                        (blamed.get_or_insert_with(|| running(journal)).unwrap_or(mapping.stack), 0)
                    }
                    _ => (mapping.stack, 0),
                });
                gained += bytes.saturating_sub(*known);
                changes.add(*stack, bytes as i64 - std::mem::replace(known, bytes) as i64);
            }
        }
        changes.record(journal);
        gained
    }
}

#[derive(Default)]
struct Changes(BTreeMap<StackId, i64>);

impl Changes {
    fn add(&mut self, stack: StackId, bytes: i64) {
        if bytes != 0 {
            *self.0.entry(stack).or_default() += bytes;
        }
    }

    /// Losses come first, so that the timeline gets no false peak.
    fn record(self, journal: &mut Journal) {
        let mut changes: Vec<_> = self.0.into_iter().filter(|change| change.1 != 0).collect();
        changes.sort_by_key(|change| change.1);
        for (stack, bytes) in changes {
            journal.change(Change { place: Place::Process, stack, bytes, blocks: (bytes > 0).into() });
        }
    }
}
