//! The kernel's record of each base page of the process. Nothing here allocates.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use super::process::page_size;

pub const PATH: &str = "/proc/self/pagemap";

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_OR_SHARED: u64 = 1 << 61;
const ENTRIES: usize = 512;

/// The open file at [`PATH`].
#[derive(Clone, Copy)]
pub struct PageTable<'a>(pub &'a File);

impl PageTable<'_> {
    /// How much of a range is resident, and backed by no file. In a private mapping of one, that is what has changed.
    pub fn anonymous_bytes(self, range: Range<usize>) -> usize {
        let mut pages = 0;
        self.each_entry(range, |_, entry| {
            pages += usize::from(entry & (PRESENT | FILE_OR_SHARED) == PRESENT)
        });
        pages * page_size()
    }

    /// Whether a private mapping is known to hold nothing of its own here, in memory or in swap.
    pub fn is_unchanged(self, range: Range<usize>) -> bool {
        let mut is_unchanged = true;
        let note = |_, entry| is_unchanged &= entry & (PRESENT | SWAPPED) == 0 || entry & FILE_OR_SHARED != 0;
        self.each_entry(range, note).is_some() && is_unchanged
    }

    /// Calls back with each part of a range that is mapped, in order.
    pub fn each_present(self, range: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        if self.scan(range.clone(), &mut visit).is_none() {
            let page = page_size();
            self.each_entry(range, |at, entry| {
                if entry & PRESENT != 0 {
                    visit(at..at + page);
                }
            });
        }
    }

    /// `PAGEMAP_SCAN` skips empty tables, which makes it ten times as fast as reading. It needs Linux 6.7.
    fn scan(self, range: Range<usize>, visit: &mut impl FnMut(Range<usize>)) -> Option<()> {
        const PAGEMAP_SCAN: u32 = 0xc060_6610;
        const PAGE_IS_PRESENT: u64 = 1 << 3;
        let (mut start, end, mut regions) = (range.start as u64, range.end as u64, [[0u64; 3]; 64]);
        while start < end {
            let (list, most) = (regions.as_mut_ptr().expose_provenance() as u64, regions.len() as u64);
            let mut query = [96, 0, start, end, 0, list, most, 0, 0, PAGE_IS_PRESENT, 0, PAGE_IS_PRESENT];
            // SAFETY: that is the layout of `pm_scan_arg`. The call writes only to it and to the regions.
            let found = unsafe { libc::ioctl(self.0.as_raw_fd(), PAGEMAP_SCAN as _, query.as_mut_ptr()) };
            regions[..found.try_into().ok()?].iter().for_each(|it| visit(it[0] as usize..it[1] as usize));
            start = query[4];
        }
        Some(())
    }

    fn each_entry(self, range: Range<usize>, mut visit: impl FnMut(usize, u64)) -> Option<()> {
        let (page, mut buffer) = (page_size(), [[0; size_of::<u64>()]; ENTRIES]);
        let pages = range.start / page..range.end / page;
        for first in pages.clone().step_by(ENTRIES) {
            let entries = &mut buffer[..ENTRIES.min(pages.end - first)];
            self.0.read_exact_at(entries.as_flattened_mut(), (first * size_of::<u64>()) as u64).ok()?;
            (first..).zip(entries).for_each(|(index, entry)| visit(index * page, u64::from_ne_bytes(*entry)));
        }
        Some(())
    }
}
