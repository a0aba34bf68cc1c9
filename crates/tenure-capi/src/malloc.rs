//! The process's default host pool.

use std::ffi::c_void;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tenure::{Error, Manager, Place, Pool, Request};

use crate::boundary::{Failure, block, guard, status};

/// These functions return no status, so the first fault of each kind is also printed.
#[cold]
fn print_once(printed: &AtomicBool, context: &str, error: Error) -> Failure {
    if !printed.swap(true, Relaxed) {
        let _ = writeln!(std::io::stderr(), "tenure: {context}: {error}");
    }
    error.into()
}

/// A process has one pool of pages. Under `tenure run` that is the runtime's, which serves `malloc`, so the default pool
/// takes its memory from there and keeps little.
#[cold]
fn join_the_runtime() {
    #[cfg(target_os = "linux")]
    if tenure_os::linkage::global(tenure_os::linkage::HAND_OVER).is_some()
        && std::env::var_os("TENURE_INSTALL").is_some_and(|value| value != "0")
        && let Ok(settings) = tenure::PoolBuilder::default().behind_malloc().settings_from_env()
    {
        // The program may have configured it already.
        let _ = Manager::global().configure(settings);
    }
}

#[inline]
pub fn default_pool() -> Result<&'static Pool, Failure> {
    static PRINTED: AtomicBool = AtomicBool::new(false);
    static IS_CHOSEN: AtomicBool = AtomicBool::new(false);
    if !IS_CHOSEN.load(Acquire) {
        join_the_runtime();
        IS_CHOSEN.store(true, Release);
    }
    Manager::global()
        .pool(Place::Host)
        .map_err(|error| print_once(&PRINTED, "there is no default pool", error))
}

/// Allocates from the default pool, 64-byte aligned. Zero bytes get an address of their own.
/// TENURE_LIMIT, TENURE_CACHE_LIMIT, TENURE_RAM, TENURE_SPILL_DIR, TENURE_DECAY and TENURE_HUGE_PAGES
/// configure that pool.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_malloc(bytes: usize) -> *mut c_void {
    block(|| Ok(default_pool()?.allocate_raw(bytes)?))
}

/// Allocates zeros from the default pool. Fresh pages cost nothing until they are used.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_calloc(count: usize, size: usize) -> *mut c_void {
    block(|| Ok(default_pool()?.allocate_raw(Request::new(count.saturating_mul(size)).zeroed(true))?))
}

/// Changes the size of a block of the default pool, in place if there is room. A null block is allocated.
/// After a failure the block is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_realloc(address: *mut c_void, bytes: usize) -> *mut c_void {
    if address.is_null() {
        return tenure_malloc(bytes);
    }
    // SAFETY: the caller gives up the old address if this succeeds.
    block(|| Ok(unsafe { default_pool()?.reallocate_raw(address.cast(), bytes) }?))
}

/// The bytes that the default pool set aside for a block, or 0 for a bad address. Only those that were asked
/// for may be used, and tenure_realloc can grow it this far without moving it.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_allocated_size(address: *const c_void) -> usize {
    let unknown = Error::UnknownAddress(address.addr());
    guard(|| Ok(default_pool()?.allocated_size_of(address.cast()).ok_or(unknown)?)).unwrap_or(0)
}

/// Frees a block of the default pool. Null does nothing. Any other bad address is counted, printed
/// the first time, and ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_free(block: *mut c_void) {
    static PRINTED: AtomicBool = AtomicBool::new(false);
    if !block.is_null() {
        status(|| {
            // SAFETY: the caller gives up the block.
            let freed = unsafe { default_pool()?.free_raw(block.cast()) };
            freed.map_err(|error| print_once(&PRINTED, "ignoring a bad free, and any later ones", error))
        });
    }
}

/// Gives the default pool's free memory back to the system.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_trim() {
    status(|| default_pool().map(Pool::trim));
}
