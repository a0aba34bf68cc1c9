//! What the kernel says of this process, and allows it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::syscalls::base_page;

/// The start of a small file, read without allocating.
pub(super) fn read_setting<'a>(path: &str, text: &'a mut [u8; 64]) -> Option<&'a str> {
    let length = File::open(path).ok()?.read(text).ok()?;
    str::from_utf8(&text[..length]).ok()
}

/// A collapse would ignore the administrator's "never", so we look. With larger base pages, huge ones
/// are far larger than ours.
pub(super) fn has_huge_pages() -> bool {
    base_page() == 4096
        && read_setting("/sys/kernel/mm/transparent_hugepage/enabled", &mut [0; 64])
            .is_none_or(|setting| !setting.contains("[never]"))
}

/// The lesser of `ulimit -v` and `ulimit -d`.
pub(super) fn address_limit() -> Option<usize> {
    let limit_of = |resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only writes to `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur
    };
    let least = limit_of(libc::RLIMIT_AS).min(limit_of(libc::RLIMIT_DATA));
    least.try_into().ok().filter(|_| least != libc::RLIM_INFINITY)
}

pub(super) fn peak_resident_bytes() -> usize {
    // SAFETY: a zeroed `rusage` is valid, and the call only writes to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_maxrss as usize * 1024
    }
}

/// The kernel's record of each base page of the process.
pub(super) struct PageTable(File);

impl PageTable {
    pub fn open() -> Option<Self> {
        File::open("/proc/self/pagemap").ok().map(Self)
    }

    /// How much of at most 2 MiB is resident, and shared with no other process.
    pub fn private_bytes(&self, range: Range<usize>) -> usize {
        const PRESENT_AND_EXCLUSIVE: u64 = 1 << 63 | 1 << 56;
        let (page, mut entries) = (base_page(), [0u64; 512]);
        let entries = &mut entries[..range.len() / page];
        let offset = range.start / page * size_of::<u64>();
        if self.0.read_exact_at(bytemuck::cast_slice_mut(entries), offset as u64).is_err() {
            return 0;
        }
        entries.iter().filter(|&entry| entry & PRESENT_AND_EXCLUSIVE == PRESENT_AND_EXCLUSIVE).count() * page
    }
}
