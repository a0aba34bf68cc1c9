//! Regions of any alignment, from driver calls that take none.

use std::alloc::Layout;
use std::collections::HashMap;
use std::io;
use std::ptr::NonNull;
use std::sync::Mutex;

use super::addresses::{address, pointer};
use super::api::CUdeviceptr;
use super::driver::lock;

/// The allocation behind each region that does not start at its own.
#[derive(Default)]
pub(super) struct Regions(Mutex<HashMap<CUdeviceptr, CUdeviceptr>>);

impl Regions {
    /// The driver's own alignment usually does, so padding is the second try.
    pub fn acquire(
        &self,
        layout: Layout,
        allocate: impl Fn(usize) -> io::Result<CUdeviceptr>,
        free: impl Fn(CUdeviceptr),
    ) -> io::Result<NonNull<u8>> {
        let (size, align) = (layout.size().max(1), layout.align() as u64);
        let exact = allocate(size)?;
        if exact.is_multiple_of(align) {
            return pointer(exact);
        }
        free(exact);
        let padded = allocate(size.saturating_add(layout.align()))?;
        lock(&self.0).insert(padded.next_multiple_of(align), padded);
        pointer(padded.next_multiple_of(align))
    }

    /// The allocation to free for a region.
    pub fn release(&self, region: NonNull<u8>) -> CUdeviceptr {
        lock(&self.0).remove(&address(region)).unwrap_or(address(region))
    }
}
