//! The `malloc` family. Large requests go to the pool, and small ones to the allocator that was there.
//!
//! Each function has the C library's contract, which is the `SAFETY` of passing its arguments on.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tenure::{Error, OutOfMemory, Pool, Request, Shortage};
use tenure_os::process::{keeping_errno, page_size, set_errno};
use tenure_os::{standard_error, thread};

use super::functions::{Block, next};
use crate::hooks::framework::MALLOC;
use crate::pressure::{self, Refusal};
use crate::profile::{self, Content, Use, sampler};
use crate::{gate, pool};
use tenure_os::reentry::{inside, is_inside};

/// Other allocators are good at anything smaller.
pub const LARGE: usize = 8 << 10;
/// Another allocator's block of this size is best resized by that one, which can move its pages.
const MOST_TO_ADOPT: usize = 1 << 20;
/// What `malloc` adds to a small block, on average.
const OVERHEAD: usize = 16;

/// Whether large requests go to the pool. If not, they are only counted and limited.
pub(super) static SERVES: AtomicBool = AtomicBool::new(false);
/// Requests from this size on leave the fast path. It is 0 for an interruption.
static LEAST_ATTENDED: AtomicUsize = AtomicUsize::new(LARGE);
/// All blocks that were served start between these, which spares most calls of `free` a look-up.
static LOWEST: AtomicUsize = AtomicUsize::new(usize::MAX);
static HIGHEST: AtomicUsize = AtomicUsize::new(0);
static MAY_BE_PROTECTED: AtomicBool = AtomicBool::new(false);

/// Refuses the next request of any size, if the job then has no room.
pub fn interrupt() {
    LEAST_ATTENDED.store(0, Relaxed);
}

#[inline(always)]
fn owner_of(block: Block) -> Option<&'static Pool> {
    (block.addr() <= HIGHEST.load(Relaxed) && block.addr() >= LOWEST.load(Relaxed))
        .then(|| gate::owner_of(block))?
}

fn served(pool: &Pool, block: ptr::NonNull<u8>, added: usize) -> Block {
    let address = block.addr().get();
    if address < LOWEST.load(Relaxed) || address > HIGHEST.load(Relaxed) {
        LOWEST.fetch_min(address, Relaxed);
        HIGHEST.fetch_max(address, Relaxed);
    }
    MALLOC.count_on_host(pool, added);
    block.as_ptr().cast()
}

/// Called as a program changes the access to some pages.
pub(super) fn note_protection(address: usize) {
    /// The pool's addresses lie further than this from any others.
    const REACH: usize = 64 << 30;
    if (LOWEST.load(Relaxed)..HIGHEST.load(Relaxed).saturating_add(REACH)).contains(&address) {
        MAY_BE_PROTECTED.store(true, Relaxed);
    }
}

/// glibc unmaps a large block, so a program may free one that it has made read-only.
#[inline]
fn restore_access(pool: &Pool, block: Block) {
    if MAY_BE_PROTECTED.load(Relaxed) {
        let (page, end) = (page_size(), block.addr() + pool.size_of(block.cast()).unwrap_or(0));
        let pages = block.addr().next_multiple_of(page)..end / page * page;
        unsafe {
            (next().mprotect)(block.with_addr(pages.start), pages.len(), libc::PROT_READ | libc::PROT_WRITE)
        };
    }
}

/// `malloc` can only give null, so the first reason is printed.
#[cold]
fn refuse(reason: impl FnOnce() -> String) -> Block {
    static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
    inside(|| {
        let reason = reason();
        if !HAS_SPOKEN.swap(true, Relaxed) {
            thread::uncancelled(|| standard_error::report(&format!("tenure: {reason}\n")));
        }
    });
    set_errno(libc::ENOMEM);
    ptr::null_mut()
}

/// Whether the other allocator may try what the pool could not do. It may need fewer addresses.
fn may_pass_on(pool: &Pool, refusal: &Refusal) -> bool {
    let is_for_ram = |it: &OutOfMemory| matches!(it.shortage, Shortage::Ram { .. } | Shortage::Disk(_));
    match refusal {
        Refusal::Pool(Error::OutOfMemory(error)) if is_for_ram(error) => false,
        Refusal::Pool(_) => pool.limit().is_none(),
        Refusal::Guard(_) => false,
    }
}

