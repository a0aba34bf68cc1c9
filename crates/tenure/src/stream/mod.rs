//! Streams: a device's queues of work, and how far each has got.

mod external;
mod queue;
mod raw;
mod timeline;
mod uses;

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

pub use external::{DeviceEvent, DeviceQueue};
pub(crate) use queue::{Driver, Event, Past, Queue, Word};
pub(crate) use raw::fill;
pub(crate) use timeline::{Fence, Reach, Timeline};
pub(crate) use uses::{Access, Uses};

use crate::{Error, Place, Result};

/// A device's queue of work, which runs in order while the host goes on. Its back end makes it.
///
/// Clones are the same stream. They may be dropped with work pending, and before the stream's buffers.
#[derive(Clone)]
pub struct Stream(Arc<Open>);

struct Open(Arc<Timeline>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Stream {
    pub(crate) fn new(queue: impl Queue + 'static, device: u32, reach: Reach) -> Self {
        Self(Arc::new(Open(Timeline::new(Box::new(queue), device, reach))))
    }

    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.0
    }

    /// Whether this is the only handle, and no memory depends on the stream.
    #[cfg(feature = "cuda")]
    pub(crate) fn is_unused(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && Arc::strong_count(self.timeline()) == 1
    }

    pub(crate) fn driver(&self) -> Driver {
        self.timeline().queue.driver()
    }

    /// An error unless the stream can work on a driver's memory, or with `None` on the host's.
    pub(crate) fn check_driver(&self, memory: Option<Driver>) -> Result<()> {
        Err(Error::Mismatch(
            match (self.driver(), memory) {
                (Driver::Real(_), None) => return Ok(()),
                (ours, Some(theirs)) if ours == theirs => return Ok(()),
                (Driver::Real(_), Some(Driver::Real(_))) => {
                    "the stream and the memory are of different drivers"
                }
                (Driver::Real(_), _) => "the memory is simulated, or its back end has no streams",
                _ => "simulated streams work only on simulated memory",
            }
            .into(),
        ))
    }

    /// An error if the place is another device.
    pub(crate) fn check_place(&self, place: Place) -> Result<()> {
        if place.is_host_visible() || place == self.place() {
            return Ok(());
        }
        Err(Error::Mismatch(format!("a stream of {} cannot work on the memory of {place}", self.place())))
    }

    /// The stream's device.
    pub fn place(&self) -> Place {
        Place::Device(self.timeline().device)
    }

    /// The driver's handle, a `CUstream` or `cudaStream_t`, for launching kernels.
    pub fn handle(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.timeline().queue.handle())
    }

    /// Makes later work on this stream wait for what is queued on another. The host does not wait.
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        self.timeline().check_running().and(other.timeline().check_running())?;
        self.timeline().wait_for(&other.timeline().fence().recorded()).map_err(Error::Backend)
    }

    /// Waits for everything that is queued.
    pub fn synchronize(&self) -> Result<()> {
        self.timeline().check_running()?;
        self.timeline().fence().recorded().wait().map_err(Error::Backend)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:p}, {})", self.handle(), self.place())
    }
}
