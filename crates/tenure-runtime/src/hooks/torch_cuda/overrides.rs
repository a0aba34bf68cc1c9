//! The native allocator's methods that tenure overrides. PyTorch checks no result, so they fail by
//! throwing. Each is as safe to call as the method that it stands in for, to which it passes its arguments.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use tenure::backend::Cuda;
use tenure::{Error, Result};

use super::abi::*;
use super::blocks::{self, Named};
use super::gpu::Gpu;
use super::ledger::{Change, rounded};
use super::native::native;
use super::shortage;
use super::vtable::{Methods, This};
use crate::hooks::throw;

pub fn of(own: Methods) -> Methods {
    Methods {
        init,
        allocate,
        raw_alloc,
        raw_alloc_with_stream,
        raw_delete,
        raw_deleter,
        record_stream,
        empty_cache,
        cache_info,
        get_memory_fraction,
        set_memory_fraction,
        reset_peak_stats,
        reset_accumulated_stats,
        begin_allocate_to_pool,
        end_allocate_to_pool,
        set_checkpoint_pool_state,
        record_history,
        attach_out_of_memory_observer,
        get_base_allocation,
        enable_peer_access,
        memcpy_async,
        ..own
    }
}

/// Calls the method that an override stands in for.
macro_rules! own {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: the override's caller has made the same promises.
        unsafe { (native().methods.$name)($($argument),*) }
    };
}

fn or_throw<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| throw::runtime_error(format!("tenure: {error}")))
}

/// `None` where the native allocator had better answer in its own way.
fn gpu_for(bytes: usize) -> Option<&'static Gpu> {
    let native = native();
    if bytes == 0 || !native.is_ready() || !native.is_caching() {
        return None;
    }
    // SAFETY: any thread may call this.
    Gpu::get(unsafe { (native.functions.current_device)() })
}

fn current_stream(gpu: &Gpu) -> Named {
    // SAFETY: the device exists.
    unsafe { (native().functions.current_stream)(gpu.index) }.into()
}

/// Blocks of both allocators have one deleter, since PyTorch compares it with [`raw_deleter`], and frees
/// bare addresses through that.
fn shared(deleter: Deleter) -> Deleter {
    if ptr::fn_addr_eq(deleter, native().deleter) { blocks::free } else { deleter }
}

unsafe extern "C-unwind" fn init(this: This, device_count: c_int) {
    own!(init(this, device_count));
    if device_count > 0 {
        native().watch();
    }
}

unsafe extern "C-unwind" fn allocate(this: This, bytes: usize) -> DataPtr {
    let Some(gpu) = gpu_for(bytes) else {
        let pointer = own!(allocate(this, bytes));
        return DataPtr { deleter: shared(pointer.deleter), ..pointer };
    };
    let block = blocks::allocate(gpu, bytes, current_stream(gpu));
    DataPtr { data: block, deleter: blocks::free, context: block, device: Device::cuda(gpu.index) }
}

unsafe extern "C-unwind" fn raw_alloc(this: This, bytes: usize) -> *mut c_void {
    let Some(gpu) = gpu_for(bytes) else { return own!(raw_alloc(this, bytes)) };
    blocks::allocate(gpu, bytes, current_stream(gpu))
}

unsafe extern "C-unwind" fn raw_alloc_with_stream(this: This, bytes: usize, handle: Handle) -> *mut c_void {
    let Some(gpu) = gpu_for(bytes) else { return own!(raw_alloc_with_stream(this, bytes, handle)) };
    blocks::allocate(gpu, bytes, Named { handle, is_lasting: handle.is_null() })
}

unsafe extern "C-unwind" fn raw_delete(this: This, block: *mut c_void) {
    if native().is_caching() || Gpu::owning(block).is_some() {
        // SAFETY: the caller gives up the block.
        return unsafe { blocks::free(block) };
    }
    own!(raw_delete(this, block));
}

unsafe extern "C-unwind" fn raw_deleter(this: This) -> Deleter {
    shared(own!(raw_deleter(this)))
}

unsafe extern "C-unwind" fn record_stream(this: This, pointer: &DataPtr, stream: CUDAStream) {
    if !ptr::fn_addr_eq(pointer.deleter, blocks::free as Deleter) {
        return own!(record_stream(this, pointer, stream));
    }
    let Some((_, pool)) = Gpu::owning(pointer.data) else {
        // It ignores a block that lacks its own deleter.
        return own!(record_stream(this, &DataPtr { deleter: native().deleter, ..*pointer }, stream));
    };
    let (Named { handle, is_lasting }, index) = (stream.into(), stream.device.index);
    let gpu = or_throw(Gpu::get(index).ok_or(Error::NoBackend(tenure::Place::Device(index as u32))));
    // SAFETY: the native allocator too needs a recorded stream to exist when the block is freed.
    let stream = unsafe {
        if is_lasting {
            gpu.lasting_stream(handle)
        } else {
            gpu.backend().and_then(|it| it.transient_stream(handle))
        }
    };
    let stream = match stream {
        // Captured work does not run now, and PyTorch too forgets such a use.
        Err(Error::Capturing) => return,
        // Such as the per-thread stream, which tenure cannot follow.
        Err(_) => or_throw(gpu.backend()).any_stream().clone(),
        Ok(stream) => stream,
    };
    or_throw(pool.mark_raw_used_by(pointer.data.cast(), &stream));
}

unsafe extern "C-unwind" fn empty_cache(this: This, pool: MempoolId) {
    own!(empty_cache(this, pool));
    if pool == MempoolId(0, 0) {
        for (gpu, pool) in Gpu::all() {
            pool.trim();
            drop(gpu.books());
        }
    }
}

