//! The `mmap` family. Each call goes on unchanged, and the profiler hears of it.
//!
//! Each function has the C library's contract, which is the `SAFETY` of passing its arguments on.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::c_int;
use std::ops::Range;

use tenure_os::process::{self, keeping_errno};

use super::functions::{Block, next};
use crate::profile::{self, Backing, sampler};
use tenure_os::reentry::is_inside;

fn tell(news: impl FnOnce()) {
    if sampler::is_on() && !is_inside() {
        keeping_errno(news);
    }
}

fn pages(start: Block, bytes: usize) -> Range<usize> {
    let page = process::page_size();
    start.addr()..start.addr().saturating_add(bytes.div_ceil(page).saturating_mul(page))
}

/// `None` for a file's own pages, which the kernel can always take back.
fn backing(access: c_int, flags: c_int, file: c_int) -> Option<Backing> {
    match (flags & libc::MAP_SHARED != 0, flags & libc::MAP_ANONYMOUS != 0) {
        (false, true) => Some(Backing::Private),
        (false, false) => (access & libc::PROT_WRITE != 0).then_some(Backing::File),
        (true, is_anonymous) => (is_anonymous || process::is_in_memory(file)).then_some(Backing::Shared),
    }
}

pub unsafe extern "C" fn mmap(
    at: Block,
    bytes: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Block {
    let start = unsafe { (next().mmap64)(at, bytes, access, flags, file, offset) };
    if start != libc::MAP_FAILED {
        tell(|| profile::mapped(pages(start, bytes), backing(access, flags, file)));
    }
    start
}

pub unsafe extern "C" fn munmap(start: Block, bytes: usize) -> c_int {
    // Another thread may get the addresses at once.
    tell(|| profile::unmapping(pages(start, bytes)));
    unsafe { (next().munmap)(start, bytes) }
}

pub unsafe extern "C" fn mremap(
    old: Block,
    old_bytes: usize,
    bytes: usize,
    flags: c_int,
    target: Block,
) -> Block {
    let start = unsafe { (next().mremap)(old, old_bytes, bytes, flags, target) };
    if start != libc::MAP_FAILED {
        tell(|| profile::remapped(pages(old, old_bytes), pages(start, bytes)));
    }
    start
}

pub unsafe extern "C" fn mprotect(start: Block, bytes: usize, access: c_int) -> c_int {
    super::malloc::note_protection(start.addr());
    unsafe { (next().mprotect)(start, bytes, access) }
}
