//! A pool as a Rust program's allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};

use once_cell::race::OnceBox;

use crate::{Pool, PoolBuilder, Request};

/// The system's allocator is good at anything smaller.
const LARGE: usize = 32 << 10;

thread_local! {
    /// Making the pool allocates.
    static MAKING: Cell<bool> = const { Cell::new(false) };
}

/// A global allocator that sends blocks of 32 KiB and more to a host pool of its own, and leaves
/// smaller ones to the system.
///
/// ```standalone_crate
/// #[global_allocator]
/// static ALLOCATOR: tenure::GlobalPool = tenure::GlobalPool::new();
///
/// fn main() {
///     let activations = vec![0.0f32; 1 << 20];
///     assert!(ALLOCATOR.pool().unwrap().stats().live_bytes >= size_of_val(&activations[..]));
/// }
/// ```
#[derive(Debug)]
pub struct GlobalPool {
    pool: OnceBox<Pool>,
    decays: bool,
}

impl GlobalPool {
    /// The allocator. It reads no environment variable.
    pub const fn new() -> Self {
        Self { pool: OnceBox::new(), decays: true }
    }

    /// An allocator that never starts a thread. Idle memory then stays until [`Pool::trim`].
    pub const fn without_decay() -> Self {
        Self { pool: OnceBox::new(), decays: false }
    }

    /// The pool, for its figures, `trim` and recording. `None` if there is no memory to make it.
    #[inline]
    pub fn pool(&self) -> Option<&Pool> {
        self.pool.get().or_else(|| self.make())
    }

    #[cold]
    fn make(&self) -> Option<&Pool> {
        if MAKING.replace(true) {
            return None;
        }
        let builder = if self.decays { PoolBuilder::default() } else { PoolBuilder::default().decay(None) };
        let pool = self.pool.get_or_try_init(|| builder.build().map(Box::new)).ok();
        MAKING.set(false);
        pool
    }

    /// The pool is made by the first call of any size. As the oldest it is then locked last for a
    /// `fork`, after everything that may allocate while locked.
    #[inline]
    fn pool_for(&self, size: usize, align: usize) -> Option<&Pool> {
        self.pool().filter(|_| size >= LARGE && align <= Request::MAX_ALIGN)
    }

    #[inline]
    fn owner_of(&self, block: *mut u8, layout: Layout) -> Option<&Pool> {
        self.pool.get().filter(|pool| layout.size() >= LARGE && pool.owns(block))
    }
}

impl Default for GlobalPool {
    fn default() -> Self {
        Self::new()
    }
}

fn or_null(block: crate::Result<NonNull<u8>>) -> *mut u8 {
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}

// SAFETY: each block comes from the pool or the system with its layout, and goes back to the same.
unsafe impl GlobalAlloc for GlobalPool {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.pool_for(layout.size(), layout.align()) {
            Some(pool) => or_null(pool.allocate_raw(Request::new(layout.size()).align(layout.align()))),
            // SAFETY: the caller's promise is the same.
            None => unsafe { System.alloc(layout) },
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match self.pool_for(layout.size(), layout.align()) {
            Some(pool) => {
                or_null(pool.allocate_raw(Request::new(layout.size()).align(layout.align()).zeroed(true)))
            }
            // SAFETY: the caller's promise is the same.
            None => unsafe { System.alloc_zeroed(layout) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up the block, and it goes to whichever has it.
        unsafe {
            match self.owner_of(block, layout) {
                Some(pool) => drop(pool.free_raw(block)),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller gives up the block if this succeeds, and the new layout is valid.
        unsafe {
            match (self.owner_of(block, layout), self.pool_for(size, layout.align())) {
                (Some(pool), Some(_)) => {
                    or_null(pool.reallocate_raw(block, Request::new(size).align(layout.align())))
                }
                (None, None) => System.realloc(block, layout, size),
                _ => {
                    let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !new.is_null() {
                        new.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    new
                }
            }
        }
    }
}
