//! NumPy's memory handler (NEP 49).
//!
//! Setting a handler affects one thread's context, so we change what the default one points to.
//! Older arrays refer to it too, so their blocks come here and are passed on.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi;
use pyo3::prelude::*;
use tenure_runtime::gate::owner_of;
use tenure_runtime::hooks::framework::{self, NUMPY};

use crate::small_arrays::SMALL_ARRAYS;

const CAPSULE: &CStr = c"mem_handler";
/// The place of `PyDataMem_DefaultHandler` in NumPy's table of functions, since 1.22.
const DEFAULT_HANDLER: usize = 306;

/// `PyDataMem_Handler`, version 1.
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: *mut c_void,
    malloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    calloc: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    realloc: unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, *mut c_void, usize),
}

// SAFETY: a handler never changes.
unsafe impl Sync for Handler {}

static ADVISES_HUGE_PAGES: AtomicBool = AtomicBool::new(false);
static THEIRS: OnceLock<&Handler> = OnceLock::new();
static OURS: Handler = {
    let mut name = [0; 127];
    name.split_at_mut(6).0.copy_from_slice(b"tenure");
    Handler { name, version: 1, context: ptr::null_mut(), malloc, calloc, realloc, free }
};

thread_local! {
    static FAILURE: Cell<Option<String>> = const { Cell::new(None) };
}

/// NumPy raises its own exception for null. The reason waits for that.
#[cold]
fn fail(reason: String) -> *mut c_void {
    let _ = FAILURE.try_with(|failure| failure.set(Some(reason)));
    ptr::null_mut()
}

#[pyfunction]
pub fn take_numpy_failure() -> Option<String> {
    FAILURE.take()
}

/// NumPy's own handler asks for huge pages from this size on, unless that is switched off.
fn wants_huge_pages(bytes: usize) -> bool {
    bytes >= 4 << 20 && ADVISES_HUGE_PAGES.load(Relaxed)
}

extern "C" fn malloc(_: *mut c_void, bytes: usize) -> *mut c_void {
    if !SMALL_ARRAYS.admit(bytes) {
        let theirs = THEIRS.wait();
        // SAFETY: the call only allocates.
        return unsafe { (theirs.malloc)(theirs.context, bytes) };
    }
    NUMPY.allocate(bytes, |request| request.dense(wants_huge_pages(bytes))).unwrap_or_else(fail)
}

extern "C" fn calloc(_: *mut c_void, count: usize, size: usize) -> *mut c_void {
    let bytes = count.saturating_mul(size);
    if !SMALL_ARRAYS.admit(bytes) {
        let theirs = THEIRS.wait();
        // SAFETY: the call only allocates.
        return unsafe { (theirs.calloc)(theirs.context, count, size) };
    }
    NUMPY.allocate(bytes, |request| request.zeroed(true).dense(wants_huge_pages(bytes))).unwrap_or_else(fail)
}

unsafe extern "C" fn realloc(context: *mut c_void, block: *mut c_void, bytes: usize) -> *mut c_void {
    if block.is_null() {
        return malloc(context, bytes);
    }
    let Some(pool) = owner_of(block) else {
        let theirs = THEIRS.wait();
        // SAFETY: the block is from that handler.
        return unsafe { (theirs.realloc)(theirs.context, block, bytes) };
    };
    SMALL_ARRAYS.note_resize(pool.size_of(block.cast()).unwrap_or(0), bytes);
    // SAFETY: NumPy gives up the old address if this succeeds.
    unsafe { NUMPY.reallocate(pool, block, bytes) }.unwrap_or_else(fail)
}

unsafe extern "C" fn free(_: *mut c_void, block: *mut c_void, size: usize) {
    // SAFETY: NumPy gives up the block, and it goes to the allocator that made it.
    unsafe {
        if framework::free(block) {
            SMALL_ARRAYS.note_free(size);
        } else {
            let theirs = THEIRS.wait();
            (theirs.free)(theirs.context, block, size);
        }
    }
}

/// `api` is the capsule `_ARRAY_API` of NumPy 1.22 or later.
#[pyfunction]
pub fn hook_numpy(api: &Bound<'_, PyAny>, advises_huge_pages: bool) -> PyResult<()> {
    ADVISES_HUGE_PAGES.store(advises_huge_pages, Relaxed);
    let failed = || PyErr::fetch(api.py());
    // SAFETY: the table has this entry, which points to the default capsule; a capsule checks its
    // own type and name; and the handler in it is static.
    unsafe {
        let table = ffi::PyCapsule_GetPointer(api.as_ptr(), ptr::null()).cast::<*const *mut ffi::PyObject>();
        let capsule = **ptr::NonNull::new(table).ok_or_else(failed)?.add(DEFAULT_HANDLER).as_ref();
        let theirs = ffi::PyCapsule_GetPointer(capsule, CAPSULE.as_ptr())
            .cast::<Handler>()
            .as_ref()
            .ok_or_else(failed)?;
        if theirs.version != OURS.version {
            return Err(PyRuntimeError::new_err(format!(
                "its memory handler has the unknown version {}",
                theirs.version
            )));
        }
        THEIRS.get_or_init(|| theirs);
        if ffi::PyCapsule_SetPointer(capsule, ptr::from_ref(&OURS).cast_mut().cast()) != 0 {
            return Err(failed());
        }
    }
    Ok(())
}
