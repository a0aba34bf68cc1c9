//! The CUDA driver's own allocators, called directly so that none of tenure's code is in their time.
#![allow(unsafe_code, non_camel_case_types)]

use std::ffi::{c_int, c_uint, c_ulonglong, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use tenure::Stream;
use tenure::backend::Cuda;

use super::allocator::{Allocator, Live};
use super::wire::Block;
use crate::failure::Failure;

type CUresult = c_uint;
type CUdevice = c_int;
type CUdeviceptr = c_ulonglong;
type CUcontext = usize;
type CUstream = usize;
type CUmemoryPool = usize;
type CUmemPool_attribute = c_uint;

const CUDA_ERROR_OUT_OF_MEMORY: CUresult = 2;
const CU_MEMHOSTALLOC_PORTABLE: c_uint = 1;
const CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: CUmemPool_attribute = 4;
const CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: CUmemPool_attribute = 6;

/// Declares functions that look themselves up on first use. A test checks them against `cuda.h`.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case)]
        unsafe fn $name($($argument: $type),*) -> Result<(), Failure> {
            type Function = unsafe extern "C" fn($($type),*) -> CUresult;
            static FUNCTION: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: the function has this signature, and the caller keeps to its rules.
            let status = unsafe {
                FUNCTION.get_or_init(|| Cuda::function(stringify!($name))).map(|function| function($($argument),*))
            };
            check(stringify!($name), status)
        }
    )*};
}

functions! {
    fn cuDeviceGet(device: *mut CUdevice, number: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemFreeHost(address: *mut c_void);
    fn cuMemAllocAsync(address: *mut CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    fn cuDeviceGetDefaultMemPool(pool: *mut CUmemoryPool, device: CUdevice);
    fn cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    fn cuMemPoolGetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
}

fn check(function: &str, status: Option<CUresult>) -> Result<(), Failure> {
    match status {
        Some(0) => Ok(()),
        Some(CUDA_ERROR_OUT_OF_MEMORY) => Err(Failure::negative("out of memory")),
        Some(status) => Err(Failure::bad_input(format!("{function} gave error {status}"))),
        None => Err(Failure::bad_input(format!("the driver lacks {function}"))),
    }
}

/// The driver's function that allocates.
#[derive(Clone, Copy)]
pub enum Call {
    Plain,
    Async,
    Host,
}

/// `cuMemAlloc`, `cuMemAllocAsync` or `cuMemHostAlloc`. They neither align further nor zero.
pub struct DriverAllocator {
    call: Call,
    streams: Vec<Stream>,
    pool: Option<CUmemoryPool>,
}

impl DriverAllocator {
    /// The streams are the device's, so the driver is initialised.
    pub fn new(call: Call, number: u32, streams: Vec<Stream>) -> Result<Self, Failure> {
        let (mut device, mut context, mut pool, mut keep_all) = (0, 0, None, u64::MAX);
        // SAFETY: each call gets what the one before it gave.
        unsafe {
            cuDeviceGet(&mut device, number as c_int)?;
            cuDevicePrimaryCtxRetain(&mut context, device)?;
            cuCtxPushCurrent_v2(context)?;
            if let Call::Async = call {
                let pool = pool.insert(0);
                cuDeviceGetDefaultMemPool(pool, device)?;
                // As frameworks do; by default it gives everything back at each synchronisation.
                cuMemPoolSetAttribute(*pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, (&raw mut keep_all).cast())?;
            }
        }
        Ok(Self { call, streams, pool })
    }

    fn stream(&self, block: Block) -> CUstream {
        self.streams[block.stream].handle().addr()
    }
}

// SAFETY: `cuMemHostAlloc` gives the bytes that are asked for.
unsafe impl Allocator for DriverAllocator {
    fn allocate(&self, block: Block) -> Result<Live, Failure> {
        let (mut on_device, mut on_host, bytes) = (0, ptr::null_mut(), block.size.max(1));
        // SAFETY: the calls only write their results.
        unsafe {
            match self.call {
                Call::Host => cuMemHostAlloc(&mut on_host, bytes, CU_MEMHOSTALLOC_PORTABLE),
                Call::Async => cuMemAllocAsync(&mut on_device, bytes, self.stream(block)),
                Call::Plain => cuMemAlloc_v2(&mut on_device, bytes),
            }
        }?;
        let address =
            NonNull::new(on_host.cast()).or(NonNull::new(ptr::without_provenance_mut(on_device as usize)));
        address.map(Live).ok_or_else(|| Failure::negative("out of memory"))
    }

    unsafe fn free(&self, live: Live, block: Block) {
        let on_device = live.0.addr().get() as CUdeviceptr;
        // SAFETY: the block came from the matching call.
        let _ = unsafe {
            match self.call {
                Call::Host => cuMemFreeHost(live.0.as_ptr().cast()),
                Call::Async => cuMemFreeAsync(on_device, self.stream(block)),
                Call::Plain => cuMemFree_v2(on_device),
            }
        };
    }

    fn is_on_host(&self) -> bool {
        matches!(self.call, Call::Host)
    }

    fn peak_reserved_bytes(&self) -> Option<u64> {
        let mut bytes = 0u64;
        // SAFETY: this attribute is 64 bits.
        let asked = unsafe {
            cuMemPoolGetAttribute(self.pool?, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, (&raw mut bytes).cast())
        };
        asked.ok().map(|()| bytes)
    }
}
