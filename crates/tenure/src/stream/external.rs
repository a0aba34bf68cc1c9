//! Streams that a back end outside the crate brings.
#![allow(unsafe_code, clippy::unit_arg)]

use std::any::Any;
use std::ffi::c_void;
use std::io;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::{Event, Past, Queue, Reach, Stream, Word};
use crate::sys::panic::guarded;

/// A queue of work on a device that tenure does not know, such as a Vulkan queue or a HIP stream.
/// [`Stream::from_queue`] makes it a stream.
///
/// A back end offers one such stream as its [default](crate::backend::Backend::default_stream). Its
/// buffers then work with the streams of that queue's type, and refuse all others.
///
/// A pool may call or drop a queue or an event while locked, so neither may call that pool. A panic
/// becomes an error.
///
/// # Safety
/// - Work runs in the order in which it was queued, and an event is done only when all of the work
///   before it has run.
/// - A copy or a fill that succeeds writes exactly its target. Its addresses may be the host's, or lie
///   in any back end whose default stream has a queue of this type.
/// - A copy from a device leaves initialised bytes, even if nothing has written its source.
/// - Once a wait or [`synchronize`](Self::synchronize) has failed or panicked, the work that it covers no
///   longer touches the host's memory.
pub unsafe trait DeviceQueue: Send + Sync + 'static {
    /// A point in a queue of this type.
    type Event: DeviceEvent;

    /// What [`Stream::handle`] gives. By default, null.
    fn handle(&self) -> *mut c_void {
        ptr::null_mut()
    }

    /// An event for the work that has been queued so far.
    fn record(&self) -> io::Result<Self::Event>;

    /// Makes later work wait for an event of any queue of this type. By default, the host waits.
    fn wait_for(&self, event: &Self::Event) -> io::Result<()> {
        event.wait()
    }

    /// Waits for everything that is queued.
    fn synchronize(&self) -> io::Result<()>;

    /// Queues a copy.
    ///
    /// # Safety
    /// The ranges are apart. Until the copy has run they stay valid, and nothing conflicts with it.
    unsafe fn copy(&self, to: NonNull<u8>, from: NonNull<u8>, bytes: usize) -> io::Result<()>;

    /// Queues the writing of a word `count` times in a row. It has one byte, or four and is aligned.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    unsafe fn fill(&self, at: NonNull<u8>, word: &[u8], count: usize) -> io::Result<()>;
}

/// A point in a [`DeviceQueue`]. It may outlive its queue.
pub trait DeviceEvent: Send + Sync + 'static {
    /// Whether the work before it has run. It never waits.
    fn is_done(&self) -> io::Result<bool>;

    /// Waits until the work before it has run.
    fn wait(&self) -> io::Result<()>;
}

impl Stream {
    /// A stream of the device with this number, for a back end outside the crate. The queue and its events
    /// may outlive the stream's clones, until the pools and buffers that it has used are dropped.
    pub fn from_queue(queue: impl DeviceQueue, device: u32) -> Self {
        Self::new(External(ManuallyDrop::new(queue)), device, Reach::Always)
    }
}

/// The application's queue or event. No panic gets out of it.
struct External<T>(ManuallyDrop<T>);

impl<T> Drop for External<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let _ = guarded(|| Ok(unsafe { ManuallyDrop::drop(&mut self.0) }));
    }
}

impl<Q: DeviceQueue> Queue for External<Q> {
    fn handle(&self) -> usize {
        self.0.handle().expose_provenance()
    }

    fn is_capturing(&self) -> io::Result<bool> {
        Ok(false)
    }

    fn record(&self) -> io::Result<Arc<dyn Event>> {
        match guarded(|| self.0.record()) {
            Ok(event) => Ok(Arc::new(External(ManuallyDrop::new(event)))),
            // The caller may have lent the queue memory that it must now get back.
            Err(_) => self.synchronize_device().map(|()| Arc::new(Past) as Arc<dyn Event>),
        }
    }

    fn wait_for(&self, event: &dyn Event) -> io::Result<()> {
        match (event as &dyn Any).downcast_ref::<External<Q::Event>>() {
            Some(event) => guarded(|| self.0.wait_for(&event.0)),
            None => event.wait(),
        }
    }

    fn synchronize_device(&self) -> io::Result<()> {
        guarded(|| self.0.synchronize())
    }

    unsafe fn copy(
        &self,
        to: NonNull<u8>,
        from: NonNull<u8>,
        bytes: usize,
        _: Option<[u32; 2]>,
    ) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        guarded(|| if bytes == 0 { Ok(()) } else { unsafe { self.0.copy(to, from, bytes) } })
    }

    unsafe fn set(&self, at: NonNull<u8>, word: Word, count: usize) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        guarded(|| unsafe {
            match word {
                Word::Byte(value) => self.0.fill(at, &[value], count),
                Word::Quad(value) => self.0.fill(at, &value.to_ne_bytes(), count),
            }
        })
    }

    fn events_outlive_it(&self) -> bool {
        true
    }

    fn close(&self) {}
}

impl<E: DeviceEvent> Event for External<E> {
    fn is_done(&self) -> io::Result<bool> {
        guarded(|| self.0.is_done())
    }

    fn wait(&self) -> io::Result<()> {
        guarded(|| self.0.wait())
    }
}
