//! The memory calls of Linux.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
/// Without this a move would leave a hole that another thread's `mmap` could take.
const MREMAP_DONTUNMAP: c_int = 4;

pub(super) fn base_page() -> usize {
    // SAFETY: the call only reads a value.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(super) fn address_space_is_limited() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY }
}

/// New addresses with no access, which the kernel charges for only when access is allowed.
pub(super) fn reserve(bytes: usize, align: usize) -> io::Result<NonNull<u8>> {
    let padded = bytes.saturating_add(align.saturating_sub(base_page()));
    // SAFETY: the kernel picks unused addresses.
    let start = mapped(unsafe { libc::mmap(ptr::null_mut(), padded, libc::PROT_NONE, ANONYMOUS, -1, 0) })?;
    let aligned = start.next_multiple_of(align);
    Pages(start..aligned).unmap();
    Pages(aligned + bytes..start + padded).unmap();
    NonNull::new(ptr::with_exposed_provenance_mut(aligned)).ok_or(io::ErrorKind::OutOfMemory.into())
}

fn mapped(result: *mut c_void) -> io::Result<usize> {
    if result == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(result.expose_provenance()) }
}

/// Base pages of our own. Calls on an empty range do nothing.
pub(super) struct Pages(Range<usize>);

impl Pages {
    /// # Safety
    /// The range came from [`reserve`], and nothing relies on what the methods then called destroy.
    pub unsafe fn new(range: Range<usize>) -> Self {
        Self(range)
    }

    /// # Safety
    /// As for [`Pages::new`].
    pub unsafe fn at(start: NonNull<u8>, bytes: usize) -> Self {
        Self(start.addr().get()..start.addr().get() + bytes)
    }

    fn start(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0.start)
    }

    fn call(&self, call: impl FnOnce(*mut c_void, usize) -> c_int) -> io::Result<()> {
        if self.0.is_empty() || call(self.start(), self.0.len()) == 0 {
            return Ok(());
        }
        Err(io::Error::last_os_error())
    }

    fn advise(&self, advice: c_int) -> io::Result<()> {
        // SAFETY: the pages are ours.
        self.call(|start, bytes| unsafe { libc::madvise(start, bytes, advice) })
    }

    fn map_reservation(&self, flag: c_int) -> io::Result<()> {
        // SAFETY: the pages are ours.
        let map =
            |start, bytes| unsafe { libc::mmap(start, bytes, libc::PROT_NONE, ANONYMOUS | flag, -1, 0) };
        self.call(|start, bytes| c_int::from(map(start, bytes) == libc::MAP_FAILED))
    }

    pub fn allow_access(&self) -> io::Result<()> {
        // SAFETY: the pages are ours.
        self.call(|start, bytes| unsafe { libc::mprotect(start, bytes, libc::PROT_READ | libc::PROT_WRITE) })
    }

    /// Only a hint: huge pages may be off.
    pub fn set_huge(&self, huge: bool) {
        let _ = self.advise(if huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE });
    }

    /// Only a hint: without it a fork is merely slower.
    pub fn set_wipe_on_fork(&self, wipe: bool) {
        let _ = self.advise(if wipe { libc::MADV_WIPEONFORK } else { libc::MADV_KEEPONFORK });
    }

    /// Frees the memory. The pages then read as zero.
    pub fn discard(&self) -> io::Result<()> {
        self.advise(libc::MADV_DONTNEED)
    }

    /// Frees the memory and takes access away.
    pub fn replace_with_reservation(&self) -> io::Result<()> {
        self.map_reservation(libc::MAP_FIXED)
    }

    pub fn unmap(self) {
        // SAFETY: the pages are ours.
        let _ = self.call(|start, bytes| unsafe { libc::munmap(start, bytes) });
    }

    /// Whether all of at most 2 MiB is in memory.
    pub fn is_resident(&self) -> bool {
        let mut flags = [1u8; 512];
        // SAFETY: there is a flag for each base page, as the length is checked and they are 4 KiB or more.
        let query = |start, bytes| unsafe { libc::mincore(start, bytes, flags.as_mut_ptr()) };
        self.0.len() <= 512 * 4096
            && self.call(query).is_ok()
            && flags.iter().fold(1, |all, flag| all & flag) == 1
    }

    /// On success these pages read as zero. On failure the target does, and these keep their memory
    /// or read as zero.
    pub fn move_to(&self, target: &Self) -> io::Result<()> {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | MREMAP_DONTUNMAP;
        // SAFETY: both ranges are ours, and the same length.
        let moved =
            unsafe { libc::mremap(self.start(), self.0.len(), target.0.len(), flags, target.start()) };
        // The kernel may have unmapped the target, or moved a part, before it failed.
        mapped(moved).map(drop).inspect_err(|_| drop(target.replace_with_reservation()))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Moves {
    Refused,
    WithinAMapping,
    AcrossMappings,
}

/// Which moves the kernel makes. It is asked once, on scratch pages, because a refused move may
/// already have unmapped its target.
pub(super) fn moves() -> Moves {
    const ANSWERS: [Moves; 3] = [Moves::Refused, Moves::WithinAMapping, Moves::AcrossMappings];
    static KNOWN: AtomicU8 = AtomicU8::new(u8::MAX);
    ANSWERS.get(usize::from(KNOWN.load(Relaxed))).copied().unwrap_or_else(|| {
        let answer = probe().unwrap_or(Moves::Refused);
        KNOWN.store(answer as u8, Relaxed);
        answer
    })
}

fn probe() -> io::Result<Moves> {
    let page = base_page();
    let start = reserve(4 * page, page)?.addr().get();
    let pages = |range: Range<usize>| Pages(start + range.start * page..start + range.end * page);
    let move_pages = |count| {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | MREMAP_DONTUNMAP;
        // SAFETY: all four pages are scratch.
        mapped(unsafe {
            libc::mremap(pages(0..0).start(), count * page, count * page, flags, pages(2..2).start())
        })
    };
    let answer = pages(0..1).allow_access().and_then(|()| move_pages(1)).map(|_| match move_pages(2) {
        Ok(_) => Moves::AcrossMappings,
        Err(_) => Moves::WithinAMapping,
    });
    // After a refusal the target's addresses may be another thread's, so they are left alone.
    pages(0..if matches!(answer, Ok(Moves::AcrossMappings)) { 4 } else { 2 }).unmap();
    answer
}
