//! The calls that change mappings. They go straight to the kernel, since `mmap` may lead to tenure.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MsyncFlags, ProtFlags};
use tenure_os::process::resident_bytes;

use crate::PAGE;

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// Sets whole pages of addresses aside.
pub fn reserve(len: usize) -> io::Result<Range<usize>> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel picks unused addresses, and only those are given back.
    unsafe {
        let low =
            mm::mmap_anonymous(ptr::null_mut(), len + PAGE, ProtFlags::empty(), flags)?.expose_provenance();
        // The highest place adjoins the mapping before it, so that one scan covers both.
        let start = (low + PAGE) / PAGE * PAGE;
        unmap(low..start);
        unmap(start + len..low + len + PAGE);
        Ok(start..start + len)
    }
}

/// Maps the slots from an offset on.
///
/// # Safety
/// The range is ours, and the slots hold what it holds. Nothing else writes there, unless through these very slots.
pub unsafe fn map(range: Range<usize>, (file, offset): (&File, u64), is_private: bool) -> io::Result<()> {
    let sharing = if is_private { MapFlags::PRIVATE | MapFlags::NORESERVE } else { MapFlags::SHARED };
    // SAFETY: the caller's promise.
    unsafe { mm::mmap(pointer(range.start), range.len(), ACCESS, sharing | MapFlags::FIXED, file, offset) }?;
    advise_whole_pages(range);
    Ok(())
}

/// A fault then reads its page as one huge folio, which costs a tenth of 512 small ones, and reads no further.
fn advise_whole_pages(range: Range<usize>) {
    for advice in [Advice::LinuxHugepage, Advice::Random] {
        // SAFETY: neither changes any contents.
        let _ = unsafe { mm::madvise(pointer(range.start), range.len(), advice) };
    }
}

/// It is never written, so it takes no memory, nor room in the library's file.
pub fn zeros() -> &'static [u8; PAGE] {
    static mut ZEROS: [u8; PAGE] = [0; PAGE];
    // SAFETY: nothing else names it.
    unsafe { &*ptr::addr_of!(ZEROS) }
}

/// Copies a page of memory to a slot.
///
/// # Safety
/// Nothing writes to the page meanwhile.
pub unsafe fn copy(page: usize, (file, offset): (&File, u64)) -> io::Result<()> {
    // SAFETY: the kernel checks the range.
    match unsafe { libc::pwrite64(file.as_raw_fd(), pointer(page), PAGE, offset as _) } {
        -1 => Err(io::Error::last_os_error()),
        written if written as usize == PAGE => Ok(()),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}

/// # Safety
/// The range is ours, and nothing uses it afterwards.
pub unsafe fn unmap(range: Range<usize>) {
    // SAFETY: the caller's promise.
    let _ = unsafe { mm::munmap(pointer(range.start), range.len()) };
}

/// Makes a range untouched anonymous memory, on base pages.
///
/// # Safety
/// The range is ours, and nothing needs its contents.
pub unsafe fn restore(range: Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        mm::mmap_anonymous(pointer(range.start), range.len(), ACCESS, MapFlags::PRIVATE | MapFlags::FIXED)?;
        let _ = mm::madvise(pointer(range.start), range.len(), Advice::LinuxNoHugepage);
    }
    Ok(())
}

/// Takes a page out of the page table, so that its next touch shows there. False if the program has locked it.
///
/// # Safety
/// It maps a slot, and holds nothing that the slot lacks.
pub unsafe fn arm(page: usize) -> bool {
    // SAFETY: the next touch finds the same bytes.
    unsafe { mm::madvise(pointer(page), PAGE, Advice::LinuxDontNeed) }.is_ok()
}

/// # Safety
/// The program had given the range this access.
pub unsafe fn protect(range: Range<usize>, access: MprotectFlags) -> io::Result<()> {
    // SAFETY: the caller's promise.
    Ok(unsafe { mm::mprotect(pointer(range.start), range.len(), access) }?)
}

pub fn is_locked(page: usize) -> bool {
    // SAFETY: Linux does nothing for these flags but to check the mappings.
    unsafe { mm::msync(pointer(page), PAGE, MsyncFlags::ASYNC | MsyncFlags::INVALIDATE) }.is_err()
}

/// A mapping of one slot for our own use, so that the program's shows only the program's touches.
pub struct Alias(Range<usize>);

impl Alias {
    pub fn new(file: &File, offset: u64) -> io::Result<Self> {
        // SAFETY: the kernel picks unused addresses.
        let start = unsafe { mm::mmap(ptr::null_mut(), PAGE, ACCESS, MapFlags::SHARED, file, offset) }?;
        Ok(Self(start.expose_provenance()..start.addr() + PAGE))
    }

    /// Faults its start in, with an error in place of a signal. Returns whether its end has come too.
    pub fn touch(&self) -> bool {
        advise_whole_pages(self.0.clone());
        // SAFETY: it only reads.
        let _ = unsafe { mm::madvise(pointer(self.0.start), 1, Advice::LinuxPopulateRead) };
        resident_bytes(self.0.end - tenure_os::process::page_size()..self.0.end) > 0
    }

    pub fn touch_to_write(&self) {
        advise_whole_pages(self.0.clone());
        // SAFETY: it changes no byte.
        let _ = unsafe { mm::madvise(pointer(self.0.start), PAGE, Advice::LinuxPopulateWrite) };
    }

    /// Like [`write_back`], but it also waits for the file system's journal.
    pub fn write_back(&self) -> io::Result<()> {
        // SAFETY: it changes no byte.
        Ok(unsafe { mm::msync(pointer(self.0.start), PAGE, MsyncFlags::SYNC) }?)
    }

    pub fn resident_bytes(&self) -> usize {
        resident_bytes(self.0.clone())
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        // SAFETY: nothing refers into it.
        unsafe { unmap(self.0.clone()) };
    }
}

/// Writes a slot's changes and waits for them. It reports any write of the file's that has failed.
pub fn write_back(file: &File, offset: u64) -> io::Result<()> {
    let flags =
        libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes no pointer.
    match unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, PAGE as _, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// How much of a range has yet to be written. `None` before Linux 6.5.
pub fn dirty_bytes(file: &File, offset: u64, len: u64) -> Option<usize> {
    const SYS_CACHESTAT: libc::c_long = 451;
    let (range, mut counts) = ([offset, len], [0u64; 5]);
    // SAFETY: those are the layouts of `cachestat_range` and `cachestat`.
    let status =
        unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), &raw const range, &raw mut counts, 0) };
    (status == 0).then(|| (counts[1] + counts[2]) as usize * tenure_os::process::page_size())
}
