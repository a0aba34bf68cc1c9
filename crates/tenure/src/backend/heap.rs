use std::alloc::{GlobalAlloc, Layout, System};
use std::io;
use std::ptr::NonNull;

use super::Backend;
use crate::Place;

/// Host memory from the system's allocator. It works everywhere, and is the default off Linux.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Heap;

const HEADER: usize = size_of::<*mut u8>();

impl Heap {
    /// The back end.
    pub fn new() -> Self {
        Self
    }
}

/// Regions are aligned by hand, because only the system's unaligned call gives zeros without
/// writing them. The word before a region points to the start of its allocation.
fn padded(layout: Layout) -> io::Result<Layout> {
    let size = layout.size().saturating_add(layout.align() + HEADER);
    Layout::from_size_align(size, HEADER).or(Err(io::ErrorKind::OutOfMemory.into()))
}

fn acquire(layout: Layout, allocate: unsafe fn(&System, Layout) -> *mut u8) -> io::Result<NonNull<u8>> {
    // SAFETY: the padded layout is not empty.
    let start =
        NonNull::new(unsafe { allocate(&System, padded(layout)?) }).ok_or(io::ErrorKind::OutOfMemory)?;
    let offset = (start.addr().get() + HEADER).next_multiple_of(layout.align()) - start.addr().get();
    // SAFETY: the padding holds the header and the alignment gap, and `offset` is a multiple of a word.
    unsafe {
        let region = start.add(offset);
        region.cast::<*mut u8>().sub(1).write(start.as_ptr());
        Ok(region)
    }
}

// SAFETY: each region lies in its own allocation from the system.
unsafe impl Backend for Heap {
    fn name(&self) -> &str {
        "heap"
    }

    fn place(&self) -> Place {
        Place::Host
    }

    fn alignment(&self) -> usize {
        64
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        acquire(layout, System::alloc)
    }

    fn acquire_zeroed(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        acquire(layout, System::alloc_zeroed)
    }

    unsafe fn release(&self, region: NonNull<u8>, layout: Layout) {
        if let Ok(padded) = padded(layout) {
            // SAFETY: `acquire` wrote the header, and allocated with this layout.
            unsafe { System.dealloc(region.cast::<*mut u8>().sub(1).read(), padded) }
        }
    }
}