/// `theirs` makes the same request of the other allocator.
#[inline(always)]
fn allocate(bytes: usize, align: usize, zeroed: bool, theirs: impl Fn() -> Block + Copy) -> Block {
    if bytes >= LEAST_ATTENDED.load(Relaxed) {
        attend(bytes, align, zeroed, theirs)
    } else if sampler::is_due(bytes + OVERHEAD) {
        sample(theirs)
    } else {
        theirs()
    }
}

#[inline(never)]
fn sample(theirs: impl Fn() -> Block) -> Block {
    let block = theirs();
    keeping_errno(|| profile::sampled(block.addr(), Content::SmallBlocks));
    block
}

#[inline(never)]
fn attend(bytes: usize, align: usize, zeroed: bool, theirs: impl Fn() -> Block) -> Block {
    let Some(pool) = pool::get().ok().filter(|_| !is_inside()) else { return theirs() };
    if bytes < LARGE {
        let is_interrupted = LEAST_ATTENDED.swap(LARGE, Relaxed) == 0;
        let shortage = is_interrupted.then(|| keeping_errno(pressure::shortage)).flatten();
        return shortage.map_or_else(theirs, |reason| refuse(|| reason));
    }
    // What a bad alignment means differs between allocators.
    if SERVES.load(Relaxed) && align.is_power_of_two() && align <= Request::MAX_ALIGN {
        // A block that starts a page may be given to `mprotect`, which covers all of its last one.
        let whole = (align >= page_size()).then(|| bytes.checked_next_multiple_of(page_size())).flatten();
        let request = Request::new(whole.unwrap_or(bytes)).align(align).zeroed(zeroed);
        match keeping_errno(|| gate::allocate(pool, Use::Malloc, bytes, request)) {
            Ok(block) => return served(pool, block, bytes),
            Err(refusal) if may_pass_on(pool, &refusal) => {}
            Err(refusal) => return refuse(|| gate::explain(refusal, bytes)),
        }
    } else if let Err(refusal) = keeping_errno(|| gate::admit(pool, bytes)) {
        return refuse(|| gate::explain(refusal, bytes));
    }
    let block = theirs();
    if !block.is_null() {
        keeping_errno(|| inside(|| profile::allocated(Use::Malloc, block.addr(), bytes)));
    }
    block
}

pub unsafe extern "C" fn malloc(bytes: usize) -> Block {
    allocate(bytes, 1, false, move || unsafe { (next().malloc)(bytes) })
}

pub unsafe extern "C" fn calloc(count: usize, size: usize) -> Block {
    allocate(count.saturating_mul(size), 1, true, move || unsafe { (next().calloc)(count, size) })
}

pub unsafe extern "C" fn aligned_alloc(align: usize, bytes: usize) -> Block {
    allocate(bytes, align, false, move || unsafe { (next().aligned_alloc)(align, bytes) })
}

pub unsafe extern "C" fn memalign(align: usize, bytes: usize) -> Block {
    allocate(bytes, align, false, move || unsafe { (next().memalign)(align, bytes) })
}

pub unsafe extern "C" fn posix_memalign(result: *mut Block, align: usize, bytes: usize) -> c_int {
    if bytes == 0 || !align.is_power_of_two() || align < size_of::<usize>() {
        return unsafe { (next().posix_memalign)(result, align, bytes) };
    }
    let block = allocate(bytes, align, false, move || {
        let mut block = ptr::null_mut();
        if unsafe { (next().posix_memalign)(&mut block, align, bytes) } == 0 {
            block
        } else {
            ptr::null_mut()
        }
    });
    if block.is_null() {
        return libc::ENOMEM;
    }
    unsafe { result.write(block) };
    0
}

