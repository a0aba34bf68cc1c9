//! A block that keeps its pool alive, without a shared count on every call.
//!
//! While the pool has handles, they keep its engine alive, and leases are only counted in the
//! threads' caches. The last handle turns that count into references, one for each lease, and marks
//! every cache as orphaned. A lease that ends in an orphaned cache gives up its reference.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::engine::{Allocation, Engine};
use super::page_map::Holder;
use super::request::Request;
use super::visit::Farewell;
use crate::backend::Backend;
use crate::space::source::{self, pointer};
use crate::stream::{Driver, Uses};
use crate::{Result, Stream};

/// What the handles of a pool share.
pub(super) struct Owner {
    pub engine: Arc<Engine>,
    /// Dropped after the engine.
    _farewell: Farewell<Engine>,
}

impl Owner {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { _farewell: engine.visitor.farewell(), engine }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.orphan(|leases| (0..leases).for_each(|_| std::mem::forget(self.engine.clone())));
    }
}

pub(crate) struct Lease {
    engine: *const Engine,
    start: usize,
    size: usize,
}

// SAFETY: the engine is shared between threads, and the lease only calls it.
unsafe impl Send for Lease {}
// SAFETY: as above.
unsafe impl Sync for Lease {}

impl Lease {
    #[inline]
    pub(super) fn new(owner: &Owner, request: Request) -> Result<Self> {
        let Allocation { start, size } = owner.engine.allocate(request, Holder::Lease)?;
        Ok(Self { engine: Arc::as_ptr(&owner.engine), start, size })
    }

    pub(super) fn on_stream(owner: &Owner, request: Request, stream: &Stream) -> Result<Self> {
        let Allocation { start, size } = owner.engine.allocate_on(request, Holder::Lease, stream)?;
        Ok(Self { engine: Arc::as_ptr(&owner.engine), start, size })
    }

    #[inline]
    fn engine(&self) -> &Engine {
        // SAFETY: until the lease ends, a handle of the pool or its own reference keeps the engine.
        unsafe { &*self.engine }
    }

    #[inline]
    pub fn address(&self) -> NonNull<u8> {
        pointer(self.start)
    }

    /// The allocated size.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.engine().backend
    }

    /// # Safety
    /// The block has the bytes at these offsets, and nothing else uses them meanwhile.
    pub unsafe fn zero(&self, offsets: Range<usize>) -> io::Result<()> {
        // SAFETY: the caller's promise. A pool that spills is the host's.
        unsafe {
            // The back end would drop pages, and those of a file come back as they were.
            if self.engine().spill.get().is_some() && !offsets.is_empty() {
                self.address().add(offsets.start).write_bytes(0, offsets.len());
                return Ok(());
            }
            source::zero(self.backend(), self.start + offsets.start..self.start + offsets.end)
        }
    }

    pub fn driver(&self) -> Option<Driver> {
        self.engine().config.driver
    }

    /// An error in a child process that did not inherit the memory.
    pub fn check_inherited(&self) -> Result<()> {
        self.engine().check_inherited()
    }

    /// Leaves it to the pool to wait for these uses after the lease ends, or gives them back if it cannot.
    pub fn hand_over(&self, uses: Uses) -> Option<Uses> {
        self.engine().hand_over(self.start, uses)
    }

    /// False if there is no room.
    pub fn resize_in_place(&mut self, bytes: usize) -> bool {
        let resized = self.engine().resize(self.start, Holder::Lease, bytes, 0).ok().flatten();
        resized.map(|size| self.size = size).is_some()
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        // Unless it is orphaned, the engine may be gone once the parting is dropped. No call on it is
        // under way by then.
        if self.engine().free(self.start, Holder::Lease).is_some_and(|parting| parting.is_orphaned) {
            let _farewell = self.engine().visitor.farewell();
            // SAFETY: the last handle made a reference for this lease, and it is given up once.
            drop(unsafe { Arc::from_raw(self.engine) });
        }
    }
}
