//! Which allocator serves a request, and which takes a block back. Every CUDA tensor passes through
//! [`allocate`] and [`free`].

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use tenure::{Error, OutOfMemory, Pool, Result, Shortage, Stream};

use super::abi::{CUDAStream, Device, Handle};
use super::gpu::{Gpu, Totals};
use super::ledger::rounded;
use super::native::native;
use super::{misses, shortage};
use crate::hooks::framework::TORCH_CUDA;
use crate::hooks::throw;

/// A stream as PyTorch names it.
#[derive(Clone, Copy)]
pub struct Named {
    pub handle: Handle,
    /// PyTorch made it, and so never destroys it.
    pub is_lasting: bool,
}

impl From<CUDAStream> for Named {
    fn from(stream: CUDAStream) -> Self {
        // SAFETY: the stream came from PyTorch.
        let handle = unsafe { (native().functions.handle_of)(&stream) };
        // The id of a stream that another library made is its handle.
        Self { handle, is_lasting: handle.is_null() || stream.id != handle.addr() as i64 }
    }
}

/// A block of one byte or more on the current device. It throws if there is none.
pub fn allocate(gpu: &'static Gpu, bytes: usize, stream: Named) -> *mut c_void {
    let refusal = match from_pool(gpu, bytes, stream) {
        Some(Ok(block)) => return block,
        Some(Err(
            error @ (Error::TooLarge | Error::OutOfMemory(OutOfMemory { shortage: Shortage::Limit(_), .. })),
        )) if gpu.allowed_bytes().is_none() => {
            gpu.books().ledger.failures += 1;
            shortage::fail(gpu, bytes, Some(error))
        }
        Some(Err(error @ Error::Setting { .. })) => throw::runtime_error(format!("tenure: {error}")),
        // The native allocator may have a hole that fits, and keeps to a fraction by itself. It also
        // reports a device's faults as usual.
        Some(Err(error)) => Some(error),
        None => None,
    };
    let native = native();
    shortage::REFUSAL.set(refusal);
    let _request = misses::Request::new(gpu, bytes);
    // SAFETY: the stream came from PyTorch.
    unsafe { (native.methods.raw_alloc_with_stream)(native.this, bytes, stream.handle) }
}

/// # Safety
/// The block is null or from either allocator's cache, and nothing uses it afterwards.
#[inline(never)] // Its address is compared.
pub unsafe extern "C-unwind" fn free(block: *mut c_void) {
    // SAFETY: as the caller says.
    unsafe {
        let Some((gpu, pool)) = Gpu::owning(block) else { return (native().deleter)(block) };
        let (bytes, totals) = gpu.free(pool, block);
        report(gpu, block, -(rounded(bytes) as i64), totals);
    }
}

/// `None` if the request is one for the native allocator.
fn from_pool(gpu: &Gpu, bytes: usize, stream: Named) -> Option<Result<*mut c_void>> {
    if !gpu.has_had_a_tensor.load(Relaxed) {
        begin(gpu);
    }
    let pool = match gpu.open() {
        Ok(pool) => pool,
        Err(error) => return Some(Err(error)),
    };
    // The stream is noted even for a private pool, so that the pool can see its captures.
    // SAFETY: it is PyTorch's current stream on this device, or the default one.
    let lasting = stream.is_lasting.then(|| unsafe { gpu.lasting_stream(stream.handle) }.ok());
    let stream = lasting.unwrap_or_else(|| gpu.known_stream(stream.handle))?;
    if native().must_serve(gpu) {
        return None;
    }
    Some(match take(gpu, pool, bytes, &stream) {
        Err(Error::OutOfMemory(_)) if native().give_way(gpu) => {
            gpu.books().ledger.retries += 1;
            take(gpu, pool, bytes, &stream)
        }
        outcome => outcome,
    })
}

fn take(gpu: &Gpu, pool: &Pool, bytes: usize, stream: &Stream) -> Result<*mut c_void> {
    gpu.share_allowance(pool);
    let (block, totals) = gpu.allocate(pool, bytes, stream)?;
    let block = block.as_ptr().cast();
    TORCH_CUDA.count(bytes);
    report(gpu, block, rounded(bytes) as i64, totals);
    Ok(block)
}

#[cold]
fn begin(gpu: &Gpu) {
    let native = native();
    // SAFETY: the device is the current one.
    let configured = unsafe {
        // Libraries count on the first tensor to have made the context current, as `cudaMalloc` does.
        (native.functions.set_device)(gpu.index, true);
        (native.methods.get_memory_fraction)(native.this, gpu.index)
    };
    // `PYTORCH_ALLOC_CONF` may have set one.
    if configured < 1.0 {
        gpu.books().fraction.get_or_insert(configured);
    }
    gpu.has_had_a_tensor.store(true, Relaxed);
}

fn report(gpu: &Gpu, block: *mut c_void, change: i64, (allocated, reserved): Totals) {
    // SAFETY: it only notes the figures.
    unsafe {
        (native().functions.report_to_profiler)(block, change, allocated, reserved, Device::cuda(gpu.index))
    }
}
