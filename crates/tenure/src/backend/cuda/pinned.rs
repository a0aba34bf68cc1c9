use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::{fmt, io};

use super::api::*;
use super::device::Device;
use super::driver::{Driver, call, query};
use super::regions::Regions;
use crate::backend::Backend;
use crate::{Error, Place, Result};

/// Page-locked host memory, which every CUDA device can copy to and from while the host goes on.
///
/// A forked child can use none of it.
pub struct Pinned {
    device: &'static Device,
    regions: Regions,
}

impl Pinned {
    /// The back end. Pinning takes a context, and a new one costs device memory, so it uses the
    /// thread's current device, or else one that tenure has opened, or else device 0.
    pub fn new() -> Result<Self> {
        let driver = Driver::get()?;
        if driver.device_count == 0 {
            return Err(Error::NoDevice { number: 0, count: 0 });
        }
        // SAFETY: the calls only write their results.
        let current = unsafe {
            let context = query!(driver, cuCtxGetCurrent()).ok().filter(|&context| context != 0);
            context.map(|_| query!(driver, cuCtxGetDevice())).transpose().map_err(Error::Backend)?
        };
        let opened = || Device::opened().next().map(|device| device.number);
        let number = current.map(|device| device as u32).or_else(opened).unwrap_or(0);
        Ok(Self { device: Device::open(number)?, regions: Regions::default() })
    }
}

/// # Safety
/// The allocation came from `cuMemHostAlloc`, and is not used again.
unsafe fn free(driver: &Driver, allocation: CUdeviceptr) {
    // SAFETY: as the caller says.
    let _ = unsafe { call!(driver, cuMemFreeHost(ptr::with_exposed_provenance_mut(allocation as usize))) };
}

// SAFETY: each region lies in an allocation of its own, of host memory.
unsafe impl Backend for Pinned {
    fn name(&self) -> &str {
        "pinned"
    }

    fn place(&self) -> Place {
        Place::Pinned
    }

    fn alignment(&self) -> usize {
        256
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        let driver = self.device.context.enter()?;
        // SAFETY: the call only writes its result.
        let allocate = |bytes| unsafe { query!(driver, cuMemHostAlloc(bytes, CU_MEMHOSTALLOC_PORTABLE)) };
        let allocate = |bytes| allocate(bytes).map(|start| start.expose_provenance() as CUdeviceptr);
        // SAFETY: only a new allocation is freed.
        self.regions.acquire(layout, allocate, |allocation| unsafe { free(&driver, allocation) })
    }

    unsafe fn release(&self, region: NonNull<u8>, _: Layout) {
        if let Ok(driver) = self.device.context.enter() {
            // SAFETY: the caller gives up the region.
            unsafe { free(&driver, self.regions.release(region)) }
        }
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pinned")
    }
}
