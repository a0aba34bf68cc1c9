//! CUDA's streams and events.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock};

use super::addresses::address;
use super::api::*;
use super::device::{Device, MAX_DEVICES};
use super::driver::{Context, Driver, call, lock, query};
use crate::stream::{Event, Queue, Reach, Word};
use crate::{Error, Result, Stream};

/// Whose a stream is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Tenure,
    /// The application's or the driver's, in the primary context.
    Primary,
    /// The application's, in a context that it may destroy after the stream.
    OwnContext,
}

/// Its handle is valid whenever its timeline calls it.
struct CudaQueue {
    context: Context,
    handle: CUstream,
    origin: Origin,
    reach: Reach,
}

/// The streams that are known to exist, each as often as it is wrapped. Only their captures can be seen.
static LASTING: Mutex<Vec<(CUcontext, CUstream)>> = Mutex::new(Vec::new());

impl CudaQueue {
    fn open(self, device: u32) -> Stream {
        let reach = self.reach;
        if reach == Reach::Always {
            lock(&LASTING).push((self.context.handle, self.handle));
        }
        Stream::new(self, device, reach)
    }

    fn is_captured(&self, driver: &Driver) -> io::Result<bool> {
        // SAFETY: the stream is valid.
        unsafe { is_captured(driver, self.handle) }
    }
}

/// The legacy default stream. With [`Reach::Never`], it stands for all of the device's streams.
fn legacy(device: &Device, reach: Reach) -> Stream {
    CudaQueue { context: device.context, handle: CU_STREAM_LEGACY, origin: Origin::Primary, reach }
        .open(device.number)
}

/// The streams that a device has for the life of the process, and the ways to more.
pub(super) struct Streams {
    device: &'static Device,
    pub default: Stream,
    pub any: Stream,
    /// Streams that may be destroyed without notice, by the driver's id, which unlike a handle is
    /// never reused.
    visitors: Mutex<HashMap<u64, Stream>>,
}

impl Streams {
    /// Opening the device has refused a forked child, which may have inherited the cell half set.
    pub fn of(device: &'static Device) -> &'static Self {
        static STREAMS: [OnceLock<Streams>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];
        STREAMS[device.number as usize].get_or_init(|| Self {
            device,
            default: legacy(device, Reach::Always),
            any: legacy(device, Reach::Never),
            visitors: Mutex::default(),
        })
    }

    pub fn create(&self) -> io::Result<Stream> {
        let driver = self.device.context.enter()?;
        // SAFETY: the call only writes its result.
        let handle = unsafe { query!(driver, cuStreamCreate(CU_STREAM_NON_BLOCKING)) }?;
        Ok(CudaQueue { context: self.device.context, handle, origin: Origin::Tenure, reach: Reach::Always }
            .open(self.device.number))
    }

    /// The stream for a handle that does not name one of the application's own.
    fn special(&self, handle: CUstream) -> Option<Result<Stream>> {
        let refusal =
            "the per-thread stream is another on each thread, so frees cannot follow it; create a stream";
        match handle {
            0 | CU_STREAM_LEGACY => Some(Ok(self.default.clone())),
            CU_STREAM_PER_THREAD => Some(Err(Error::Mismatch(refusal.into()))),
            _ => None,
        }
    }

    /// # Safety
    /// The handle is a special one, or is valid now and as `reach` says.
    pub unsafe fn wrap(&self, handle: CUstream, reach: Reach) -> Result<Stream> {
        if let Some(stream) = self.special(handle) {
            return stream;
        }
        let inspect = |driver: &'static Driver| {
            let mut context = 0;
            // SAFETY: the stream is valid, and its context lasts as long.
            unsafe {
                let primary = self.device.context.enter()?;
                call!(primary, cuStreamGetCtx(handle, &mut context))?;
                let context = Context::new(driver, context);
                let entered = context.enter()?;
                query!(entered, cuCtxGetDevice()).map(|owner| (context, owner))
            }
        };
        let (context, owner) = self.device.context.driver().and_then(inspect).map_err(Error::Backend)?;
        if owner != self.device.handle {
            return Err(Error::Mismatch(format!(
                "the stream is one of device {owner}, not of device {}",
                self.device.number
            )));
        }
        let origin =
            if context.handle == self.device.context.handle { Origin::Primary } else { Origin::OwnContext };
        Ok(CudaQueue { context, handle, origin, reach }.open(self.device.number))
    }

    /// # Safety
    /// As for [`Cuda::transient_stream`](super::Cuda::transient_stream).
    pub unsafe fn visitor(&self, handle: CUstream) -> Result<Stream> {
        if let Some(stream) = self.special(handle) {
            return stream;
        }
        let (driver, mut id) = (self.device.context.enter().map_err(Error::Backend)?, 0);
        // SAFETY: the stream is valid.
        unsafe {
            // Asking for its id would break a capture.
            if is_captured(&driver, handle).map_err(Error::Backend)? {
                return Err(Error::Capturing);
            }
            call!(driver, cuStreamGetId(handle, &mut id)).map_err(Error::Backend)?;
        }
        let mut streams = lock(&self.visitors);
        if let Some(stream) = streams.get(&id) {
            return Ok(stream.clone());
        }
        if streams.len() == streams.capacity() {
            streams.retain(|_, stream| !stream.is_unused());
        }
        // SAFETY: the caller's promise is that of this reach.
        let stream = unsafe { self.wrap(handle, Reach::DuringCalls) }?;
        Ok(streams.entry(id).or_insert(stream).clone())
    }
}

