//! The thread that gives back idle memory, even in a process that has gone quiet.

use std::sync::Weak;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cache::Cache;
use super::engine::Engine;
use super::store::{IDLE_TICKS, Store};
use crate::sys::lock::Guard;

/// A pool this small is not worth a thread.
const LEAST_RESERVED: usize = 4 << 20;
/// How soon the thread notices that its pool is gone.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Decay {
    engine: Weak<Engine>,
    tick: Option<Duration>,
    /// Whether a thread is still to be started.
    wanted: AtomicBool,
}

impl Decay {
    pub fn new(engine: Weak<Engine>, idle: Option<Duration>) -> Self {
        Self { engine, tick: idle.map(|idle| idle / IDLE_TICKS.into()), wanted: idle.is_some().into() }
    }

    /// Takes the locks in order to release them first: starting a thread allocates.
    #[inline]
    pub fn start_if_due(&self, cache: Guard<'_, Cache>, store: Guard<'_, Store>) {
        let due = self.wanted.load(Relaxed) && store.source.reserved > LEAST_RESERVED;
        drop((store, cache));
        if due {
            self.start();
        }
    }

    #[cold]
    pub fn start(&self) {
        if let Some(tick) = self.tick.filter(|_| self.wanted.swap(false, Relaxed)) {
            let engine = self.engine.clone();
            // Without a thread the pool still works, and `trim` gives its memory back.
            let _ =
                crate::sys::thread::spawn("tenure-decay", move || while run_tick(&engine, tick).is_some() {});
        }
    }

    /// A child process has none of its parent's threads.
    pub fn forget_thread(&self) {
        self.wanted.store(self.tick.is_some(), Relaxed);
    }
}

/// `None` once the pool is gone.
fn run_tick(engine: &Weak<Engine>, mut tick: Duration) -> Option<()> {
    while !tick.is_zero() && engine.strong_count() > 0 {
        std::thread::sleep(tick.min(LONGEST_SLEEP));
        tick = tick.saturating_sub(LONGEST_SLEEP);
    }
    let engine = engine.upgrade()?;
    let (sweep, mut store) = engine.drained();
    drop(sweep);
    store.reclaim_blocks(&engine.directory);
    store.decay();
    Some(())
}