/// cuDNN's benchmark asks this for the largest workspace to try, and halves it after each failure.
unsafe extern "C-unwind" fn cache_info(this: This, device: DeviceIndex, largest: *mut usize) {
    own!(cache_info(this, device, largest));
    if let Some(pool) = Gpu::get(device).and_then(Gpu::pool) {
        // SAFETY: the native allocator has just written it.
        unsafe { *largest = pool.stats().cached_bytes.max(*largest) };
    }
}

unsafe extern "C-unwind" fn get_memory_fraction(this: This, device: DeviceIndex) -> f64 {
    let own = own!(get_memory_fraction(this, device));
    Gpu::get(device).and_then(|gpu| gpu.books().fraction).unwrap_or(own)
}

unsafe extern "C-unwind" fn set_memory_fraction(this: This, fraction: f64, device: DeviceIndex) {
    own!(set_memory_fraction(this, fraction, device));
    let Some(gpu) = Gpu::get(device) else { return };
    let pool = or_throw(gpu.open());
    gpu.books().fraction = Some(fraction).filter(|&fraction| fraction < 1.0);
    match gpu.allowed_bytes() {
        None => or_throw(pool.set_limit(None)),
        Some(allowed) if gpu.books().ledger.reserved_bytes() > allowed => pool.trim(),
        Some(_) => {}
    }
    gpu.share_allowance(pool);
}

unsafe extern "C-unwind" fn reset_peak_stats(this: This, device: DeviceIndex) {
    own!(reset_peak_stats(this, device));
    if let Some(gpu) = Gpu::get(device) {
        gpu.books().ledger.reset_peaks();
    }
}

unsafe extern "C-unwind" fn reset_accumulated_stats(this: This, device: DeviceIndex) {
    own!(reset_accumulated_stats(this, device));
    if let Some(gpu) = Gpu::get(device) {
        gpu.books().ledger.reset_totals(gpu.pool_stats());
    }
}

/// PyTorch calls this before a capture begins, and the next after it ends.
unsafe extern "C-unwind" fn begin_allocate_to_pool(
    this: This,
    device: DeviceIndex,
    pool: MempoolId,
    filter: *mut c_void,
) {
    own!(begin_allocate_to_pool(this, device, pool, filter));
    native().note_scope(Change::Gain, (device, pool));
    // The pool can see captures only on streams that it knows.
    if let Some(gpu) = Gpu::get(device).filter(|gpu| gpu.pool().is_some())
        && let Named { handle, is_lasting: true } = current_stream(gpu)
    {
        // SAFETY: the stream is PyTorch's, on this device.
        let _ = unsafe { gpu.lasting_stream(handle) };
    }
}

unsafe extern "C-unwind" fn end_allocate_to_pool(this: This, device: DeviceIndex, pool: MempoolId) {
    own!(end_allocate_to_pool(this, device, pool));
    native().note_scope(Change::Loss, (device, pool));
}

/// Compiled graphs use this to bring a private pool's blocks back to life.
unsafe extern "C-unwind" fn set_checkpoint_pool_state(
    this: This,
    device: DeviceIndex,
    state: *mut c_void,
) -> CheckpointDelta {
    let delta = own!(set_checkpoint_pool_state(this, device, state));
    let Vector { mut start, end, .. } = delta.dataptrs_allocd;
    while start < end {
        // SAFETY: it is an element of the vector, which nobody else has yet.
        unsafe { ((*start).deleter, start) = (shared((*start).deleter), start.add(1)) };
    }
    delta
}

unsafe extern "C-unwind" fn record_history(
    this: This,
    enabled: bool,
    recorder: *const c_void,
    entries: usize,
    when: c_int,
    clear: bool,
    skipped: *const c_void,
) {
    own!(record_history(this, enabled, recorder, entries, when, clear, skipped));
    native().records_history.store(enabled, SeqCst);
}

extern "C-unwind" fn attach_out_of_memory_observer(_: This, observer: &mut Observer) {
    shortage::attach(observer);
}

unsafe extern "C-unwind" fn get_base_allocation(
    this: This,
    block: *mut c_void,
    size: *mut usize,
) -> *mut c_void {
    let Some(bytes) = Gpu::owning(block).and_then(|(_, pool)| pool.size_of(block.cast())) else {
        return own!(get_base_allocation(this, block, size));
    };
    if !size.is_null() {
        // SAFETY: the caller gave room for it.
        unsafe { size.write(rounded(bytes)) };
    }
    block
}

/// The runtime's peer access does not cover mapped pages. `device` is to reach those of `peer`.
unsafe extern "C-unwind" fn enable_peer_access(this: This, device: DeviceIndex, peer: DeviceIndex) {
    own!(enable_peer_access(this, device, peer));
    or_throw(Cuda::new(peer as u32).and_then(|peer| peer.enable_peer_access(device as u32)));
}

/// Without peer access, only the runtime's peer copy reaches another device's mapped pages.
unsafe extern "C-unwind" fn memcpy_async(
    this: This,
    to: *mut c_void,
    to_device: c_int,
    from: *const c_void,
    from_device: c_int,
    bytes: usize,
    stream: Handle,
    has_peer_access: bool,
) -> c_int {
    if has_peer_access || to_device == from_device {
        return own!(memcpy_async(this, to, to_device, from, from_device, bytes, stream, has_peer_access));
    }
    // SAFETY: the caller has made the same promises.
    unsafe { (native().functions.copy_to_peer)(to, to_device, from, from_device, bytes, stream) }
}
