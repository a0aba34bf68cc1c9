//! Pools, and their blocks as bare addresses.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tenure::{Error, Manager, Pool, Request};

use crate::boundary::{Failure, block, destroy, new_handle, required, status, tenure_status};
use crate::builder::tenure_builder;
use crate::malloc::default_pool;

/// A handle to a pool.
pub struct tenure_pool(pub(crate) Pool);

/// A flag for allocating: the bytes must be zero.
pub const TENURE_ZEROED: u32 = 1;

pub fn request(bytes: usize, align: usize, flags: u32) -> Result<Request, Failure> {
    if flags & !TENURE_ZEROED != 0 {
        return Err(Failure::invalid(format!("the flags {flags:#x} are unknown")));
    }
    Ok(Request::new(bytes).align(align.max(1)).zeroed(flags & TENURE_ZEROED != 0))
}

/// Makes a pool.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_new(builder: Option<&tenure_builder>) -> *mut tenure_pool {
    new_handle(|| Ok(tenure_pool(required(builder)?.0.clone().build()?)))
}

/// A new handle to the default pool, which tenure_malloc uses.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_default() -> *mut tenure_pool {
    new_handle(|| Ok(tenure_pool(default_pool()?.clone())))
}

/// Makes the process's default pool for the place of the builder's back end. It fails once that
/// pool has been used.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_configure_default(builder: Option<&tenure_builder>) -> tenure_status {
    status(|| Ok(Manager::global().configure(required(builder)?.0.clone()).map(drop)?))
}

/// Destroys a handle. The pool and its blocks go with the last handle, registry or buffer.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_destroy(pool: Option<Box<tenure_pool>>) {
    destroy(pool);
}

/// Allocates a block. `align` is 0 for the pool's own, or a power of two up to 2 MiB. `flags` is 0
/// or TENURE_ZEROED.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_alloc(
    pool: Option<&tenure_pool>,
    bytes: usize,
    align: usize,
    flags: u32,
) -> *mut c_void {
    block(|| Ok(required(pool)?.0.allocate_raw(request(bytes, align, flags)?)?))
}

/// Changes a block's size, in place if there is room. A null block is allocated. TENURE_ZEROED
/// applies to the added bytes. After a failure the block is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_pool_realloc(
    pool: Option<&tenure_pool>,
    address: *mut c_void,
    bytes: usize,
    align: usize,
    flags: u32,
) -> *mut c_void {
    if address.is_null() {
        return tenure_pool_alloc(pool, bytes, align, flags);
    }
    // SAFETY: the caller gives up the old address if this succeeds.
    block(|| Ok(unsafe { required(pool)?.0.reallocate_raw(address.cast(), request(bytes, align, flags)?) }?))
}

/// Frees a block. Null does nothing. Any other bad address is an error, and is counted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_pool_free(pool: Option<&tenure_pool>, address: *mut c_void) -> tenure_status {
    status(|| {
        let pool = required(pool)?;
        // SAFETY: the caller gives up the block.
        if address.is_null() { Ok(()) } else { Ok(unsafe { pool.0.free_raw(address.cast()) }?) }
    })
}

/// Gives the requested size of the live block that starts at an address.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_size_of(
    pool: Option<&tenure_pool>,
    address: *const c_void,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> tenure_status {
    give_size(pool, address, bytes, Pool::size_of)
}

/// Gives the bytes that the pool set aside for that block. Only those that were asked for may be used.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_allocated_size_of(
    pool: Option<&tenure_pool>,
    address: *const c_void,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> tenure_status {
    give_size(pool, address, bytes, Pool::allocated_size_of)
}

fn give_size(
    pool: Option<&tenure_pool>,
    address: *const c_void,
    bytes: Option<&mut MaybeUninit<usize>>,
    size_of: fn(&Pool, *const u8) -> Option<usize>,
) -> tenure_status {
    status(|| {
        let size =
            size_of(&required(pool)?.0, address.cast()).ok_or(Error::UnknownAddress(address.addr()))?;
        required(bytes)?.write(size);
        Ok(())
    })
}

/// Gives the pool's free memory back to its back end.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_trim(pool: Option<&tenure_pool>) -> tenure_status {
    status(|| required(pool).map(|pool| pool.0.trim()))
}
