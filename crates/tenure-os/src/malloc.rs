//! The C library's own allocator, for tenure's records.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

/// The global allocator may be a pool, and so may `malloc`. This one never is, so it can be called under any lock.
#[derive(Clone, Copy, Default)]
pub struct Direct;

/// A vector of records.
pub type Records<T> = allocator_api2::vec::Vec<T, Direct>;

/// `len` records, or `None` if the system has no memory for them.
pub fn records<T: Clone>(len: usize, value: T) -> Option<Records<T>> {
    let mut records = Records::new_in(Direct);
    records.try_reserve_exact(len).ok()?;
    records.resize(len, value);
    Some(records)
}

/// Gives the system the memory that is free in glibc's `malloc`.
pub fn trim() {
    // SAFETY: it releases only free memory.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"))))]
use std::alloc::System as Inner;

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
use glibc::Inner;

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
mod glibc {
    use std::alloc::{GlobalAlloc, Layout};

    // A sanitizer replaces `__libc_memalign` and not these, so larger alignments are made by hand.
    unsafe extern "C" {
        safe fn __libc_malloc(bytes: usize) -> *mut u8;
        safe fn __libc_calloc(count: usize, size: usize) -> *mut u8;
        fn __libc_realloc(block: *mut u8, bytes: usize) -> *mut u8;
        fn __libc_free(block: *mut u8);
    }

    /// glibc's `malloc` expects its first call before there are threads. Where the program uses another, that call is ours.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static FIRST_CALL: extern "C" fn() = first_call;

    extern "C" fn first_call() {
        // SAFETY: the block is new.
        unsafe { __libc_free(__libc_malloc(1)) }
    }

    /// What any `malloc` aligns to.
    const ALIGN: usize = size_of::<usize>();

    pub struct Inner;

    /// The word before a block with a larger alignment points to the start of its allocation.
    #[inline]
    fn aligned(layout: Layout, allocate: impl FnOnce(usize) -> *mut u8) -> *mut u8 {
        if layout.align() <= ALIGN {
            return allocate(layout.size());
        }
        let start = allocate(layout.size() + layout.align());
        if start.is_null() {
            return start;
        }
        // SAFETY: the padding holds a word and the gap.
        unsafe {
            let block = start.add(layout.align() - start.addr() % layout.align());
            block.cast::<*mut u8>().sub(1).write(start);
            block
        }
    }

    // SAFETY: these are `malloc`'s functions under their other names.
    unsafe impl GlobalAlloc for Inner {
        #[inline]
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            aligned(layout, |bytes| __libc_malloc(bytes))
        }

        unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
            aligned(layout, |bytes| __libc_calloc(1, bytes))
        }

        #[inline]
        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the caller gives up the block, which `aligned` made with this layout.
            unsafe {
                __libc_free(if layout.align() <= ALIGN {
                    block
                } else {
                    block.cast::<*mut u8>().sub(1).read()
                })
            }
        }

        unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            // SAFETY: the caller gives up the block if this succeeds, and the new one is apart from it.
            unsafe {
                if layout.align() <= ALIGN {
                    return __libc_realloc(block, size);
                }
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

// SAFETY: each call goes to the same allocator, with the caller's promises.
#[expect(clippy::undocumented_unsafe_blocks, reason = "it is said above")]
unsafe impl GlobalAlloc for Direct {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { Inner.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { Inner.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { Inner.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { Inner.realloc(block, layout, size) }
    }
}

/// A global allocator is never asked for zero bytes.
fn nonempty(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(1), layout.align()).unwrap_or(layout)
}

fn block(start: *mut u8, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
    NonNull::new(start).map(|start| NonNull::slice_from_raw_parts(start, layout.size())).ok_or(AllocError)
}

// SAFETY: a block stays valid until it is given back, through any copy of this.
unsafe impl Allocator for Direct {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the size is not zero.
        block(unsafe { self.alloc(nonempty(layout)) }, layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the block was made with this layout.
        unsafe { self.dealloc(start.as_ptr(), nonempty(layout)) }
    }

    unsafe fn grow(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if old.align() != new.align() {
            return Err(AllocError);
        }
        // SAFETY: likewise, and the caller gives it up if this succeeds.
        block(unsafe { self.realloc(start.as_ptr(), nonempty(old), nonempty(new).size()) }, new)
    }
}
