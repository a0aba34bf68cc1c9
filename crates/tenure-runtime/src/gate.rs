//! What every block of the pool's passes: the guard against re-entry, the limit, the pool and the profiler.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;

use tenure::{Pool, Request};

use crate::pressure::{self, Refusal};
use crate::profile::{self, Place, Use};
use tenure_os::reentry::inside;

#[inline]
pub fn allocate(pool: &Pool, usage: Use, bytes: usize, request: Request) -> Result<NonNull<u8>, Refusal> {
    persist(usage, || {
        let block = pressure::within(pool, bytes, bytes, || pool.allocate_raw(request))?;
        profile::allocated(usage, block.addr().get(), bytes);
        Ok(block)
    })
}

/// Returns the block, and how many bytes it has gained.
///
/// # Safety
/// The block is the pool's, and nothing uses its old address if this succeeds.
pub unsafe fn reallocate(
    pool: &Pool,
    usage: Use,
    block: *mut c_void,
    bytes: usize,
) -> Result<(NonNull<u8>, usize), Refusal> {
    // The program's code could use the block, so none runs here.
    persist(Use::Malloc, || {
        let added = bytes.saturating_sub(pool.size_of(block.cast()).unwrap_or(0));
        pressure::freeing(block.addr());
        // SAFETY: the caller's promise.
        let reallocate = || unsafe { pool.reallocate_raw(block.cast(), bytes) };
        let resized = profile::resizing(usage, block.addr(), bytes, || {
            pressure::within(pool, bytes, added, reallocate)
        })?;
        Ok((resized, added))
    })
}

/// Asks whether another allocator may take so many more bytes.
pub fn admit(pool: &Pool, bytes: usize) -> Result<(), Refusal> {
    persist(Use::Malloc, || pressure::admit(pool, bytes))
}

/// Tries once more after a garbage collection, if the job has no room.
#[inline]
fn persist<R>(usage: Use, attempt: impl Fn() -> Result<R, Refusal>) -> Result<R, Refusal> {
    let collect = || inside(pressure::program).is_some_and(|program| program.collect(usage == Use::Tensor));
    match inside(&attempt) {
        Err(_) if collect() => inside(&attempt),
        outcome => outcome,
    }
}

/// Records a refusal that the program will get, and returns its reason.
#[cold]
pub fn explain(refusal: Refusal, bytes: usize) -> String {
    pressure::note_refusal();
    let reason = match refusal {
        Refusal::Guard(reason) => reason,
        Refusal::Pool(error) => error.to_string(),
    };
    reason + &profile::refused(Place::Host, bytes)
}

/// The pool, if the block is its own.
#[inline]
pub fn owner_of(block: *mut c_void) -> Option<&'static Pool> {
    crate::pool::get().ok().filter(|pool| pool.owns(block.cast()))
}

/// # Safety
/// The block is the pool's, and nothing uses it afterwards.
#[inline]
pub unsafe fn free(pool: &Pool, usage: Use, block: *mut c_void) {
    match usage {
        Use::Tensor => profile::freeing_tensor(Place::Host, block.addr()),
        Use::Malloc => profile::freeing(block.addr()),
    }
    inside(|| {
        pressure::freeing(block.addr());
        // SAFETY: the caller gives up the block.
        let _ = unsafe { pool.free_raw(block.cast()) };
    });
}
