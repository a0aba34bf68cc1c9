//! The functions that this library puts in front of the C library's.
//!
//! Each has the C library's contract, which is the `SAFETY` of passing its arguments on.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use tenure_os::linkage;
use tenure_os::process::{page_size, set_errno};
use tenure_runtime::heap::{Block, Functions};

use crate::routing::{self, CURRENT, may_see_malloc, may_see_mmap};
use crate::session;

/// Exports a function that jumps to another, with its caller's address as one more argument in a register.
///
/// The compiler cannot see into it. So this library's own calls, as when it frees what `realpath` gave, still go through
/// the linker and find the function of a program that has its own.
macro_rules! export_with_caller {
    ($name:ident => $target:ident, $x86:literal, $arm:literal) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(concat!("mov ", $x86, ", [rsp]"), "jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(concat!("mov ", $arm, ", x30"), "b {}", sym $target);
        }
    };
}

export_with_caller!(malloc => malloc_for, "rsi", "x1");
export_with_caller!(calloc => calloc_for, "rdx", "x2");
export_with_caller!(realloc => realloc_for, "rdx", "x2");
export_with_caller!(memalign => memalign_for, "rdx", "x2");
export_with_caller!(aligned_alloc => aligned_alloc_for, "rdx", "x2");
export_with_caller!(posix_memalign => posix_memalign_for, "rcx", "x3");
export_with_caller!(free => free_for, "rsi", "x1");
export_with_caller!(munmap => munmap_for, "rdx", "x2");

/// On x86-64 a seventh argument lies on the stack, so this one is a call.
macro_rules! export_mmap {
    ($name:ident) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                ".cfi_startproc",
                "push qword ptr [rsp]",
                ".cfi_adjust_cfa_offset 8",
                "call {}",
                "pop rcx",
                ".cfi_adjust_cfa_offset -8",
                "ret",
                ".cfi_endproc",
                sym mmap_for
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x6, x30", "b {}", sym mmap_for);
        }
    };
}

export_mmap!(mmap);
export_mmap!(mmap64);

/// The functions for a request of so many bytes.
#[inline(always)]
fn route(bytes: usize, may_be_seen: bool) -> Option<&'static Functions> {
    if may_be_seen {
        if session::is_waiting() {
            session::note_request(bytes);
        }
        if let Some(current) = CURRENT.get() {
            return Some(current);
        }
    }
    routing::next()
}

#[inline(always)]
fn current() -> Option<&'static Functions> {
    CURRENT.get().or_else(routing::next)
}

unsafe extern "C" fn malloc_for(bytes: usize, caller: usize) -> Block {
    route(bytes, may_see_malloc(caller)).map_or(null_mut(), |it| unsafe { (it.malloc)(bytes) })
}

unsafe extern "C" fn calloc_for(count: usize, size: usize, caller: usize) -> Block {
    // `atexit` makes a small one under a lock that the runtime's start takes, so those count for nothing.
    let bytes = Some(count.saturating_mul(size)).filter(|&bytes| bytes >= 4096).unwrap_or(0);
    route(bytes, may_see_malloc(caller)).map_or(null_mut(), |it| unsafe { (it.calloc)(count, size) })
}

unsafe extern "C" fn realloc_for(block: Block, bytes: usize, caller: usize) -> Block {
    route(bytes, may_see_malloc(caller)).map_or(null_mut(), |it| unsafe { (it.realloc)(block, bytes) })
}

unsafe extern "C" fn memalign_for(align: usize, bytes: usize, caller: usize) -> Block {
    route(bytes, may_see_malloc(caller)).map_or(null_mut(), |it| unsafe { (it.memalign)(align, bytes) })
}

unsafe extern "C" fn aligned_alloc_for(align: usize, bytes: usize, caller: usize) -> Block {
    route(bytes, may_see_malloc(caller)).map_or(null_mut(), |it| unsafe { (it.aligned_alloc)(align, bytes) })
}

