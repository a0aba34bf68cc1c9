//! What a back end provides for a stream.
#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

/// A device's queue of work, which runs in order.
pub(crate) trait Queue: Any + Send + Sync {
    /// The driver's handle.
    fn handle(&self) -> usize;

    /// Whether work is being captured in a graph instead of run.
    fn is_capturing(&self) -> io::Result<bool>;

    /// An event for the work queued so far. It fails during a capture.
    fn record(&self) -> io::Result<Arc<dyn Event>>;

    /// Makes later work wait for an event of any queue.
    fn wait_for(&self, event: &dyn Event) -> io::Result<()>;

    /// Waits for all of the device's work, with no call on this queue, which may be gone. That would break
    /// any capture, so it fails during one that the back end can see.
    fn synchronize_device(&self) -> io::Result<()>;

    /// Queues a copy. `between` has the devices of `to` and `from`, if both lie on one.
    ///
    /// # Safety
    /// The ranges are apart, and until it has run they stay valid and nothing conflicts with it.
    unsafe fn copy(
        &self,
        to: NonNull<u8>,
        from: NonNull<u8>,
        bytes: usize,
        between: Option<[u32; 2]>,
    ) -> io::Result<()>;

    /// Queues the setting of `count` aligned words.
    ///
    /// # Safety
    /// As for [`Queue::copy`].
    unsafe fn set(&self, at: NonNull<u8>, word: Word, count: usize) -> io::Result<()>;

    fn driver(&self) -> Driver {
        Driver::Real(TypeId::of::<Self>())
    }

    /// Whether its events stay valid after [`Queue::close`].
    fn events_outlive_it(&self) -> bool;

    /// The last call, apart from [`Queue::synchronize_device`].
    fn close(&self);
}

/// A point in a queue.
pub(crate) trait Event: Any + Send + Sync {
    fn is_done(&self) -> io::Result<bool>;

    fn wait(&self) -> io::Result<()>;
}

/// An event that is done already.
pub(crate) struct Past;

impl Event for Past {
    fn is_done(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Whose addresses a queue works on. Two drivers' devices may have the same number and the same addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    /// Its addresses lead nowhere.
    Simulated,
    /// The type of its queues.
    Real(TypeId),
}

#[derive(Clone, Copy)]
pub(crate) enum Word {
    Byte(u8),
    Quad(u32),
}
