//! Host memory straight from Linux.

mod area;
mod mappings;
mod syscalls;
mod zeroing;
mod zones;

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fmt, io};

use super::residency::Residency;
use super::{Backend, Geometry, Paging};
use crate::Place;
use area::Area;
use syscalls::{Mapped, Moves, PAGE};
use tenure_os::fork::{self, Side};
use tenure_os::lock::{Guard, Lock};
use tenure_os::malloc::{Direct, Records};
use tenure_os::process::{self, page_size as base_page};

/// Host memory from Linux: huge pages, and pages that move without a copy. Only committed pages are
/// mapped, so `ulimit -v` and other limits see no more than the pool holds.
///
/// It still works where the kernel refuses huge pages or moves. A reservation belongs to the `Host` that
/// made it.
pub struct Host {
    /// In the order of their addresses.
    areas: Arc<Areas>,
}

impl Host {
    /// The back end.
    pub fn new() -> Self {
        let areas = Arc::new(Areas(Lock::new(Records::new_in(Direct))));
        fork::enrol(&areas);
        Self { areas }
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Host")
    }
}

/// The index of the area that an address lies in, or else of the next.
fn index_of(areas: &[Area], address: usize) -> usize {
    areas.partition_point(|area| area.range.end <= address)
}

fn holder<'a>(areas: &'a mut [Area], range: &Range<usize>) -> &'a mut Area {
    &mut areas[index_of(areas, range.start)]
}

fn range(at: NonNull<u8>, bytes: usize) -> Range<usize> {
    at.addr().get()..at.addr().get() + bytes
}

/// # Safety
/// As for [`Paging::move_pages`].
unsafe fn move_range(areas: &mut [Area], from: Range<usize>, to: Range<usize>) -> bool {
    // Each page may be a mapping, and each range may split the one that it lies in.
    if !mappings::make_room(from.len() / PAGE + 4) {
        return false;
    }
    // SAFETY: the caller's promise is the same.
    if unsafe { holder(areas, &to).receive(from.clone(), to.clone()) }.is_err() {
        return false;
    }
    for index in 0..from.len() / PAGE {
        holder(areas, &to).records(&to)[index] = holder(areas, &from).records(&from)[index];
    }
    // SAFETY: they have just moved.
    unsafe { holder(areas, &from).note_departure(from) };
    true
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
        unsafe {
            if let Err(error) = Mapped::at(region, bytes).allow_access() {
                self.release(region, layout);
                return Err(error);
            }
        }
        Ok(region)
    }

    fn acquire_zeroed(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        self.acquire(layout)
    }

    unsafe fn release(&self, region: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up the region.
        let _ = unsafe { Mapped::at(region, layout.size()) }.unmap();
    }

    unsafe fn zero(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { zeroing::zero(at, bytes) };
        Ok(())
    }

    fn paging(&self) -> Option<&dyn Paging> {
        Some(self)
    }
}

// SAFETY: a page is used only while a private anonymous mapping of ours covers it. Every way of
// decommitting leaves pages that read as zero.
unsafe impl Paging for Host {
    fn geometry(&self) -> Geometry {
        Geometry::new(PAGE).with_base_page(base_page()).with_zeroed_commits()
    }

    fn reserve(&self, bytes: usize) -> io::Result<NonNull<u8>> {
        let mut areas = self.areas.lock();
        areas.try_reserve(1).or(Err(io::ErrorKind::OutOfMemory))?;
        let area = Area::new(bytes)?;
        let Range { start, end } = area.range;
        let index = index_of(&areas, start);
        // A kernel that has run out of other addresses may choose some in a zone.
        if areas.get(index).is_some_and(|next| next.range.start < end) {
            // SAFETY: it is new.
            unsafe { area.unreserve() };
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        areas.insert(index, area);
        NonNull::new(ptr::with_exposed_provenance_mut(start)).ok_or(io::ErrorKind::OutOfMemory.into())
    }

    unsafe fn unreserve(&self, at: NonNull<u8>, _: usize) {
        let mut areas = self.areas.lock();
        let index = index_of(&areas, at.addr().get());
        // SAFETY: the caller gives up the reservation.
        unsafe { areas.remove(index).unreserve() }
    }

    unsafe fn commit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let range = range(at, bytes);
        // SAFETY: the caller's promise is the same.
        unsafe { holder(&mut self.areas.lock(), &range).commit(range, true) }
    }