pub unsafe extern "C" fn free(block: Block) {
    #[inline(never)]
    unsafe fn look_closer(block: Block) {
        match owner_of(block) {
            // A handler of a signal or of `fork` may have come while this thread holds the pool's lock. Its block is lost.
            Some(_) if is_inside() => {}
            Some(pool) => keeping_errno(|| {
                restore_access(pool, block);
                unsafe { gate::free(pool, Use::Malloc, block) }
            }),
            None => {
                profile::freeing(block.addr());
                unsafe { (next().free)(block) }
            }
        }
    }
    let may_be_served = block.addr() <= HIGHEST.load(Relaxed) && block.addr() >= LOWEST.load(Relaxed);
    if may_be_served || sampler::may_be_recorded(block.addr()) {
        unsafe { look_closer(block) }
    } else {
        unsafe { (next().free)(block) }
    }
}

pub unsafe extern "C" fn realloc(block: Block, bytes: usize) -> Block {
    let theirs = move || unsafe { (next().realloc)(block, bytes) };
    match owner_of(block) {
        Some(pool) => unsafe { resize_ours(pool, block, bytes) },
        None if block.is_null() => unsafe { malloc(bytes) },
        None if bytes >= LARGE && !is_inside() => unsafe { resize_theirs(block, bytes) },
        None => {
            profile::freeing(block.addr());
            allocate(bytes.min(LARGE - 1), 1, false, theirs)
        }
    }
}

#[inline(never)]
unsafe fn resize_ours(pool: &Pool, block: Block, bytes: usize) -> Block {
    if bytes == 0 {
        unsafe { free(block) };
        return ptr::null_mut();
    }
    keeping_errno(|| restore_access(pool, block));
    // A block near the border does not go back and forth.
    if bytes >= LARGE / 2 && !is_inside() && SERVES.load(Relaxed) {
        match keeping_errno(|| unsafe { gate::reallocate(pool, Use::Malloc, block, bytes) }) {
            Ok((block, added)) => return served(pool, block, added),
            Err(refusal) if may_pass_on(pool, &refusal) => {}
            Err(refusal) => return refuse(|| gate::explain(refusal, bytes)),
        }
    }
    unsafe { replace(block, pool.size_of(block.cast()).unwrap_or(0), bytes) }
}

#[inline(never)]
unsafe fn resize_theirs(block: Block, bytes: usize) -> Block {
    let old = unsafe { (next().malloc_usable_size)(block) };
    if SERVES.load(Relaxed) && old < MOST_TO_ADOPT.min(bytes) {
        return unsafe { replace(block, old, bytes) };
    }
    if let Ok(pool) = pool::get()
        && let Err(refusal) = keeping_errno(|| gate::admit(pool, bytes.saturating_sub(old)))
    {
        return refuse(|| gate::explain(refusal, bytes));
    }
    let resize = || ptr::NonNull::new(unsafe { (next().realloc)(block, bytes) }.cast()).ok_or(());
    match keeping_errno(|| inside(|| profile::resizing(Use::Malloc, block.addr(), bytes, resize))) {
        Ok(block) => block.as_ptr().cast(),
        Err(()) => {
            set_errno(libc::ENOMEM);
            ptr::null_mut()
        }
    }
}

/// Copies a block of `old` bytes to a new one.
unsafe fn replace(block: Block, old: usize, bytes: usize) -> Block {
    let new = unsafe { malloc(bytes) };
    if !new.is_null() {
        unsafe {
            new.copy_from_nonoverlapping(block, old.min(bytes));
            free(block);
        }
    }
    new
}

pub unsafe extern "C" fn malloc_usable_size(block: Block) -> usize {
    match owner_of(block) {
        Some(pool) => pool.size_of(block.cast()).unwrap_or(0),
        None => unsafe { (next().malloc_usable_size)(block) },
    }
}

pub unsafe extern "C" fn malloc_trim(pad: usize) -> c_int {
    let has_released = !is_inside()
        && pool::get().is_ok_and(|pool| {
            let before = pool.stats().reserved_bytes;
            inside(|| pool.trim());
            pool.stats().reserved_bytes < before
        });
    unsafe { (next().malloc_trim)(pad) | c_int::from(has_released) }
}
