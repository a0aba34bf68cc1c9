//! Samples Python's small objects, which lie in its own arenas. Larger ones come from `malloc`.
//!
//! Each function has the contract of the one that it wraps, which is the `SAFETY` of passing its arguments on.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use pyo3::Python;
use tenure_os::reentry::inside;
use tenure_runtime::profile::{self, Content, sampler};

type Block = *mut c_void;

const LARGEST: usize = 512;
const ALIGN: usize = 16;
/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const BUFFERS: usize = 1;
const OBJECTS: usize = 2;

/// `PyMemAllocatorEx`.
#[repr(C)]
struct Allocator {
    context: usize,
    malloc: unsafe extern "C" fn(usize, usize) -> Block,
    calloc: unsafe extern "C" fn(usize, usize, usize) -> Block,
    realloc: unsafe extern "C" fn(usize, Block, usize) -> Block,
    free: unsafe extern "C" fn(usize, Block),
}

/// `PyObjectArenaAllocator`.
#[repr(C)]
struct Arenas {
    context: usize,
    allocate: unsafe extern "C" fn(usize, usize) -> Block,
    free: unsafe extern "C" fn(usize, Block, usize),
}

unsafe extern "C" {
    fn PyMem_GetAllocator(domain: c_int, allocator: *mut Allocator);
    fn PyMem_SetAllocator(domain: c_int, allocator: *const Allocator);
    fn PyObject_GetArenaAllocator(allocator: *mut Arenas);
    fn PyObject_SetArenaAllocator(allocator: *const Arenas);
}

static THEIRS: [OnceLock<Allocator>; 3] = [const { OnceLock::new() }; 3];
static THEIR_ARENAS: OnceLock<Arenas> = OnceLock::new();

/// The hooks stay for good, since others may wrap them in turn.
pub fn hook(_: Python<'_>) {
    // Then every object comes from `malloc`.
    let has_no_arenas = std::env::var("PYTHONMALLOC")
        .is_ok_and(|name| name.starts_with("malloc") || name.starts_with("mimalloc"));
    if has_no_arenas || THEIR_ARENAS.get().is_some() {
        return;
    }
    // SAFETY: the GIL is held. Ours keep the context, so a call that reads half of a table works too.
    unsafe {
        let mut arenas = MaybeUninit::uninit();
        PyObject_GetArenaAllocator(arenas.as_mut_ptr());
        let theirs = THEIR_ARENAS.get_or_init(|| arenas.assume_init());
        PyObject_SetArenaAllocator(&Arenas { allocate: allocate_arena, ..*theirs });
        wrap::<BUFFERS>();
        wrap::<OBJECTS>();
    }
}

unsafe fn wrap<const DOMAIN: usize>() {
    let mut theirs = MaybeUninit::uninit();
    unsafe {
        PyMem_GetAllocator(DOMAIN as c_int, theirs.as_mut_ptr());
        let context = THEIRS[DOMAIN].get_or_init(|| theirs.assume_init()).context;
        let (malloc, calloc, realloc, free) =
            (malloc::<DOMAIN>, calloc::<DOMAIN>, realloc::<DOMAIN>, free::<DOMAIN>);
        PyMem_SetAllocator(DOMAIN as c_int, &Allocator { context, malloc, calloc, realloc, free });
    }
}

/// An arena's objects are counted, so its pages must not be.
unsafe extern "C" fn allocate_arena(context: usize, bytes: usize) -> Block {
    inside(|| unsafe { (THEIR_ARENAS.wait().allocate)(context, bytes) })
}

#[inline(always)]
fn theirs<const DOMAIN: usize>() -> &'static Allocator {
    // SAFETY: it is set before ours are installed.
    unsafe { THEIRS[DOMAIN].get().unwrap_unchecked() }
}

#[inline(always)]
fn is_due(bytes: usize) -> bool {
    bytes <= LARGEST && sampler::is_due_in_turn(bytes.next_multiple_of(ALIGN))
}

#[inline(always)]
fn allocate(bytes: usize, theirs: impl FnOnce() -> Block) -> Block {
    #[cold]
    fn sample(theirs: impl FnOnce() -> Block) -> Block {
        let block = theirs();
        profile::sampled(block.addr(), Content::Objects);
        block
    }
    if is_due(bytes) { sample(theirs) } else { theirs() }
}

unsafe extern "C" fn malloc<const DOMAIN: usize>(context: usize, bytes: usize) -> Block {
    allocate(bytes, move || unsafe { (theirs::<DOMAIN>().malloc)(context, bytes) })
}

unsafe extern "C" fn calloc<const DOMAIN: usize>(context: usize, count: usize, size: usize) -> Block {
    allocate(count.saturating_mul(size), move || unsafe { (theirs::<DOMAIN>().calloc)(context, count, size) })
}

/// A block that `malloc` moves has been recorded there, so its old address is unknown by the time that it is freed here.
unsafe extern "C" fn realloc<const DOMAIN: usize>(context: usize, old: Block, bytes: usize) -> Block {
    let new = unsafe { (theirs::<DOMAIN>().realloc)(context, old, bytes) };
    if new != old && !new.is_null() {
        profile::freeing(old.addr());
        allocate(bytes, || new);
    }
    new
}

unsafe extern "C" fn free<const DOMAIN: usize>(context: usize, block: Block) {
    #[cold]
    unsafe fn free_recorded<const DOMAIN: usize>(context: usize, block: Block) {
        profile::freeing(block.addr());
        unsafe { (theirs::<DOMAIN>().free)(context, block) }
    }
    if sampler::may_be_recorded(block.addr()) {
        unsafe { free_recorded::<DOMAIN>(context, block) }
    } else {
        unsafe { (theirs::<DOMAIN>().free)(context, block) }
    }
}
