//! The memory calls of Linux.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use tenure_os::process::{page_size as base_page, read_setting};

/// The huge page of x86-64, and of Arm with 4 KiB base pages. Elsewhere it is only a unit of work.
pub(super) const PAGE: usize = 2 << 20;

pub(super) const ACCESS: c_int = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
/// With this the source of a move stays ours, even if the move fails halfway.
const MREMAP_DONTUNMAP: c_int = 4;

/// With larger base pages, huge ones are far larger than ours.
pub(super) fn has_huge_pages() -> bool {
    base_page() == 4096
        && read_setting("/sys/kernel/mm/transparent_hugepage/enabled", &mut [0; 64])
            .is_none_or(|setting| !setting.contains("[never]"))
}

/// New addresses with no access, which the kernel charges for only when access is allowed.
pub(super) fn reserve(bytes: usize, align: usize) -> io::Result<NonNull<u8>> {
    let padded = bytes.saturating_add(align.saturating_sub(base_page()));
    // SAFETY: the kernel picks unused addresses.
    let start = mapped(unsafe { libc::mmap(ptr::null_mut(), padded, libc::PROT_NONE, ANONYMOUS, -1, 0) })?;
    let aligned = start.next_multiple_of(align);
    let _ = Mapped(start..aligned).unmap();
    let _ = Mapped(aligned + bytes..start + padded).unmap();
    NonNull::new(ptr::with_exposed_provenance_mut(aligned)).ok_or(io::ErrorKind::OutOfMemory.into())
}

/// Maps exactly these addresses. It fails with `AlreadyExists` if any of them is mapped.
pub(super) fn map_unless_taken(range: Range<usize>, access: c_int) -> io::Result<()> {
    let (wanted, flags) = (ptr::without_provenance_mut(range.start), ANONYMOUS | libc::MAP_FIXED_NOREPLACE);
    // SAFETY: with this flag the call replaces nothing.
    let start = mapped(unsafe { libc::mmap(wanted, range.len(), access, flags, -1, 0) })?;
    if start == range.start {
        return Ok(());
    }
    // Before Linux 4.17 the address is only a hint.
    let _ = Mapped(start..start + range.len()).unmap();
    Err(io::ErrorKind::AlreadyExists.into())
}

fn mapped(result: *mut c_void) -> io::Result<usize> {
    if result == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(result.expose_provenance()) }
}

/// Base pages of our own. Calls on an empty range do nothing.
pub(super) struct Mapped(Range<usize>);

impl Mapped {
    /// # Safety
    /// We mapped the range, and nothing relies on what the methods then called destroy.
    pub unsafe fn new(range: Range<usize>) -> Self {
        Self(range)
    }

    /// # Safety
    /// As for [`Mapped::new`].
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

    pub fn allow_access(&self) -> io::Result<()> {
        // SAFETY: the pages are ours.
        self.call(|start, bytes| unsafe { libc::mprotect(start, bytes, ACCESS) })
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

    /// Lets the kernel take the memory when it needs it. Until they are written, the pages may turn to zero.
    pub fn free_lazily(&self) -> io::Result<()> {
        self.advise(libc::MADV_FREE)
    }

    /// Splits the huge page that these are a part of. Unless it is split, discarding a part lowers RSS
    /// and frees nothing.
    pub fn split_huge_page(&self) {
        let _ = self.advise(libc::MADV_COLD);
    }

    /// Frees the memory and takes access away.
    pub fn replace_with_reservation(&self) -> io::Result<()> {
        let flags = ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the pages are ours.
        let map = |start, bytes| unsafe { libc::mmap(start, bytes, libc::PROT_NONE, flags, -1, 0) };
        self.call(|start, bytes| c_int::from(map(start, bytes) == libc::MAP_FAILED))
    }

    pub fn unmap(&self) -> io::Result<()> {
        // SAFETY: the pages are ours.
        self.call(|start, bytes| unsafe { libc::munmap(start, bytes) })
    }

    /// These pages stay mapped, and read as zero. After a failure they have their contents, the target may be
    /// unmapped, and no more moves are made.
    pub fn move_to(&self, target: &Self) -> io::Result<()> {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | MREMAP_DONTUNMAP;
        let bytes = self.0.len();
        // SAFETY: both ranges are ours, and the same length.
        let error = match mapped(unsafe { libc::mremap(self.start(), bytes, bytes, flags, target.start()) }) {
            Ok(start) if start == target.0.start => return Ok(()),
            // Some libraries wrap the call and drop its target.
            Ok(elsewhere) => {
                if elsewhere != self.0.start {
                    // SAFETY: both are mappings of ours, and apart.
                    unsafe {
                        self.start().copy_from_nonoverlapping(ptr::with_exposed_provenance(elsewhere), bytes)
                    };
                    let _ = Self(elsewhere..elsewhere + bytes).unmap();
                }
                io::ErrorKind::Unsupported.into()
            }
            Err(error) => error,
        };
        KNOWN_MOVES.store(Moves::Refused as u8, Relaxed);
        Err(error)
    }
}

static KNOWN_MOVES: AtomicU8 = AtomicU8::new(u8::MAX);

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
    if KNOWN_MOVES.load(Relaxed) == u8::MAX {
        KNOWN_MOVES.store(probe().unwrap_or(Moves::Refused) as u8, Relaxed);
    }
    ANSWERS[usize::from(KNOWN_MOVES.load(Relaxed))]
}

fn probe() -> io::Result<Moves> {
    let page = base_page();
    let start = reserve(4 * page, page)?.addr().get();
    let pages = |range: Range<usize>| Mapped(start + range.start * page..start + range.end * page);
    let moves = |count| pages(0..count).move_to(&pages(2..2 + count));
    let answer = pages(0..1).allow_access().and_then(|()| moves(1)).map(|()| match moves(2) {
        Ok(()) => Moves::AcrossMappings,
        Err(_) => Moves::WithinAMapping,
    });
    // After a refusal the target's addresses may be another thread's, so they are left alone.
    let _ = pages(0..if matches!(answer, Ok(Moves::AcrossMappings)) { 4 } else { 2 }).unmap();
    answer
}
