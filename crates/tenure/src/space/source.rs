//! A space's calls to its back end, counted.
//!
//! The `SAFETY` of each rests on the extents: they cover exactly the regions, a decommitted extent has
//! no memory, any other has, and nothing uses a free one. Calls from a backlog are made in their order, and
//! no block gets memory that they are still to map.
#![allow(unsafe_code, clippy::unit_arg)]

use std::alloc::Layout;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::Shortage;
use crate::backend::residency::Residency;
use crate::backend::{Backend, Paging};
use crate::sys::panic::guarded;
use crate::sys::poison;

/// The page map has no room for higher addresses.
const ADDRESS_BITS: u32 = 48;

pub(crate) struct Source {
    backend: Arc<dyn Backend>,
    /// The back end must not be called again, so whatever it gave is kept.
    abandoned: bool,
    pub committed: usize,
    pub peak_committed: usize,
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

/// # Safety
/// As for [`Backend::zero`].
pub(crate) unsafe fn zero(backend: &dyn Backend, range: Range<usize>) -> io::Result<()> {
    if range.is_empty() {
        return Ok(());
    }
    // SAFETY: the caller's promise is the same.
    guarded(|| unsafe { backend.zero(pointer(range.start), range.len()) })
}

impl Source {
    /// The largest block, and the largest usual reservation.
    pub const MAX_BYTES: usize = if usize::BITS < 64 { usize::MAX / 4 } else { (1u64 << 46) as usize };

