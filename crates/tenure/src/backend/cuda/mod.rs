//! NVIDIA's devices and pinned memory, through a driver that is loaded at run time.

mod addresses;
mod api;
mod device;
mod driver;
mod pages;
mod pinned;
mod regions;
mod stream;

use std::alloc::Layout;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io};

pub use pinned::Pinned;

use super::{Backend, Paging};
use crate::stream::Reach;
use crate::{Error, Place, Result, Stream};
use device::Device;
use driver::{Driver, call, query};
use regions::Regions;
use stream::Streams;

/// A CUDA device's memory: pages that can move, or `cuMemAlloc` where it has no virtual memory.
///
/// It works in the device's primary context, and leaves the caller's current context as it was.
/// Clones are the same device.
#[derive(Clone)]
pub struct Cuda {
    device: &'static Device,
    streams: &'static Streams,
    paged: bool,
    regions: Arc<Regions>,
}

impl Cuda {
    /// The device with this number. The error says whether the driver is missing or too old, or has
    /// no such device.
    pub fn new(number: u32) -> Result<Self> {
        let device = Device::open(number)?;
        Ok(Self { device, streams: Streams::of(device), paged: true, regions: Arc::default() })
    }

    /// How many devices the driver finds.
    pub fn device_count() -> Result<u32> {
        Driver::get().map(|driver| driver.device_count)
    }

    /// The driver's function of this name, if it has one. It is no part of the stable interface.
    ///
    /// # Safety
    /// `F` is the function's type.
    #[doc(hidden)]
    pub unsafe fn function<F: Copy>(name: &str) -> Option<F> {
        // SAFETY: the caller's promise is the same, and the driver is never unloaded.
        unsafe { Driver::get().ok()?.library.get::<F>(name) }.ok().map(|function| *function)
    }

    /// Uses `cuMemAlloc` even where there is virtual memory, as `cuIpcGetMemHandle` needs.
    #[must_use]
    pub fn without_paging(self) -> Self {
        Self { paged: false, ..self }
    }

    /// The device's memory, in bytes.
    pub fn total_bytes(&self) -> usize {
        self.device.total_bytes
    }

    /// How much of it no process holds now.
    pub fn free_bytes(&self) -> Result<usize> {
        let driver = self.device.context.enter().map_err(Error::Backend)?;
        // SAFETY: the call only writes its results.
        unsafe { query!(driver, cuMemGetInfo_v2(&mut 0)) }.map_err(Error::Backend)
    }

    /// Makes sure that another device's kernels can reach this one's pages. From then on, an allocation fails
    /// rather than map a page that they cannot. Memory [without paging](Cuda::without_paging) needs
    /// `cuCtxEnablePeerAccess` instead.
    pub fn enable_peer_access(&self, peer: u32) -> Result<()> {
        let own = self.device.number;
        if peer == own || self.device.admit(Device::open(peer)?, true).map_err(Error::Backend)? {
            return Ok(());
        }
        Err(Error::Mismatch(format!("device {peer} is no peer of device {own}")))
    }

    /// A new stream, which does not wait for the default one.
    pub fn stream(&self) -> Result<Stream> {
        self.streams.create().map_err(Error::Backend)
    }

    /// A `CUstream` or `cudaStream_t` that the application made, in any context of this device. Null
    /// is the legacy default stream; the per-thread one is refused.
    ///
    /// # Safety
    /// The stream exists until the result and its clones are dropped. Work that is queued later does
    /// not use tenure's memory. The stream and its context may then be destroyed, with buffers alive.
    pub unsafe fn wrap_stream(&self, handle: *mut c_void) -> Result<Stream> {
        // SAFETY: the caller's promise is that of this reach.
        unsafe { self.streams.wrap(handle.expose_provenance(), Reach::Always) }
    }

    /// Like [`Cuda::wrap_stream`], for a hook that is never told when a stream is destroyed. Each
    /// call for one stream gives the same [`Stream`], except during its capture, which is an error.
    ///
    /// [Mark](crate::Pool::mark_raw_used_by) raw blocks with it, even its own. The others serve other
    /// streams only after a trim or a shortage waits for the whole device, which breaks a capture on a
    /// stream that tenure has neither made nor [wrapped](Cuda::wrap_stream).
    ///
    /// # Safety
    /// The stream exists now, during each call that is given the result, and until each buffer that
    /// used it and each block that was marked with it is freed. Its context is never destroyed.
    pub unsafe fn transient_stream(&self, handle: *mut c_void) -> Result<Stream> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.streams.visitor(handle.expose_provenance()) }
    }

    /// Stands for streams that tenure cannot follow. What is marked with it waits for the whole device.
    /// It is no part of the stable interface.
    #[doc(hidden)]
    pub fn any_stream(&self) -> &Stream {
        &self.streams.any
    }
}

// SAFETY: each region lies in an allocation of its own on the device, and `zero` waits for its work.
unsafe impl Backend for Cuda {
    fn name(&self) -> &str {
        "cuda"
    }

    fn place(&self) -> Place {
        Place::Device(self.device.number)
    }

    /// As in PyTorch's own allocator, which some kernels count on.
    fn alignment(&self) -> usize {
        512
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        let driver = self.device.context.enter()?;
        self.regions.acquire(
            layout,
            // SAFETY: the call only writes its result.
            |bytes| unsafe { query!(driver, cuMemAlloc_v2(bytes)) },
            // SAFETY: only a new allocation is freed.
            |allocation| drop(unsafe { call!(driver, cuMemFree_v2(allocation)) }),
        )
    }

    unsafe fn release(&self, region: NonNull<u8>, _: Layout) {
        if let Ok(driver) = self.device.context.enter() {
            // SAFETY: the caller gives up the region.
            let _ = unsafe { call!(driver, cuMemFree_v2(self.regions.release(region))) };
        }
    }

    unsafe fn zero(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let stream = &self.streams.default;
        // SAFETY: the caller alone uses the bytes, and the fill has run when this returns.
        unsafe { stream.fill_raw(at, &[0u8], bytes) }
            .and_then(|()| stream.synchronize())
            .map_err(|error| if let Error::Backend(error) = error { error } else { io::Error::other(error) })
    }

    fn paging(&self) -> Option<&dyn Paging> {
        self.device.pages.as_ref().filter(|_| self.paged).map(|pages| pages as &dyn Paging)
    }

    /// The legacy default stream.
    fn default_stream(&self) -> Option<&Stream> {
        Some(&self.streams.default)
    }

    fn check_peer(&self, device: u32) -> io::Result<()> {
        let peer =
            Device::opened().find(|peer| self.paged && peer.number == device && device != self.device.number);
        peer.map_or(Ok(()), |peer| self.device.admit(peer, true).map(drop))
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cuda({})", self.device.number)
    }
}
