//! Running out of memory, in either allocator. The program's observers are told, and then it gets one
//! error with the figures of both.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Mutex;

use tenure::{ByteSize, Error};

use super::abi::{DeviceIndex, Observer};
use super::gpu::{Gpu, lock};
use crate::hooks::torch_error;
use crate::profile;

/// They are kept here, since the native allocator would call them after ours, which throws.
static OBSERVERS: Mutex<Vec<Observer>> = Mutex::new(Vec::new());

thread_local! {
    /// Why the pool refused the request that the native allocator is now trying.
    pub static REFUSAL: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Takes the function, as a move would.
pub fn attach(observer: &mut Observer) {
    lock(&OBSERVERS).push(std::mem::replace(observer, Observer::EMPTY));
}

/// The native allocator calls this, unlocked, just before it would throw an error of its own.
pub extern "C-unwind" fn observe(_: *const c_void, &device: &i64, &bytes: &usize, _: &usize, _: &usize) {
    if let Some(gpu) = Gpu::get(device as DeviceIndex) {
        fail(gpu, bytes, REFUSAL.take());
    }
}

#[cold]
pub fn fail(gpu: &Gpu, bytes: usize, refusal: Option<Error>) -> ! {
    let (total, free) = gpu.backend().map_or((0, 0), |it| (it.total_bytes(), it.free_bytes().unwrap_or(0)));
    let (allowed, observers) = (gpu.allowed_bytes(), lock(&OBSERVERS).clone());
    for observer in &observers {
        if let Some(invoke) = observer.invoker {
            // SAFETY: the function is never destroyed, and these are its parameters.
            unsafe {
                invoke(observer.storage(), &gpu.index.into(), &bytes, &allowed.unwrap_or(total), &free)
            };
        }
    }
    let leading_lines = profile::refused(gpu.place(), bytes);
    let [bytes, total, free, allocated, reserved, native] = {
        let ledger = &gpu.books().ledger;
        [
            bytes,
            total,
            free,
            ledger.allocated_bytes(),
            ledger.reserved_bytes(),
            ledger.native_reserved_bytes(),
        ]
        .map(|bytes| ByteSize(bytes as u64))
    };
    let allowed =
        allowed.map(|bytes| format!(", and {} is allowed", ByteSize(bytes as u64))).unwrap_or_default();
    let refusal =
        refusal.map_or("the request was for PyTorch's own allocator".into(), |error| error.to_string());
    // Libraries that retry with a smaller batch look for these first words.
    torch_error::out_of_memory(format!(
        "CUDA out of memory. Tried to allocate {bytes}. GPU {} has {total}, of which {free} is free{allowed}. \
         Tensors take {allocated}, and {reserved} is reserved, {native} of it by PyTorch's own allocator. \
         tenure: {refusal}{leading_lines}",
        gpu.index
    ))
}