/// # Safety
/// The stream is valid.
unsafe fn is_captured(driver: &Driver, handle: CUstream) -> io::Result<bool> {
    let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: as the caller says.
    match unsafe { (driver.api.cuStreamIsCapturing)(handle, &mut status) } {
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
        result => {
            driver.check("cuStreamIsCapturing", result).map(|()| status != CU_STREAM_CAPTURE_STATUS_NONE)
        }
    }
}

impl Queue for CudaQueue {
    fn handle(&self) -> usize {
        self.handle
    }

    /// Each allocation asks this, so the context is entered only if it is not current.
    fn is_capturing(&self) -> io::Result<bool> {
        let driver = self.context.driver()?;
        // SAFETY: the call only writes its result.
        let is_current = unsafe { query!(driver, cuCtxGetCurrent()) }? == self.context.handle;
        if is_current { self.is_captured(driver) } else { self.is_captured(&*self.context.enter()?) }
    }

    fn record(&self) -> io::Result<Arc<dyn Event>> {
        let driver = self.context.enter()?;
        let refuse_capture =
            || if self.is_captured(&driver)? { Err(io::Error::other(Error::Capturing)) } else { Ok(()) };
        refuse_capture()?;
        // SAFETY: the stream and the new event are valid, and of one context.
        let event = unsafe {
            let handle = query!(driver, cuEventCreate(CU_EVENT_DISABLE_TIMING))?;
            let event = CudaEvent { context: self.context, handle };
            call!(driver, cuEventRecord(handle, self.handle)).map(|()| event)?
        };
        // Another thread may have begun a capture meanwhile, and a captured event must not be queried.
        refuse_capture().map(|()| Arc::new(event) as Arc<dyn Event>)
    }

    fn wait_for(&self, event: &dyn Event) -> io::Result<()> {
        let Some(event) = (event as &dyn Any).downcast_ref::<CudaEvent>() else { return event.wait() };
        let driver = self.context.enter()?;
        // SAFETY: both are valid.
        unsafe { call!(driver, cuStreamWaitEvent(self.handle, event.handle, 0)) }
    }

    fn synchronize_device(&self) -> io::Result<()> {
        let driver = self.context.enter()?;
        for &(context, handle) in lock(&LASTING).iter() {
            // SAFETY: a stream leaves the list before it can be destroyed.
            if context == self.context.handle && unsafe { is_captured(&driver, handle) }? {
                return Err(io::Error::other(Error::Capturing));
            }
        }
        // SAFETY: the call only waits.
        unsafe { call!(driver, cuCtxSynchronize()) }
    }

    unsafe fn copy(
        &self,
        to: NonNull<u8>,
        from: NonNull<u8>,
        bytes: usize,
        between: Option<[u32; 2]>,
    ) -> io::Result<()> {
        let context =
            |number| Device::open(number).map(|device| device.context.handle).map_err(io::Error::other);
        let (driver, to, from) = (self.context.enter()?, address(to), address(from));
        // SAFETY: the caller's promise is the driver's need.
        unsafe {
            match between {
                _ if bytes == 0 => Ok(()),
                // Only this call reaches mapped pages where the devices cannot reach each other.
                Some([target, source]) if target != source => {
                    call!(
                        driver,
                        cuMemcpyPeerAsync(to, context(target)?, from, context(source)?, bytes, self.handle)
                    )
                }
                _ => call!(driver, cuMemcpyAsync(to, from, bytes, self.handle)),
            }
        }
    }

    unsafe fn set(&self, at: NonNull<u8>, word: Word, count: usize) -> io::Result<()> {
        let driver = self.context.enter()?;
        // SAFETY: the caller's promise is the driver's need.
        unsafe {
            match word {
                Word::Byte(value) => call!(driver, cuMemsetD8Async(address(at), value, count, self.handle)),
                Word::Quad(value) => call!(driver, cuMemsetD32Async(address(at), value, count, self.handle)),
            }
        }
    }

    fn events_outlive_it(&self) -> bool {
        self.origin != Origin::OwnContext
    }

    fn close(&self) {
        if self.reach == Reach::Always {
            let mut lasting = lock(&LASTING);
            lasting.extract_if(.., |it| *it == (self.context.handle, self.handle)).next();
        }
        if self.origin == Origin::Tenure
            && let Ok(driver) = self.context.enter()
        {
            // SAFETY: the stream is ours, and this is the last call on it.
            let _ = unsafe { call!(driver, cuStreamDestroy_v2(self.handle)) };
        }
    }
}

struct CudaEvent {
    context: Context,
    handle: CUevent,
}

impl Event for CudaEvent {
    fn is_done(&self) -> io::Result<bool> {
        let driver = self.context.enter()?;
        // SAFETY: the event is valid.
        match unsafe { (driver.api.cuEventQuery)(self.handle) } {
            CUDA_ERROR_NOT_READY => Ok(false),
            status => driver.check("cuEventQuery", status).map(|()| true),
        }
    }

    fn wait(&self) -> io::Result<()> {
        let driver = self.context.enter()?;
        // SAFETY: the event is valid.
        unsafe { call!(driver, cuEventSynchronize(self.handle)) }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        if let Ok(driver) = self.context.enter() {
            // SAFETY: the event is ours. It need not be complete.
            let _ = unsafe { call!(driver, cuEventDestroy_v2(self.handle)) };
        }
    }
}
