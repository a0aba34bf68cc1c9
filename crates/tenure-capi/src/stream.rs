//! Streams, and allocating, copying and filling on them.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use tenure::Stream;
use tenure::backend::Cuda;

use crate::boundary::{Failure, block, destroy, guard, new_handle, required, status, tenure_status};
use crate::pool::{request, tenure_pool};
use crate::registry::{tenure_buffer, tenure_registry};

/// A CUDA stream. It may be destroyed with work pending, and before its blocks are freed.
pub struct tenure_stream(pub(crate) Stream);

/// A new stream on a device, which does not wait for the default one.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_stream_new(device: u32) -> *mut tenure_stream {
    new_handle(|| Ok(tenure_stream(Cuda::new(device)?.stream()?)))
}

/// Wraps the application's own CUstream or cudaStream_t, of any context of the device. Null is the
/// legacy default stream. Destroy the wrapper after queuing the last work that uses tenure's memory,
/// and before destroying the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_stream_wrap(device: u32, handle: *mut c_void) -> *mut tenure_stream {
    // SAFETY: the header asks this of the caller.
    new_handle(|| Ok(tenure_stream(unsafe { Cuda::new(device)?.wrap_stream(handle) }?)))
}

/// Destroys a stream, or only the wrapper of the application's own.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_stream_destroy(stream: Option<Box<tenure_stream>>) {
    destroy(stream);
}

/// The CUstream or cudaStream_t, for launching kernels.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_stream_handle(stream: Option<&tenure_stream>) -> *mut c_void {
    guard(|| Ok(required(stream)?.0.handle())).unwrap_or(ptr::null_mut())
}

/// Makes later work on a stream wait for what is queued on another. The host does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_stream_wait_for(
    stream: Option<&tenure_stream>,
    other: Option<&tenure_stream>,
) -> tenure_status {
    status(|| Ok(required(stream)?.0.wait_for(&required(other)?.0)?))
}

/// Waits for everything that is queued.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_stream_synchronize(stream: Option<&tenure_stream>) -> tenure_status {
    status(|| Ok(required(stream)?.0.synchronize()?))
}

fn address(pointer: *const c_void) -> Result<NonNull<u8>, Failure> {
    required(NonNull::new(pointer.cast_mut().cast()))
}

/// Queues a copy between any memory of the host or the stream's device. Like a kernel, it needs its
/// blocks to be allocated on the stream or marked as used by it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_stream_copy(
    stream: Option<&tenure_stream>,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> tenure_status {
    // SAFETY: the caller keeps both ranges until the copy has run.
    status(|| Ok(unsafe { required(stream)?.0.copy_raw(address(to)?, address(from)?, bytes) }?))
}

/// Queues the filling of pinned or device memory with `count` values of `value_size` bytes. It needs
/// of its block what tenure_stream_copy does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_stream_fill(
    stream: Option<&tenure_stream>,
    at: *mut c_void,
    value: *const c_void,
    value_size: usize,
    count: usize,
) -> tenure_status {
    // SAFETY: the caller has a value there, and keeps the range until the fill has run.
    status(|| unsafe {
        let value = NonNull::slice_from_raw_parts(address(value)?, value_size).as_ref();
        Ok(required(stream)?.0.fill_raw(address(at)?, value, count)?)
    })
}

/// Like tenure_pool_alloc, for work on a stream, from a device's pool or a pinned one. Neither this
/// nor tenure_pool_free waits: the block is reused only after the work that is queued at its free.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_alloc_on(
    pool: Option<&tenure_pool>,
    bytes: usize,
    align: usize,
    flags: u32,
    stream: Option<&tenure_stream>,
) -> *mut c_void {
    block(|| Ok(required(pool)?.0.allocate_raw_on(request(bytes, align, flags)?, &required(stream)?.0)?))
}

/// Says that a stream uses a block which was not allocated on it. The block is then reused only
/// after the work that is queued there at its free. A registry's blocks count too.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_mark_used_by(
    pool: Option<&tenure_pool>,
    address: *const c_void,
    stream: Option<&tenure_stream>,
) -> tenure_status {
    status(|| Ok(required(pool)?.0.mark_raw_used_by(address.cast(), &required(stream)?.0)?))
}

/// Like tenure_registry_alloc, on a stream.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_registry_alloc_on(
    registry: Option<&tenure_registry>,
    bytes: usize,
    align: usize,
    flags: u32,
    stream: Option<&tenure_stream>,
) -> *mut c_void {
    block(|| Ok(required(registry)?.0.allocate_on(request(bytes, align, flags)?, &required(stream)?.0)?))
}

/// Like tenure_pool_mark_used_by, for any buffer, an adopted one too.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_buffer_mark_used_by(
    buffer: Option<&tenure_buffer>,
    stream: Option<&tenure_stream>,
) -> tenure_status {
    status(|| {
        required(stream).and_then(|stream| required(buffer).map(|buffer| buffer.0.mark_used_by(&stream.0)))
    })
}
