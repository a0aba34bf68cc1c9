//! The events that wait for a recording's thread.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::pool::request::Request;
use tenure_os::fork::Side;
use tenure_os::lock::Lock;
use tenure_os::malloc::{Direct, Records};

/// With more events than this, callers pause now and then so that the writer can catch up. They never
/// wait for it, since it may be waiting for them.
const BACKLOG: usize = 1 << 16;
const EVENTS_PER_PAUSE: usize = 1024;
const PAUSE: Duration = Duration::from_millis(1);
/// With this many, the writer has stalled and the recording fails.
pub(super) const MAX_EVENTS: usize = 1 << 22;

thread_local! {
    /// The writer may allocate from the pool that it records, and must not feed itself.
    pub(super) static IS_WRITER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Alloc { address: usize, request: Request, stream: Option<u64> },
    Free { address: usize },
    Step,
}

pub(crate) struct Queue {
    /// Spares the lock while nothing is recorded.
    accepting: AtomicBool,
    batch: Lock<Option<Batch>>,
}

/// What has happened since the writer last looked.
pub(super) struct Batch {
    pub events: Records<Event>,
    /// Later events were lost.
    pub overflowed: bool,
    pub is_last: bool,
}

impl Batch {
    pub fn new() -> Self {
        Self { events: Records::new_in(Direct), overflowed: false, is_last: false }
    }
}

impl Queue {
    pub fn new() -> Self {
        Self { accepting: false.into(), batch: Lock::new(None) }
    }

    /// A free must be pushed before its address can be allocated again.
    #[inline]
    pub fn push(&self, event: impl FnOnce() -> Event) {
        if self.accepting.load(Relaxed) {
            self.push_slowly(event());
        }
    }

    #[cold]
    fn push_slowly(&self, event: Event) {
        if matches!(event, Event::Alloc { request, .. } if request.bytes == 0 || IS_WRITER.get()) {
            return;
        }
        let mut guard = self.batch.lock();
        let Some(batch) = guard.as_mut().filter(|_| self.accepting.load(Relaxed)) else { return };
        let waiting = batch.events.len();
        if waiting < MAX_EVENTS && batch.events.try_reserve(1).is_ok() {
            batch.events.push(event);
        } else {
            batch.overflowed = true;
            self.accepting.store(false, Relaxed);
        }
        drop(guard);
        if waiting > BACKLOG && waiting.is_multiple_of(EVENTS_PER_PAUSE) {
            std::thread::sleep(PAUSE);
        }
    }

    /// False if a recording is under way.
    pub(super) fn open(&self) -> bool {
        let mut batch = self.batch.lock();
        let is_free = batch.is_none();
        if is_free {
            *batch = Some(Batch::new());
            self.accepting.store(true, Relaxed);
        }
        is_free
    }

    /// Makes the current batch the last.
    pub(super) fn close(&self) {
        if let Some(batch) = &mut *self.batch.lock() {
            batch.is_last = true;
            self.accepting.store(false, Relaxed);
        }
    }

    /// Takes the current batch in exchange for an empty one. After the last, the queue can open again.
    pub(super) fn exchange(&self, empty: Batch) -> Option<Batch> {
        let mut batch = self.batch.lock();
        batch.take_if(|batch| batch.is_last).or_else(|| batch.replace(empty))
    }

    pub fn freeze(&self) {
        self.batch.hold();
    }

    /// A child process has no writer.
    pub fn thaw(&self, side: Side) {
        if let Some(mut batch) = self.batch.resume()
            && side == Side::Child
        {
            *batch = None;
            self.accepting.store(false, Relaxed);
        }
    }
}
