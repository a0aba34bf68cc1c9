//! A pool under `Vec`, `Box` and other collections.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use super::handle::Pool;
use super::request::Request;

type Block = Result<NonNull<[u8]>, AllocError>;

fn request(layout: Layout) -> Request {
    Request::new(layout.size()).align(layout.align())
}

fn block(request: Request, start: crate::Result<NonNull<u8>>) -> Block {
    start.map(|start| NonNull::slice_from_raw_parts(start, request.bytes)).or(Err(AllocError))
}

fn allocate(pool: &Pool, request: Request) -> Block {
    if pool.place().is_host_visible() { block(request, pool.allocate_raw(request)) } else { Err(AllocError) }
}

/// # Safety
/// As for [`Pool::reallocate_raw`].
unsafe fn reallocate(pool: &Pool, start: NonNull<u8>, request: Request) -> Block {
    // SAFETY: the caller's promise is the same.
    block(request, unsafe { pool.reallocate_raw(start.as_ptr(), request) })
}

/// A device's pool refuses every request. As with any allocator, a collection aborts when it is refused,
/// unless it was asked with `try_reserve`.
///
/// ```
/// use tenure::allocator_api2::{boxed::Box, vec::Vec};
///
/// let pool = tenure::PoolBuilder::default().build()?;
/// let mut names = Vec::new_in(&pool);
/// names.push(Box::new_in("input", &pool));
/// assert_eq!(pool.stats().live_blocks, 2);
/// # Ok::<(), tenure::Error>(())
/// ```
// SAFETY: a block is host memory of its layout that lasts as long as any handle, and clones are one pool.
unsafe impl Allocator for Pool {
    #[inline]
    fn allocate(&self, layout: Layout) -> Block {
        allocate(self, request(layout))
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Block {
        allocate(self, request(layout).zeroed(true))
    }

    #[inline]
    unsafe fn deallocate(&self, start: NonNull<u8>, _: Layout) {
        // SAFETY: the caller gives up the block.
        let _ = unsafe { self.free_raw(start.as_ptr()) };
    }

    unsafe fn grow(&self, start: NonNull<u8>, _: Layout, new: Layout) -> Block {
        // SAFETY: the caller gives up the block if this succeeds.
        unsafe { reallocate(self, start, request(new)) }
    }

    unsafe fn grow_zeroed(&self, start: NonNull<u8>, _: Layout, new: Layout) -> Block {
        // SAFETY: as above.
        unsafe { reallocate(self, start, request(new).zeroed(true)) }
    }

    unsafe fn shrink(&self, start: NonNull<u8>, _: Layout, new: Layout) -> Block {
        // SAFETY: as above.
        unsafe { reallocate(self, start, request(new)) }
    }
}
