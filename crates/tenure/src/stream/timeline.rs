//! How far a stream has got.
//!
//! A fence costs one load: its sequence number is the number of the stream's next event. That event is
//! recorded only when somebody needs to know, and covers every fence before it.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::queue::{Event, Queue};
use crate::{Error, Result};
use tenure_os::fork::Process;

/// When the driver's stream is known to exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Always,
    /// Only while the application vouches for it.
    DuringCalls,
    /// Without an event, only a wait for the whole device covers its work.
    Never,
}

/// A stream's progress. It outlives the stream while memory depends on it.
pub(crate) struct Timeline {
    pub queue: Box<dyn Queue>,
    pub device: u32,
    /// Unique in the process.
    pub id: u64,
    /// It may be destroyed without notice, so its events cannot be left for later.
    pub is_transient: bool,
    process: Process,
    next_sequence: AtomicU64,
    /// Work up to this sequence number has run.
    done: AtomicU64,
    state: Mutex<State>,
}

type Numbered = (u64, Arc<dyn Event>);

struct State {
    reach: Reach,
    events: VecDeque<Numbered>,
}

impl Timeline {
    pub fn new(queue: Box<dyn Queue>, device: u32, reach: Reach) -> Arc<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            queue,
            device,
            id: IDS.fetch_add(1, SeqCst),
            is_transient: reach == Reach::DuringCalls,
            process: Process::current(),
            next_sequence: 1.into(),
            done: 0.into(),
            state: Mutex::new(State { reach, events: VecDeque::new() }),
        })
    }

    /// The work that has been queued so far.
    pub fn fence(self: &Arc<Self>) -> Fence {
        Fence { timeline: self.clone(), sequence: self.sequence() }
    }

    pub fn sequence(&self) -> u64 {
        self.next_sequence.load(SeqCst)
    }

    /// An error unless work that is queued now will run, once.
    pub fn check_running(&self) -> Result<()> {
        match self.process.check().and_then(|()| self.queue.is_capturing()) {
            Ok(false) => Ok(()),
            Ok(true) => Err(Error::Capturing),
            Err(error) => Err(Error::Backend(error)),
        }
    }

    /// Makes later work wait for a fence: on the device if it has an event, and else on the host.
    pub fn wait_for(&self, fence: &Fence) -> io::Result<()> {
        if self.wait_on_device(fence)? { Ok(()) } else { fence.wait() }
    }

    /// False if the fence has no event.
    pub fn wait_on_device(&self, fence: &Fence) -> io::Result<bool> {
        if fence.timeline.id == self.id {
            return Ok(true);
        }
        match fence.event(false)? {
            Some((_, event)) => self.queue.wait_for(&*event).map(|()| true),
            None => Ok(fence.is_known_done()),
        }
    }

    /// Records the last event, which covers later fences too. No call on the stream follows.
    pub fn close(&self) {
        let Ok(mut state) = self.state() else { return };
        if state.reach == Reach::Always
            && let Ok(event) = self.queue.record()
        {
            state.events.push_back((u64::MAX, event));
        }
        state.reach = Reach::Never;
        if !self.queue.events_outlive_it() {
            let last = std::mem::take(&mut state.events).pop_back().filter(|&(number, _)| number == u64::MAX);
            if last.map_or_else(|| self.queue.synchronize_device(), |(_, event)| event.wait()).is_ok() {
                self.done.store(u64::MAX, SeqCst);
            }
        }
        self.queue.close();
    }

    /// The process is checked first, because a child may have inherited the lock held.
    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        self.process.check().map(|()| self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn retire_events(&self, state: &mut State) {
        let is_done = |(number, event): &mut Numbered| {
            *number <= self.done.load(SeqCst) || event.is_done().unwrap_or(false)
        };
        while let Some((number, _)) = state.events.pop_front_if(is_done) {
            self.done.fetch_max(number, SeqCst);
        }
    }
}

/// The work that was queued on a stream up to some moment.
#[derive(Clone)]
pub(crate) struct Fence {
    pub timeline: Arc<Timeline>,
    pub sequence: u64,
}

impl Fence {
    /// Records its event now, so that later work does not delay it. The caller vouches that the
    /// stream exists, unless it is closed. After a failure a later event serves.
    pub fn recorded(self) -> Self {
        let _ = self.event(true);
        self
    }

    /// The same, if there may be no later chance.
    pub fn secured(self) -> Self {
        if self.timeline.is_transient { self.recorded() } else { self }
    }

    /// Whether it has no event and can get none, so that polling never finds it done.
    pub fn is_blind(&self) -> bool {
        matches!(self.event(false), Ok(None)) && !self.is_known_done()
    }

    /// Asks nothing of the driver.
    pub fn is_known_done(&self) -> bool {
        self.sequence <= self.timeline.done.load(SeqCst)
    }

    /// Asks the driver, and never waits.
    pub fn poll(&self) -> bool {
        if !self.is_known_done()
            && self.event(false).is_ok()
            && let Ok(mut state) = self.timeline.state()
        {
            self.timeline.retire_events(&mut state);
        }
        self.is_known_done()
    }

    pub fn wait(&self) -> io::Result<()> {
        let (event, timeline) = (self.event(false)?, &self.timeline);
        let number = match event {
            _ if self.is_known_done() => return Ok(()),
            Some((number, event)) => event.wait().map(|()| number)?,
            None => {
                let number = timeline.next_sequence.fetch_add(1, SeqCst);
                timeline.queue.synchronize_device().map(|()| number)?
            }
        };
        timeline.done.fetch_max(number, SeqCst);
        Ok(())
    }

    /// The first event that covers it, recorded now if need be. `None` if it is done, or if the
    /// stream is out of reach.
    fn event(&self, vouched: bool) -> io::Result<Option<Numbered>> {
        let timeline = &self.timeline;
        let mut state = timeline.state()?;
        if self.is_known_done() {
            return Ok(None);
        }
        let first = state.events.partition_point(|&(number, _)| number < self.sequence);
        if let Some(event) = state.events.get(first) {
            return Ok(Some(event.clone()));
        }
        if state.reach == Reach::Never || state.reach == Reach::DuringCalls && !vouched {
            return Ok(None);
        }
        timeline.retire_events(&mut state);
        // The number is taken first, so whoever still got it as a sequence number queued their work before.
        let event = (timeline.next_sequence.fetch_add(1, SeqCst), timeline.queue.record()?);
        state.events.push_back(event.clone());
        Ok(Some(event))
    }
}
