//! Host memory straight from Linux.

mod mappings;
mod syscalls;

use std::alloc::Layout;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::{Backend, Geometry, Paging};
use crate::Place;
use syscalls::{Pages, base_page};

/// The huge page of x86-64, and of Arm with 4 KiB base pages. Elsewhere it is only a unit of work.
const PAGE: usize = 2 << 20;

/// Host memory from Linux: reserved addresses, huge pages, and pages that move without a copy.
///
/// It still works where the kernel refuses huge pages or moves.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Host;

impl Host {
    /// The back end.
    pub fn new() -> Self {
        Self
    }
}

/// Splits a range into the part of a page before its whole pages, those, and the part after them.
fn split_at_pages(at: NonNull<u8>, bytes: usize) -> [Range<usize>; 3] {
    let (start, end) = (at.addr().get(), at.addr().get() + bytes);
    let first = start.next_multiple_of(PAGE).min(end);
    let last = (end / PAGE * PAGE).max(first);
    [start..first, first..last, last..end]
}

/// The page around a part of one.
fn enclosing(part: &Range<usize>) -> Range<usize> {
    if part.is_empty() { part.clone() } else { part.start / PAGE * PAGE..part.end.next_multiple_of(PAGE) }
}

/// # Safety
/// As for [`Paging::commit`].
unsafe fn commit(at: NonNull<u8>, bytes: usize, huge: bool) -> io::Result<()> {
    let [head, whole, tail] = split_at_pages(at, bytes);
    // Settings change only for whole pages, so that each page stays in one mapping and can move.
    // A page in part must not be huge, or one touch would bring in all of it.
    for (range, huge) in [(whole, huge), (enclosing(&head), false), (enclosing(&tail), false)] {
        // SAFETY: the range is in our reservation, and these calls keep its contents.
        let pages = unsafe { Pages::new(range) };
        pages.allow_access()?;
        pages.set_huge(huge);
    }
    Ok(())
}

// SAFETY: each region is a private anonymous mapping of its own, and those read as zero.
unsafe impl Backend for Host {
    fn name(&self) -> &str {
        "host"
    }

    fn place(&self) -> Place {
        Place::Host
    }

    fn alignment(&self) -> usize {
        64
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        let bytes = layout.size().next_multiple_of(base_page());
        let region = syscalls::reserve(bytes, layout.align())?;
        // SAFETY: the mapping is new, and is given up if it cannot be used.
        unsafe { Pages::at(region, bytes).allow_access().inspect_err(|_| self.release(region, layout))? };
        Ok(region)
    }

    fn acquire_zeroed(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        self.acquire(layout)
    }

    unsafe fn release(&self, region: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up the region.
        unsafe { Pages::at(region, layout.size()) }.unmap();
    }

    /// Writes zeros only to pages that are resident. Writing to the others would bring them in.
    unsafe fn zero(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let [head, whole, tail] = split_at_pages(at, bytes);
        let write = |range: Range<usize>| {
            // SAFETY: the range is part of the caller's.
            unsafe { at.add(range.start - at.addr().get()).write_bytes(0, range.len()) }
        };
        write(head);
        write(tail);
        for start in whole.step_by(PAGE) {
            // SAFETY: the page is the caller's, and its contents are not wanted.
            let page = unsafe { Pages::new(start..start + PAGE) };
            if page.is_resident() || page.discard().is_err() {
                write(start..start + PAGE);
            }
        }
        Ok(())
    }

    fn paging(&self) -> Option<&dyn Paging> {
        Some(self)
    }
}

// SAFETY: as above. Every way of decommitting leaves pages that read as zero.
unsafe impl Paging for Host {
    fn geometry(&self) -> Geometry {
        let geometry = Geometry::new(PAGE).with_base_page(base_page()).with_zeroed_commits();
        // Under `ulimit -v` a large reservation would starve the rest of the program.
        if syscalls::address_space_is_limited() { geometry.with_reservation(64 << 20) } else { geometry }
    }

    fn reserve(&self, bytes: usize) -> io::Result<NonNull<u8>> {
        syscalls::reserve(bytes, PAGE)
    }

    unsafe fn unreserve(&self, at: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller gives up the reservation.
        unsafe { Pages::at(at, bytes) }.unmap();
    }

    unsafe fn commit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { commit(at, bytes, true) }
    }

    unsafe fn commit_sparse(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { commit(at, bytes, false) }
    }

    unsafe fn decommit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let [head, whole, tail] = split_at_pages(at, bytes);
        for part in [head, tail] {
            // SAFETY: only the idle part loses its contents.
            unsafe {
                Pages::new(enclosing(&part)).set_huge(false);
                Pages::new(part).discard()?;
            }
        }
        // SAFETY: the pages are idle.
        let whole = unsafe { Pages::new(whole) };
        // A new mapping also joins up the ones that moves have split.
        whole.replace_with_reservation().or_else(|_| whole.discard())
    }

    unsafe fn move_pages(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> usize {
        let step = match syscalls::moves() {
            syscalls::Moves::Refused => return 0,
            syscalls::Moves::WithinAMapping => PAGE,
            syscalls::Moves::AcrossMappings => bytes,
        };
        let move_at = |&offset: &usize| {
            // SAFETY: both ranges are parts of the caller's, which hold nothing that is wanted.
            let (from, to) = unsafe { (Pages::at(from.add(offset), step), Pages::at(to.add(offset), step)) };
            mappings::make_room(step / PAGE) && from.move_to(&to).is_ok()
        };
        (0..bytes).step_by(step).take_while(move_at).count() * step
    }

    unsafe fn rejoin(&self, page: NonNull<u8>) {
        // SAFETY: the page is ours, and the hint keeps its contents.
        unsafe { Pages::at(page, PAGE) }.set_huge(true);
    }

    unsafe fn set_inherited(&self, at: NonNull<u8>, bytes: usize, inherited: bool) {
        // SAFETY: the pages are idle, so a child may lose their contents.
        unsafe { Pages::at(at, bytes) }.set_wipe_on_fork(!inherited);
    }
}