    unsafe fn commit_sparse(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let range = range(at, bytes);
        // SAFETY: the caller's promise is the same.
        unsafe { holder(&mut self.areas.lock(), &range).commit(range, false) }
    }

    unsafe fn decommit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let range = range(at, bytes);
        // SAFETY: the caller's promise is the same.
        unsafe { holder(&mut self.areas.lock(), &range).decommit(range) }
    }

    unsafe fn move_pages(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> usize {
        let step = match syscalls::moves() {
            Moves::Refused => return 0,
            Moves::WithinAMapping => PAGE,
            Moves::AcrossMappings => bytes,
        };
        let (mut areas, mut moved) = (self.areas.lock(), 0);
        let part = |at: NonNull<u8>, offset| at.addr().get() + offset..at.addr().get() + offset + step;
        // SAFETY: both ranges are parts of the caller's.
        while moved < bytes && unsafe { move_range(&mut areas, part(from, moved), part(to, moved)) } {
            moved += step;
        }
        moved
    }

    unsafe fn set_inherited(&self, at: NonNull<u8>, bytes: usize, inherited: bool) {
        let range = range(at, bytes);
        if inherited || mappings::make_room(2) {
            // SAFETY: the pages are idle, so a child may lose their contents.
            unsafe { Mapped::at(at, bytes) }.set_wipe_on_fork(!inherited);
            holder(&mut self.areas.lock(), &range).set_forked(range, false);
        }
    }

    fn residency(&self) -> Option<&dyn Residency> {
        Some(self)
    }
}

impl Residency for Host {
    fn has_huge_pages(&self) -> bool {
        syscalls::has_huge_pages()
    }

    fn resident_bytes(&self, range: Range<usize>) -> usize {
        process::resident_bytes(range)
    }

    fn all_resident_bytes(&self) -> usize {
        self.areas.lock().iter().map(Area::resident_bytes).sum()
    }

    unsafe fn carry(&self, from: Range<usize>, to: usize) -> io::Result<usize> {
        if matches!(syscalls::moves(), Moves::Refused) {
            return Ok(0);
        }
        let mut areas = self.areas.lock();
        // A page lies in one mapping, so it moves whole or not at all.
        let mut carry = |from: usize, to: usize| {
            let source = holder(&mut areas, &(from..from + PAGE)).records(&(from..from + PAGE))[0];
            // SAFETY: both are pages of the caller's.
            unsafe { holder(&mut areas, &(to..to + PAGE)).take_over(from, to, source) }
        };
        let mut offsets = (0..from.len()).step_by(PAGE);
        let stop = offsets.find_map(|offset| match carry(from.start + offset, to + offset) {
            Ok(true) => None,
            outcome => Some((offset, outcome)),
        });
        match stop {
            None => Ok(from.len()),
            Some((carried, Ok(_))) => Ok(carried),
            Some((carried, Err(error))) => {
                let pointer = ptr::with_exposed_provenance_mut::<u8>;
                // SAFETY: these pages of both ranges are still mapped.
                unsafe { pointer(from.start).copy_from_nonoverlapping(pointer(to), carried) };
                Err(error)
            }
        }
    }

    unsafe fn offer(&self, range: Range<usize>) {
        // SAFETY: the caller's promise is the same.
        unsafe { holder(&mut self.areas.lock(), &range).offer(range) }
    }

    unsafe fn upgrade(&self, range: Range<usize>) {
        // SAFETY: the caller's promise is the same.
        unsafe { holder(&mut self.areas.lock(), &range).upgrade(range) }
    }

    unsafe fn renew(&self, range: Range<usize>, huge: Range<usize>) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { holder(&mut self.areas.lock(), &range).renew(range, huge) }.is_ok()
    }

    fn address_limit(&self) -> Option<usize> {
        process::address_limits().into_iter().flatten().min()?.try_into().ok()
    }
}

struct Areas(Lock<Records<Area>>);

impl Areas {
    fn lock(&self) -> Guard<'_, Records<Area>> {
        self.0.lock()
    }
}

impl fork::Member for Areas {
    fn freeze(&self) {
        self.0.hold();
    }

    fn thaw(&self, _: Side) {
        if let Some(mut areas) = self.0.resume() {
            for area in areas.iter_mut() {
                area.set_forked(area.range.clone(), true);
            }
        }
    }
}
