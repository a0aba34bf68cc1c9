//! A back end made of C functions.

use std::alloc::Layout;
use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::ptr::NonNull;

use tenure::backend::Backend;
use tenure::{Place, Pool};

use crate::boundary::{Failure, new_handle, required, text};
use crate::builder::tenure_builder;
use crate::cuda::{TENURE_HOST, TENURE_PINNED};

/// A source of memory for pools. Later releases may add fields at the end, for which zero is the default.
///
/// Any thread may call the functions, several at once. A pool may be locked meanwhile, so they must not
/// call it. They must not throw.
#[repr(C)]
pub struct tenure_backend {
    /// A short name, for reports. It is copied.
    pub name: *const c_char,
    /// TENURE_HOST, TENURE_PINNED, or a device's number. tenure never reads or writes a device's memory.
    pub place: i32,
    /// The first argument of each function.
    pub context: *mut c_void,
    /// Returns a new region of `bytes`, at a multiple of `align`, or null.
    pub acquire:
        Option<unsafe extern "C" fn(context: *mut c_void, bytes: usize, align: usize) -> *mut c_void>,
    /// Takes a region back, with the size and alignment that were asked for.
    pub release:
        Option<unsafe extern "C" fn(context: *mut c_void, region: *mut c_void, bytes: usize, align: usize)>,
    /// Zeroes a part of a region, and returns 0 if it could. It may be null, and a device then has no
    /// TENURE_ZEROED.
    pub zero: Option<unsafe extern "C" fn(context: *mut c_void, address: *mut c_void, bytes: usize) -> c_int>,
    /// Is called once, when the last builder and pool are gone. It may be null.
    pub destroy: Option<unsafe extern "C" fn(context: *mut c_void)>,
}

struct Callbacks {
    name: String,
    place: Place,
    table: tenure_backend,
}

// SAFETY: the header says that any thread may call the functions.
unsafe impl Send for Callbacks {}
// SAFETY: and several at once.
unsafe impl Sync for Callbacks {}

// SAFETY: the header asks the same of the functions, and the alignment is checked.
unsafe impl Backend for Callbacks {
    fn name(&self) -> &str {
        &self.name
    }

    fn place(&self) -> Place {
        self.place
    }

    fn alignment(&self) -> usize {
        if self.place.is_host_visible() { 64 } else { 256 }
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        let (name, size, align) = (&self.name, layout.size(), layout.align());
        // SAFETY: this is the call that the application asked for.
        let region = self.table.acquire.map(|acquire| unsafe { acquire(self.table.context, size, align) });
        let Some(region) = region.and_then(|region| NonNull::new(region.cast::<u8>())) else {
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, format!("{name} has no {size} bytes")));
        };
        let start = region.addr().get();
        if start.is_multiple_of(align) && start.checked_add(size).is_some() {
            return Ok(region);
        }
        // SAFETY: nothing has used it.
        unsafe { self.release(region, layout) };
        Err(io::Error::other(format!("{name} gave {region:p}, which is not {size} bytes aligned to {align}")))
    }

    unsafe fn release(&self, region: NonNull<u8>, layout: Layout) {
        if let Some(release) = self.table.release {
            // SAFETY: the caller's promise is the same.
            unsafe { release(self.table.context, region.as_ptr().cast(), layout.size(), layout.align()) }
        }
    }

    unsafe fn zero(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: the caller alone uses the bytes.
        match self.table.zero.map(|zero| unsafe { zero(self.table.context, at.as_ptr().cast(), bytes) }) {
            Some(0) => {}
            Some(status) => return Err(io::Error::other(format!("{} gave {status} for zeroing", self.name))),
            // SAFETY: the same, and the host can write them.
            None if self.place.is_host_visible() => unsafe { at.write_bytes(0, bytes) },
            None => return Err(io::Error::other(format!("{} has no function to zero memory", self.name))),
        }
        Ok(())
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if let Some(destroy) = self.table.destroy {
            // SAFETY: this is the last call.
            unsafe { destroy(self.table.context) }
        }
    }
}

/// Settings for a back end of your own, which is copied. Pass `sizeof *backend` as `backend_size`. Blocks are
/// aligned to 64 bytes, and on a device to 256. After a failure, `destroy` is not called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_builder_new_custom(
    backend: *const tenure_backend,
    backend_size: usize,
) -> *mut tenure_builder {
    new_handle(|| {
        let given = required(NonNull::new(backend.cast_mut()))?;
        if backend_size < size_of::<tenure_backend>() {
            return Err(Failure::invalid(format!("a back end has more than {backend_size} bytes")));
        }
        // SAFETY: the caller has a whole back end there.
        let table = unsafe { given.read() };
        required(table.acquire.and(table.release))?;
        let place = match table.place {
            TENURE_HOST => Place::Host,
            TENURE_PINNED => Place::Pinned,
            other => Place::Device(
                other.try_into().or(Err(Failure::invalid(format!("the place {other} is unknown"))))?,
            ),
        };
        // SAFETY: the name is null or a C string.
        let name = unsafe { text(table.name) }?.to_owned();
        Ok(tenure_builder(Pool::builder(Callbacks { name, place, table })))
    })
}