    pub(super) fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            abandoned: false,
            committed: 0,
            peak_committed: 0,
            acquires: 0,
            releases: 0,
            moves: 0,
            moved_bytes: 0,
        }
    }

    /// One that can make calls while this one is in use, from a state with so many committed bytes.
    pub(super) fn branch(&self, committed: usize) -> Self {
        Self { abandoned: self.abandoned, committed, ..Self::new(self.backend.clone()) }
    }

    /// Counts the calls that a branch has made.
    pub(super) fn merge(&mut self, branch: &Self) {
        self.peak_committed = self.peak_committed.max(branch.peak_committed);
        self.acquires += branch.acquires;
        self.releases += branch.releases;
        self.moves += branch.moves;
        self.moved_bytes += branch.moved_bytes;
    }

    pub fn abandon(&mut self) {
        self.abandoned = true;
    }

    fn paged<R>(&self, call: impl FnOnce(&dyn Paging) -> io::Result<R>) -> io::Result<R> {
        guarded(|| call(self.backend.paging().filter(|_| !self.abandoned).ok_or(io::ErrorKind::Unsupported)?))
    }

    pub fn residency(&self) -> Option<&dyn Residency> {
        guarded(|| Ok(self.backend.paging().and_then(Paging::residency))).ok().flatten()
    }

    /// Zero where the back end cannot tell.
    pub(super) fn resident_bytes(&self, range: Range<usize>) -> usize {
        self.residency().map_or(0, |residency| residency.resident_bytes(range))
    }

    fn gained(&mut self, bytes: usize) {
        self.committed += bytes;
        self.peak_committed = self.peak_committed.max(self.committed);
    }

    /// Whoever maps these addresses next must find them usable.
    fn lost(&self, range: &Range<usize>) {
        if cfg!(tenure_asan) && self.backend.place().is_host_visible() {
            poison::set(range.start, range.len(), false);
        }
    }

    pub(super) fn acquire(&mut self, layout: Layout, zeroed: bool) -> Result<usize, Shortage> {
        self.acquires += 1;
        let region =
            guarded(
                || if zeroed { self.backend.acquire_zeroed(layout) } else { self.backend.acquire(layout) },
            );
        let start = region.map_err(Shortage::Backend)?.expose_provenance().get();
        self.gained(layout.size());
        if (start + layout.size()) as u64 > 1 << ADDRESS_BITS {
            self.release(start, layout);
            return Err(Shortage::Records);
        }
        Ok(start)
    }

    pub(super) fn release(&mut self, start: usize, layout: Layout) {
        self.releases += 1;
        self.committed -= layout.size();
        if !self.abandoned {
            self.lost(&(start..start + layout.size()));
            // SAFETY: a space releases a region once, when nothing uses it.
            let _ = guarded(|| Ok(unsafe { self.backend.release(pointer(start), layout) }));
        }
    }

    pub(super) fn reserve(&mut self, bytes: usize) -> Result<Range<usize>, Shortage> {
        let start = self.paged(|paging| paging.reserve(bytes)).map_err(Shortage::Backend)?;
        let start = start.expose_provenance().get();
        if (start + bytes) as u64 > 1 << ADDRESS_BITS {
            self.unreserve(start..start + bytes, start..start);
            return Err(Shortage::Records);
        }
        Ok(start..start + bytes)
    }

    pub(super) fn unreserve(&mut self, range: Range<usize>, touched: Range<usize>) {
        self.lost(&touched);
        // SAFETY: a space gives up a reservation once, when nothing uses it.
        let _ = self.paged(|paging| Ok(unsafe { paging.unreserve(pointer(range.start), range.len()) }));
    }

    /// The same, for a reservation whose first bytes still have memory.
    pub(super) fn unreserve_committed(&mut self, range: Range<usize>, bytes: usize) {
        self.unreserve(range.clone(), range.start..range.start + bytes);
        self.committed -= bytes;
    }

    pub(super) fn commit(&mut self, range: Range<usize>, sparse: bool) -> io::Result<()> {
        self.acquires += 1;
        let (at, bytes) = (pointer(range.start), range.len());
        // SAFETY: the range is decommitted.
        self.paged(|paging| unsafe {
            if sparse { paging.commit_sparse(at, bytes) } else { paging.commit(at, bytes) }
        })?;
        self.gained(bytes);
        Ok(())
    }

    pub(super) fn commit_pieces(&mut self, range: Range<usize>, size: usize) -> io::Result<()> {
        self.acquires += range.len().div_ceil(size) as u64;
        // SAFETY: the range is decommitted whole pages, and the space notes the pieces.
        self.paged(|paging| unsafe { paging.commit_pieces(pointer(range.start), range.len(), size) })?;
        self.gained(range.len());
        Ok(())
    }

    pub(super) fn decommit(&mut self, range: Range<usize>) -> io::Result<()> {
        self.releases += 1;
        self.lost(&range);
        // SAFETY: the range is free and committed.
        self.paged(|paging| unsafe { paging.decommit(pointer(range.start), range.len()) })?;
        self.committed -= range.len();
        Ok(())
    }

    /// Returns the bytes that moved.
    pub(super) fn move_pages(&mut self, from: Range<usize>, to: usize) -> usize {
        self.lost(&from);
        // SAFETY: `from` is free and committed, and as many bytes at `to` are decommitted.
        let moved = self
            .paged(|paging| Ok(unsafe { paging.move_pages(pointer(from.start), pointer(to), from.len()) }));
        let moved = moved.unwrap_or(0);
        self.moves += u64::from(moved > 0);
        self.moved_bytes += moved as u64;
        moved
    }

    pub(super) fn offer(&self, range: Range<usize>) {
        if let Some(residency) = self.residency() {
            // SAFETY: the range is whole pages, free and committed.
            unsafe { residency.offer(range) }
        }
    }

    pub(super) fn upgrade(&self, range: Range<usize>) {
        if let Some(residency) = self.residency() {
            // SAFETY: the range is whole pages, free and committed.
            unsafe { residency.upgrade(range) }
        }
    }

    pub(super) fn rejoin(&self, page: usize) {
        // SAFETY: no part of the page is decommitted.
        let _ = self.paged(|paging| Ok(unsafe { paging.rejoin(pointer(page)) }));
    }

    pub(super) fn set_inherited(&self, range: Range<usize>, inherited: bool) {
        let (at, bytes) = (pointer(range.start), range.len());
        // SAFETY: the range is free and committed.
        let _ = self.paged(|paging| Ok(unsafe { paging.set_inherited(at, bytes, inherited) }));
    }

    /// False if the range may not be zero.
    pub(super) fn renew(&self, range: Range<usize>, huge: Range<usize>) -> bool {
        // SAFETY: the range is whole base pages of a block that nobody has yet.
        self.residency().is_some_and(|residency| unsafe { residency.renew(range, huge) })
    }
}