unsafe extern "C" fn posix_memalign_for(
    result: *mut Block,
    align: usize,
    bytes: usize,
    caller: usize,
) -> c_int {
    route(bytes, may_see_malloc(caller))
        .map_or(libc::ENOMEM, |it| unsafe { (it.posix_memalign)(result, align, bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn valloc(bytes: usize) -> Block {
    unsafe { libc::memalign(page_size(), bytes) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvalloc(bytes: usize) -> Block {
    unsafe { valloc(bytes.checked_next_multiple_of(page_size()).unwrap_or(usize::MAX)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: Block, count: usize, size: usize) -> Block {
    let Some(bytes) = count.checked_mul(size) else {
        set_errno(libc::ENOMEM);
        return null_mut();
    };
    unsafe { libc::realloc(block, bytes) }
}

unsafe extern "C" fn free_for(block: Block, _: usize) {
    current().inspect(|it| unsafe { (it.free)(block) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: Block, _: usize) {
    unsafe { libc::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: Block, _: usize, _: usize) {
    unsafe { libc::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: Block) -> usize {
    current().map_or(0, |it| unsafe { (it.malloc_usable_size)(block) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_trim(pad: usize) -> c_int {
    current().map_or(0, |it| unsafe { (it.malloc_trim)(pad) })
}

unsafe extern "C" fn mmap_for(
    at: Block,
    bytes: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
    caller: usize,
) -> Block {
    let counted = if flags & libc::MAP_ANONYMOUS != 0 && session::counts_mappings() { bytes } else { 0 };
    match route(counted, may_see_mmap(caller)) {
        Some(it) => unsafe { (it.mmap64)(at, bytes, access, flags, file, offset) },
        None => unsafe { libc::syscall(libc::SYS_mmap, at, bytes, access, flags, file, offset) as Block },
    }
}

unsafe extern "C" fn munmap_for(start: Block, bytes: usize, caller: usize) -> c_int {
    match route(0, may_see_mmap(caller)) {
        Some(it) => unsafe { (it.munmap)(start, bytes) },
        None => unsafe { libc::syscall(libc::SYS_munmap, start, bytes) as c_int },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: Block, bytes: usize, access: c_int) -> c_int {
    match current() {
        Some(it) => unsafe { (it.mprotect)(start, bytes, access) },
        None => unsafe { libc::syscall(libc::SYS_mprotect, start, bytes, access) as c_int },
    }
}

/// The last argument is optional, and travels as a fixed one would.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Block,
    old_bytes: usize,
    bytes: usize,
    flags: c_int,
    target: Block,
) -> Block {
    current().map_or(libc::MAP_FAILED, |it| unsafe { (it.mremap)(old, old_bytes, bytes, flags, target) })
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    session::exit_at_once(status as u8);
    loop {
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// See [`HandOver`](tenure_runtime::heap::HandOver).
#[unsafe(no_mangle)]
extern "C" fn tenure_hand_over_1(attach: extern "C" fn(&'static Functions) -> &'static Functions) {
    if session::retire()
        && let Some(next) = current()
    {
        CURRENT.set(attach(next));
    }
    // From now on it only passes calls on.
    linkage::evict_own_code();
}

/// AddressSanitizer would refuse to come after this library, which leaves such a program alone.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    crate::forks::install();
    let Some(next) = routing::next().filter(|_| session::prepare()) else { return };
    // `ctypes.CDLL("libc.so.6").free` and a library that is loaded with `RTLD_DEEPBIND` look in the C library alone, whose
    // functions would take a block of the pool's for damage. Any other allocator in between has that trouble already.
    if linkage::share_a_module(next.free as Block, next.mprotect as Block) {
        let changes = [
            (c"free", next.free as *const (), free as *const ()),
            (c"realloc", next.realloc as *const (), realloc as *const ()),
            (c"malloc_usable_size", next.malloc_usable_size as *const (), malloc_usable_size as *const ()),
        ];
        // SAFETY: ours pass on what is not the pool's. The linker runs one constructor at a time.
        unsafe { linkage::rename(&changes) };
    }
}
