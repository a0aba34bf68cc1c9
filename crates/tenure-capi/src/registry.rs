//! The registry, and shares of its buffers.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use tenure::{Buffer, Error, Place, Registry, SharedBuffer};

use crate::boundary::{block, destroy, guard, new_handle, required, status, tenure_status};
use crate::pool::{request, tenure_pool};

/// Buffers by address. It holds one share of each.
pub struct tenure_registry(pub(crate) Registry);

/// A share of a buffer, which keeps its memory valid.
pub struct tenure_buffer(pub(crate) SharedBuffer);

/// Frees adopted memory. It is called once, on the thread that drops the last share.
pub type tenure_deleter = Option<unsafe extern "C" fn(address: *mut c_void, context: *mut c_void)>;

struct Adopted {
    deleter: tenure_deleter,
    address: *mut c_void,
    context: *mut c_void,
}

// SAFETY: the header says that the deleter may run on any thread.
unsafe impl Send for Adopted {}
// SAFETY: it is only ever dropped.
unsafe impl Sync for Adopted {}

impl Drop for Adopted {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: this is the call that the adopter asked for.
            unsafe { deleter(self.address, self.context) }
        }
    }
}

/// An empty registry that allocates from a pool.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_new(pool: Option<&tenure_pool>) -> *mut tenure_registry {
    new_handle(|| Ok(tenure_registry(Registry::new(&required(pool)?.0))))
}

/// Drops the registry's shares and destroys it.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_destroy(registry: Option<Box<tenure_registry>>) {
    destroy(registry);
}

/// Allocates a buffer and registers it. The arguments are those of tenure_pool_alloc.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_alloc(
    registry: Option<&tenure_registry>,
    bytes: usize,
    align: usize,
    flags: u32,
) -> *mut c_void {
    block(|| Ok(required(registry)?.0.allocate(request(bytes, align, flags)?)?))
}

/// Registers host memory from elsewhere, without a copy. The deleter may be null. After a failure
/// the memory is still the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_registry_adopt(
    registry: Option<&tenure_registry>,
    address: *mut c_void,
    bytes: usize,
    deleter: tenure_deleter,
    context: *mut c_void,
) -> tenure_status {
    status(|| {
        let start = NonNull::new(address.cast()).ok_or(Error::UnknownAddress(0))?;
        let owner = Arc::new(OnceLock::new());
        // SAFETY: the caller keeps the memory valid until the deleter runs, and C gets no slice of it.
        let buffer = unsafe { Buffer::from_raw_parts(start, bytes, Place::Host, owner.clone()) };
        required(registry)?.0.adopt(&buffer.into_shared())?;
        owner.get_or_init(|| Adopted { deleter, address, context });
        Ok(())
    })
}

/// Gives the requested size of the buffer at an address.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_size_of(
    registry: Option<&tenure_registry>,
    address: *const c_void,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> tenure_status {
    status(|| {
        required(bytes)?.write(required(registry)?.0.size_of(address.cast())?);
        Ok(())
    })
}

/// A new share of the buffer at an address.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_get(
    registry: Option<&tenure_registry>,
    address: *const c_void,
) -> *mut tenure_buffer {
    new_handle(|| Ok(tenure_buffer(required(registry)?.0.get(address.cast())?)))
}

/// Drops the registry's share of the buffer at an address. Other shares stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_free(
    registry: Option<&tenure_registry>,
    address: *const c_void,
) -> tenure_status {
    status(|| Ok(required(registry)?.0.free(address.cast())?))
}

/// Drops the registry's share of every buffer.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_clear(registry: Option<&tenure_registry>) -> tenure_status {
    status(|| required(registry).map(|registry| registry.0.clear()))
}

/// How many addresses are registered.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_count(registry: Option<&tenure_registry>) -> usize {
    guard(|| Ok(required(registry)?.0.len())).unwrap_or(0)
}

/// The address of a buffer's first byte.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_buffer_address(buffer: Option<&tenure_buffer>) -> *mut c_void {
    block(|| Ok(required(buffer)?.0.address()))
}

/// The bytes that were asked for.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_buffer_size(buffer: Option<&tenure_buffer>) -> usize {
    guard(|| Ok(required(buffer)?.0.size())).unwrap_or(0)
}

/// Drops a share. The memory goes back with the last one.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_buffer_destroy(buffer: Option<Box<tenure_buffer>>) {
    destroy(buffer);
}
