//! The functions of PyTorch's pluggable CUDA allocator. PyTorch checks no result, so they fail by
//! throwing, and it never says when a stream is destroyed, so its streams are transient.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use tenure::backend::Cuda;
use tenure::{ByteSize, Error, Manager, Place, Pool, Result, Stream};

use super::{Framework, throw, torch_error};

pub static TORCH_CUDA: Framework = Framework::new("torch.cuda");

/// A bit for each device that PyTorch has used.
static DEVICES: AtomicU64 = AtomicU64::new(0);

fn pool(device: c_int) -> Result<&'static Pool> {
    let pool = Manager::global().pool(Place::Device(device as u32))?;
    if DEVICES.load(Relaxed) >> device & 1 == 0 {
        DEVICES.fetch_or(1 << device, Relaxed);
    }
    Ok(pool)
}

pub fn pools() -> impl Iterator<Item = &'static Pool> {
    let devices = DEVICES.load(Relaxed);
    (0..64).filter(move |device| devices >> device & 1 == 1).filter_map(|device| pool(device).ok())
}

fn backend(pool: &Pool) -> Result<&Cuda> {
    (pool.backend() as &dyn Any).downcast_ref().ok_or(Error::NoBackend(pool.place()))
}

/// # Safety
/// PyTorch gave the handle to this call.
unsafe fn stream(pool: &Pool, handle: *mut c_void) -> Result<Stream> {
    // SAFETY: PyTorch's own allocator also needs a recorded stream to exist when its block is freed.
    unsafe { backend(pool)?.transient_stream(handle) }
}

fn fail(error: Error) -> ! {
    throw::runtime_error(format!("tenure: {error}"))
}

unsafe extern "C-unwind" fn allocate(bytes: usize, device: c_int, handle: *mut c_void) -> *mut c_void {
    if bytes == 0 {
        return std::ptr::null_mut();
    }
    // SAFETY: the handle is PyTorch's.
    match pool(device).and_then(|pool| pool.allocate_raw_on(bytes, &unsafe { stream(pool, handle) }?)) {
        Ok(block) => TORCH_CUDA.count(block, bytes),
        // Libraries that retry with a smaller batch look for these first words.
        Err(error @ (Error::OutOfMemory(_) | Error::TooLarge)) => torch_error::out_of_memory(format!(
            "CUDA out of memory. Tried to allocate {}. tenure: {error}",
            ByteSize(bytes as u64)
        )),
        Err(error) => fail(error),
    }
}

unsafe extern "C" fn free(block: *mut c_void, _: usize, device: c_int, _: *mut c_void) {
    if !block.is_null() {
        // SAFETY: PyTorch gives up the block.
        let _ = pool(device).and_then(|pool| unsafe { pool.free_raw(block.cast()) });
    }
}

/// Memory that another library lent to PyTorch is not ours to hold back.
unsafe extern "C-unwind" fn record_stream(block: *mut c_void, handle: *mut c_void) {
    let Some(owner) = pools().find(|pool| pool.owns(block.cast())) else { return };
    // SAFETY: the handle is PyTorch's. It may be a stream of another device.
    let find = |pool| unsafe { stream(pool, handle) };
    let stream = find(owner).or_else(|error| pools().find_map(|pool| find(pool).ok()).ok_or(error));
    stream
        .and_then(|stream| owner.mark_raw_used_by(block.cast(), &stream))
        .unwrap_or_else(|error| fail(error));
}

extern "C" fn empty_cache() {
    pools().for_each(Pool::trim);
}

extern "C-unwind" fn set_fraction(fraction: f64, device: c_int) {
    let limit = |pool: &Pool| pool.set_limit(Some((backend(pool)?.total_bytes() as f64 * fraction) as usize));
    pool(device).and_then(limit).unwrap_or_else(|error| fail(error));
}

/// Their addresses. PyTorch must be imported.
#[pyfunction]
pub fn torch_cuda_functions() -> PyResult<(usize, usize, usize, usize, usize)> {
    let functions = [
        allocate as *const (),
        free as *const (),
        record_stream as *const (),
        empty_cache as *const (),
        set_fraction as *const (),
    ];
    throw::prepare().map(|()| functions.map(<*const ()>::expose_provenance).into())
}
