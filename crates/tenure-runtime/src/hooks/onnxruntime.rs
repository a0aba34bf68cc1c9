//! An allocator for ONNX Runtime's environment.
//!
//! The Python module has a private copy of the runtime, and shows its C interface only to libraries
//! of custom operators. So the wheel's library is loaded as one.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use super::framework::{self, ONNXRUNTIME};
use super::throw;

/// The first version of the interface whose allocators have `GetStats`.
const VERSION: u32 = 23;
const LOG_WARNINGS: c_int = 2;
const DEVICE_ALLOCATOR: c_int = 0;
const DEFAULT_MEMORY: c_int = 0;
const FAIL: c_int = 1;
/// How far a kernel may read past its buffer: `MLAS_SYMM_QGEMM_BUF_OVERRUN`.
const OVERREAD: usize = if cfg!(target_arch = "aarch64") { 30 } else { 0 };

/// Null for success.
pub type Status = *mut c_void;
type Opaque = *mut c_void;

#[repr(C)]
pub struct ApiBase {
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
    _70_to_175: [usize; 106],
    register_allocator: unsafe extern "C" fn(env: Opaque, &'static Allocator) -> Status,
    _177_to_294: [usize; 118],
    create_key_value_pairs: unsafe extern "C" fn(&mut Opaque),
    add_key_value_pair: unsafe extern "C" fn(pairs: Opaque, key: *const c_char, value: *const c_char),
}

/// `OrtAllocator`.
#[repr(C)]
struct Allocator {
    version: u32,
    allocate: extern "C-unwind" fn(Opaque, usize) -> *mut c_void,
    free: unsafe extern "C" fn(Opaque, *mut c_void),
    info: extern "C" fn(Opaque) -> Opaque,
    reserve: extern "C-unwind" fn(Opaque, usize) -> *mut c_void,
    stats: extern "C" fn(Opaque, pairs: &mut Opaque) -> Status,
    allocate_on_stream: Option<extern "C" fn()>,
}

static ALLOCATOR: Allocator =
    Allocator { version: VERSION, allocate, free, info, reserve: allocate, stats, allocate_on_stream: None };

/// Never released, because sessions may end at any time.
struct Registration {
    api: &'static Api,
    info: usize,
}

static REGISTRATION: OnceLock<Registration> = OnceLock::new();

extern "C-unwind" fn allocate(_: Opaque, bytes: usize) -> *mut c_void {
    ONNXRUNTIME.allocate(bytes.saturating_add(OVERREAD), |request| request).unwrap_or_else(|error| {
        throw::runtime_error(format!(
            "Failed to allocate memory for requested buffer of size {bytes}. tenure: {error}"
        ))
    })
}

unsafe extern "C" fn free(_: Opaque, block: *mut c_void) {
    // SAFETY: the runtime gives up the block.
    unsafe { framework::free(block) };
}

extern "C" fn info(_: Opaque) -> Opaque {
    ptr::with_exposed_provenance_mut(REGISTRATION.wait().info)
}

/// The runtime's profiler puts these figures beside each operator.
extern "C" fn stats(_: Opaque, pairs: &mut Opaque) -> Status {
    let api = REGISTRATION.wait().api;
    let stats = crate::pool::get().map(tenure::Pool::stats).unwrap_or_default();
    let figures = [
        (c"InUse", stats.live_bytes as u64),
        (c"RequestedInUse", stats.live_bytes as u64),
        (c"MaxInUse", stats.peak_live_bytes as u64),
        (c"TotalAllocated", stats.reserved_bytes as u64),
        (c"NumAllocs", stats.allocations),
    ];
    // SAFETY: it writes a new list, which the caller releases.
    unsafe { (api.create_key_value_pairs)(pairs) };
    for (name, figure) in figures {
        let figure = CString::new(figure.to_string()).unwrap_or_default();
        // SAFETY: both are C strings, which the list copies.
        unsafe { (api.add_key_value_pair)(*pairs, name.as_ptr(), figure.as_ptr()) };
    }
    ptr::null_mut()
}

/// What a library's `RegisterCustomOps` is to do.
pub fn register(base: &ApiBase) -> Status {
    let Some(api) = (base.get_api)(VERSION) else { return ptr::null_mut() };
    let checked = |status: Status| if status.is_null() { Ok(()) } else { Err(status) };
    // SAFETY: the calls follow `onnxruntime_c_api.h`, and the allocator is static.
    let register = || unsafe {
        throw::prepare().map_err(|_| (api.create_status)(FAIL, c"it does not use libstdc++".as_ptr()))?;
        let (mut env, mut info) = (ptr::null_mut(), ptr::null_mut());
        checked((api.create_env)(LOG_WARNINGS, c"tenure".as_ptr(), &mut env))?;
        checked((api.create_cpu_memory_info)(DEVICE_ALLOCATOR, DEFAULT_MEMORY, &mut info))?;
        REGISTRATION.get_or_init(|| Registration { api, info: info.expose_provenance() });
        checked((api.register_allocator)(env, &ALLOCATOR))
    };
    register().err().unwrap_or(ptr::null_mut())
}
