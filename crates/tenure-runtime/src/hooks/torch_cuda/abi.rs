//! PyTorch's C++ types and functions, as the Itanium ABI and libstdc++ lay them out. A test checks the
//! types against PyTorch's headers.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use tenure_os::linkage;

pub type DeviceIndex = i8;
pub type Deleter = unsafe extern "C-unwind" fn(*mut c_void);
/// A `cudaStream_t`.
pub type Handle = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Device {
    pub kind: i8,
    pub index: DeviceIndex,
}

impl Device {
    pub fn cuda(index: DeviceIndex) -> Self {
        Self { kind: 1, index }
    }
}

/// Like the C++ class, this is returned through a hidden pointer, since it is over 16 bytes.
#[repr(C)]
pub struct DataPtr {
    pub data: *mut c_void,
    pub deleter: Deleter,
    pub context: *mut c_void,
    pub device: Device,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CUDAStream {
    pub device: Device,
    pub id: i64,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MempoolId(pub u64, pub u64);

/// A `std::vector`.
#[repr(C)]
pub struct Vector<T> {
    pub start: *mut T,
    pub end: *mut T,
    pub end_of_storage: *mut T,
}

#[repr(C)]
pub struct CheckpointDelta {
    pub ptrs_freed: Vector<*mut c_void>,
    pub dataptrs_allocd: Vector<DataPtr>,
}

/// The first fields of the C++ struct.
#[repr(C)]
pub struct TraceEntry {
    pub action_: c_int,
    pub device_: DeviceIndex,
    pub addr_: usize,
    pub context_: [usize; 2],
    pub stream_: Handle,
    pub size_: usize,
}

impl TraceEntry {
    pub const ALLOC: c_int = 0;
    pub const FREE_REQUESTED: c_int = 1;
    pub const FREE_COMPLETED: c_int = 2;
    pub const SEGMENT_ALLOC: c_int = 3;
    pub const SEGMENT_FREE: c_int = 4;
    pub const SEGMENT_MAP: c_int = 5;
    pub const SEGMENT_UNMAP: c_int = 6;
}

/// A `std::function`. Its invoker takes the storage, and then a reference to each argument. It may be
/// moved as plain bytes, and is never destroyed here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Function<Invoker> {
    storage: [usize; 2],
    /// `None` if it is empty.
    manager: Option<unsafe extern "C" fn(*mut c_void, *const c_void, c_int) -> bool>,
    pub invoker: Option<Invoker>,
}

impl<Invoker> Function<Invoker> {
    pub const EMPTY: Self = Self { storage: [0; 2], manager: None, invoker: None };

    /// One that has no state.
    pub fn new(invoker: Invoker) -> Self {
        unsafe extern "C" fn manage(result: *mut c_void, _: *const c_void, operation: c_int) -> bool {
            const CLONE: c_int = 2;
            if operation < CLONE {
                // SAFETY: the earlier operations ask for the target's type or address, and give room for it.
                unsafe { result.cast::<*const c_void>().write(ptr::null()) };
            }
            false
        }
        Self { storage: [0; 2], manager: Some(manage), invoker: Some(invoker) }
    }

    pub fn storage(&self) -> *const c_void {
        ptr::from_ref(self).cast()
    }
}

pub type Tracker = Function<extern "C" fn(*const c_void, &TraceEntry)>;
/// It is told the device, the size that failed, the most that is allowed, and what is free.
pub type Observer = Function<unsafe extern "C-unwind" fn(*const c_void, &i64, &usize, &usize, &usize)>;

const C10: &CStr = c"libc10.so";
pub const C10_CUDA: &CStr = c"libc10_cuda.so";

pub struct Functions {
    pub current_device: unsafe extern "C-unwind" fn() -> DeviceIndex,
    /// With `true`, it makes the device's context current even if the device already is.
    pub set_device: unsafe extern "C-unwind" fn(DeviceIndex, bool),
    pub current_stream: unsafe extern "C-unwind" fn(DeviceIndex) -> CUDAStream,
    pub handle_of: unsafe extern "C-unwind" fn(&CUDAStream) -> Handle,
    /// It takes a block, the change in bytes, and the allocated and reserved totals.
    pub report_to_profiler: unsafe extern "C-unwind" fn(*mut c_void, i64, usize, usize, Device),
    pub copy_to_peer: unsafe extern "C" fn(*mut c_void, c_int, *const c_void, c_int, usize, Handle) -> c_int,
}

impl Functions {
    /// The error names what is missing.
    pub fn find() -> Result<Self, String> {
        // SAFETY: each C++ name spells out its parameters, and the last is as in `cuda_runtime_api.h`.
        unsafe {
            Ok(Self {
                current_device: linkage::import(C10_CUDA, c"_ZN3c104cuda14current_deviceEv")?,
                set_device: linkage::import(C10_CUDA, c"_ZN3c104cuda10set_deviceEab")?,
                current_stream: linkage::import(C10_CUDA, c"_ZN3c104cuda20getCurrentCUDAStreamEa")?,
                handle_of: linkage::import(C10_CUDA, c"_ZNK3c104cuda10CUDAStream6streamEv")?,
                report_to_profiler: linkage::import(
                    C10,
                    c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
                )?,
                copy_to_peer: linkage::import(C10_CUDA, c"cudaMemcpyPeerAsync")?,
            })
        }
    }
}
