//! An allocator for ONNX Runtime's environment.
//!
//! The Python module has a private copy of the runtime, and shows its C interface only to libraries
//! of custom operators. So this library is loaded as one.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use pyo3::prelude::*;

use super::{Framework, throw};

pub static ONNXRUNTIME: Framework = Framework::new("onnxruntime");

/// The first version of the interface whose allocators have `Reserve`.
const VERSION: u32 = 18;
const LOG_WARNINGS: c_int = 2;
const DEVICE_ALLOCATOR: c_int = 0;
const DEFAULT_MEMORY: c_int = 0;
const FAIL: c_int = 1;

/// Null for success.
type Status = *mut c_void;
type Opaque = *mut c_void;

#[repr(C)]
struct ApiBase {
    get_api: extern "C" fn(version: u32) -> Option<&'static Api>,
}

/// The entries of `OrtApi` that we call. Its table only ever grows at the end.
#[repr(C)]
struct Api {
    create_status: unsafe extern "C" fn(code: c_int, message: *const c_char) -> Status,
    _1_to_2: [usize; 2],
    create_env: unsafe extern "C" fn(logging: c_int, name: *const c_char, &mut Opaque) -> Status,
    _4_to_68: [usize; 65],
    create_cpu_memory_info: unsafe extern "C" fn(allocator: c_int, memory: c_int, &mut Opaque) -> Status,
    _70_to_92: [usize; 23],
    release_status: unsafe extern "C" fn(Status),
    _94_to_175: [usize; 82],
    register_allocator: unsafe extern "C" fn(env: Opaque, &'static Allocator) -> Status,
    unregister_allocator: unsafe extern "C" fn(env: Opaque, info: Opaque) -> Status,
}

/// `OrtAllocator`.
#[repr(C)]
struct Allocator {
    version: u32,
    allocate: extern "C-unwind" fn(Opaque, usize) -> *mut c_void,
    free: unsafe extern "C" fn(Opaque, *mut c_void),
    info: extern "C" fn(Opaque) -> Opaque,
    reserve: extern "C-unwind" fn(Opaque, usize) -> *mut c_void,
}

static ALLOCATOR: Allocator = Allocator { version: VERSION, allocate, free, info, reserve: allocate };

/// Never released, because sessions may end at any time.
struct Registration {
    api: &'static Api,
    env: usize,
    info: usize,
}

static REGISTRATION: OnceLock<Registration> = OnceLock::new();

extern "C-unwind" fn allocate(_: Opaque, bytes: usize) -> *mut c_void {
    ONNXRUNTIME.allocate(bytes, false).unwrap_or_else(|error| {
        throw::runtime_error(format!(
            "Failed to allocate memory for requested buffer of size {bytes}. tenure: {error}"
        ))
    })
}

unsafe extern "C" fn free(_: Opaque, block: *mut c_void) {
    // SAFETY: the runtime gives up the block.
    unsafe { super::free(block) };
}

extern "C" fn info(_: Opaque) -> Opaque {
    ptr::with_exposed_provenance_mut(REGISTRATION.wait().info)
}

/// Called by `SessionOptions.register_custom_ops_library`.
#[unsafe(no_mangle)]
extern "C" fn RegisterCustomOps(_options: Opaque, base: &ApiBase) -> Status {
    let Some(api) = (base.get_api)(VERSION) else { return ptr::null_mut() };
    let checked = |status: Status| if status.is_null() { Ok(()) } else { Err(status) };
    // SAFETY: the calls follow `onnxruntime_c_api.h`, and the allocator is static.
    let register = || unsafe {
        throw::prepare().map_err(|_| (api.create_status)(FAIL, c"it does not use libstdc++".as_ptr()))?;
        let (mut env, mut info) = (ptr::null_mut(), ptr::null_mut());
        checked((api.create_env)(LOG_WARNINGS, c"tenure".as_ptr(), &mut env))?;
        checked((api.create_cpu_memory_info)(DEVICE_ALLOCATOR, DEFAULT_MEMORY, &mut info))?;
        REGISTRATION.get_or_init(|| Registration {
            api,
            env: env.expose_provenance(),
            info: info.expose_provenance(),
        });
        checked((api.register_allocator)(env, &ALLOCATOR))
    };
    register().err().unwrap_or(ptr::null_mut())
}

/// Makes way for an allocator of the program's own. Sessions that have ours keep it.
#[pyfunction]
pub fn unhook_onnxruntime() {
    if let Some(&Registration { api, env, info }) = REGISTRATION.get() {
        let [env, info] = [env, info].map(ptr::with_exposed_provenance_mut);
        // SAFETY: both are still alive, and a null status may be released.
        unsafe { (api.release_status)((api.unregister_allocator)(env, info)) }
    }
}
