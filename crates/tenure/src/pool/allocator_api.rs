//! A pool under `Vec`, `Box` and other collections.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use super::handle::Pool;
use super::request::Request;

type Block = Result<NonNull<[u8]>, AllocError>;

/// Collections never free an empty block, or free one that they made up. So it takes no memory.
fn empty(layout: Layout) -> Block {
    Ok(NonNull::slice_from_raw_parts(
        NonNull::without_provenance(layout.align().try_into().or(Err(AllocError))?),
        0,
    ))
}

fn request(layout: Layout, zeroed: bool) -> Request {
    Request::new(layout.size()).align(layout.align()).zeroed(zeroed)
}

fn block(layout: Layout, start: crate::Result<NonNull<u8>>) -> Block {
    start.map(|start| NonNull::slice_from_raw_parts(start, layout.size())).or(Err(AllocError))
}

#[inline]
fn allocate(pool: &Pool, layout: Layout, zeroed: bool) -> Block {
    match layout.size() {
        0 => empty(layout),
        _ if pool.place().is_host_visible() => block(layout, pool.allocate_raw(request(layout, zeroed))),
        _ => Err(AllocError),
    }
}

/// # Safety
/// The block has the `old` layout, and nothing uses it afterwards if this succeeds.
unsafe fn reallocate(pool: &Pool, start: NonNull<u8>, [old, new]: [Layout; 2], zeroed: bool) -> Block {
    // SAFETY: the caller's promise is the same.
    unsafe {
        if old.size() > 0 && new.size() > 0 {
            return block(new, pool.reallocate_raw(start.as_ptr(), request(new, zeroed)));
        }
        pool.deallocate(start, old);
    }
    allocate(pool, new, zeroed)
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
        allocate(self, layout, false)
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Block {
        allocate(self, layout, true)
    }

    #[inline]
    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller gives up the block.
            let _ = unsafe { self.free_raw(start.as_ptr()) };
        }
    }

    unsafe fn grow(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the caller gives up the block if this succeeds.
        unsafe { reallocate(self, start, [old, new], false) }
    }

    unsafe fn grow_zeroed(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: as above.
        unsafe { reallocate(self, start, [old, new], true) }
    }

    unsafe fn shrink(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: as above.
        unsafe { reallocate(self, start, [old, new], false) }
    }
}
