//! The store's calls to its back end, counted.
//!
//! The `SAFETY` of each rests on the spans: they cover exactly the regions, a `VACANT` span has no
//! memory, any other has, and nothing uses a free one.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::backend::{Backend, Paging};
use crate::sys::poison;

pub(crate) struct Source {
    backend: Arc<dyn Backend>,
    /// Backed bytes.
    pub reserved: usize,
    pub peak_reserved: usize,
    pub acquires: u64,
    pub releases: u64,
    pub moves: u64,
    pub moved_bytes: u64,
}

/// The pointer for an address in a region, whose provenance was exposed when it was acquired.
#[inline]
pub(crate) fn pointer(address: usize) -> NonNull<u8> {
    NonNull::new(ptr::with_exposed_provenance_mut(address)).unwrap_or(NonNull::dangling())
}

/// Zeroes a part of a block that the caller has just been lent.
pub(crate) fn zero(backend: &dyn Backend, range: Range<usize>) -> io::Result<()> {
    // SAFETY: the block is backed, and nobody else has it yet.
    if range.is_empty() { Ok(()) } else { unsafe { backend.zero(pointer(range.start), range.len()) } }
}

impl Source {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, reserved: 0, peak_reserved: 0, acquires: 0, releases: 0, moves: 0, moved_bytes: 0 }
    }

    fn paging(&self) -> io::Result<&dyn Paging> {
        self.backend.paging().ok_or(io::ErrorKind::Unsupported.into())
    }

    fn gained(&mut self, bytes: usize) {
        self.reserved += bytes;
        self.peak_reserved = self.peak_reserved.max(self.reserved);
    }

    /// Whoever maps these addresses next must find them usable.
    fn lost(&self, range: &Range<usize>) {
        if self.backend.place().is_host_visible() {
            poison::set(range.start, range.len(), false);
        }
    }

    pub fn acquire(&mut self, layout: Layout, zeroed: bool) -> io::Result<usize> {
        self.acquires += 1;
        let region = if zeroed { self.backend.acquire_zeroed(layout) } else { self.backend.acquire(layout) }?;
        self.gained(layout.size());
        Ok(region.expose_provenance().get())
    }

    pub fn release(&mut self, start: usize, layout: Layout) {
        self.releases += 1;
        self.reserved -= layout.size();
        self.lost(&(start..start + layout.size()));
        // SAFETY: the store releases a region once, when nothing uses it.
        unsafe { self.backend.release(pointer(start), layout) }
    }

    pub fn reserve(&mut self, bytes: usize) -> io::Result<usize> {
        self.paging()?.reserve(bytes).map(|start| start.expose_provenance().get())
    }

    pub fn unreserve(&mut self, range: Range<usize>, touched: Range<usize>) {
        self.lost(&touched);
        if let Ok(paging) = self.paging() {
            // SAFETY: the store gives up a reservation once, when nothing uses it.
            unsafe { paging.unreserve(pointer(range.start), range.len()) }
        }
    }

    pub fn commit(&mut self, range: Range<usize>, sparse: bool) -> io::Result<()> {
        self.acquires += 1;
        let (paging, at) = (self.paging()?, pointer(range.start));
        // SAFETY: the range is vacant.
        unsafe {
            if sparse { paging.commit_sparse(at, range.len()) } else { paging.commit(at, range.len()) }
        }?;
        self.gained(range.len());
        Ok(())
    }

    pub fn decommit(&mut self, range: Range<usize>) -> io::Result<()> {
        self.releases += 1;
        // SAFETY: the range is free and backed.
        unsafe { self.paging()?.decommit(pointer(range.start), range.len()) }?;
        self.reserved -= range.len();
        Ok(())
    }

    /// Returns the bytes that moved.
    pub fn move_pages(&mut self, from: Range<usize>, to: usize) -> usize {
        // SAFETY: `from` is free and backed, and as many bytes at `to` are vacant.
        let call =
            |paging: &dyn Paging| unsafe { paging.move_pages(pointer(from.start), pointer(to), from.len()) };
        let moved = self.paging().map_or(0, call);
        self.moves += u64::from(moved > 0);
        self.moved_bytes += moved as u64;
        moved
    }

    pub fn rejoin(&self, page: Range<usize>) {
        if let Ok(paging) = self.paging() {
            // SAFETY: no part of the page is vacant.
            unsafe { paging.rejoin(pointer(page.start)) }
        }
    }

    pub fn set_inherited(&self, range: Range<usize>, inherited: bool) {
        if let Ok(paging) = self.paging() {
            // SAFETY: the range is free and backed.
            unsafe { paging.set_inherited(pointer(range.start), range.len(), inherited) }
        }
    }
}
