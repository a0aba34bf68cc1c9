//! CUDA devices and pinned memory.

use std::mem::MaybeUninit;

use tenure::backend::Cuda;
use tenure::{Manager, Place, Pool};

use crate::boundary::{guard, new_handle, required, status, tenure_status};
use crate::builder::tenure_builder;
use crate::pool::tenure_pool;
use crate::registry::tenure_buffer;

/// A place that is ordinary host memory. A device's place is its number.
pub const TENURE_HOST: i32 = -1;
/// A place that is page-locked host memory.
pub const TENURE_PINNED: i32 = -2;
/// The place of a null handle.
pub const TENURE_NOWHERE: i32 = -3;

fn number(place: Place) -> i32 {
    match place {
        Place::Host => TENURE_HOST,
        Place::Pinned => TENURE_PINNED,
        Place::Device(number) => number as i32,
        _ => TENURE_NOWHERE,
    }
}

/// Loads the CUDA driver, and gives the number of devices that it finds.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_device_count(count: Option<&mut MaybeUninit<u32>>) -> tenure_status {
    status(|| {
        required(count)?.write(Cuda::device_count()?);
        Ok(())
    })
}

/// Settings for a CUDA device.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_new_cuda(device: u32) -> *mut tenure_builder {
    new_handle(|| Ok(tenure_builder(Pool::builder(Cuda::new(device)?))))
}

/// A new handle to the process's pool for a CUDA device. TENURE_DEVICE_LIMIT sets its limit.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_device(device: u32) -> *mut tenure_pool {
    new_handle(|| Ok(tenure_pool(Manager::global().pool(Place::Device(device))?.clone())))
}

/// A new handle to the process's pool of pinned memory. TENURE_PINNED_LIMIT sets its limit.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_pinned() -> *mut tenure_pool {
    new_handle(|| Ok(tenure_pool(Manager::global().pool(Place::Pinned)?.clone())))
}

/// Where a pool's memory lies: a device's number, TENURE_HOST or TENURE_PINNED.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_place(pool: Option<&tenure_pool>) -> i32 {
    guard(|| Ok(number(required(pool)?.0.place()))).unwrap_or(TENURE_NOWHERE)
}

/// Where a buffer lies, as for tenure_pool_place.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_buffer_place(buffer: Option<&tenure_buffer>) -> i32 {
    guard(|| Ok(number(required(buffer)?.0.place()))).unwrap_or(TENURE_NOWHERE)
}
