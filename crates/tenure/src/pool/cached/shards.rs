//! The thread caches of a pool.
//!
//! A cache belongs to the pool, not to a thread, so a thread that ends leaves nothing to clean up
//! and any thread can drain them all. All threads start on the first cache, and one that finds its
//! cache busy moves to another for good. Threads that run at once therefore soon have one each.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::cache::Cache;
use crate::pool::config::CACHES;
use tenure_os::fork::Side;
use tenure_os::lock::{Guard, Lock};

thread_local! {
    static HOME: Cell<usize> = const { Cell::new(0) };
}

/// Apart from its neighbours' cache lines.
#[repr(align(128))]
struct Shard(Lock<Cache>);

pub(super) struct Shards {
    shards: [Shard; CACHES],
    /// Threads that are locking every cache. Meeting one is no reason to move.
    sweepers: AtomicUsize,
}

impl Shards {
    pub fn new(capacity: usize) -> Self {
        Self {
            shards: std::array::from_fn(|index| Shard(Lock::new(Cache::new(index, capacity)))),
            sweepers: 0.into(),
        }
    }

    /// The calling thread's cache.
    #[inline(always)]
    pub fn mine(&self) -> Guard<'_, Cache> {
        self.shards[HOME.get() % CACHES].0.try_lock().unwrap_or_else(|| self.contended())
    }

    #[cold]
    fn contended(&self) -> Guard<'_, Cache> {
        static NEXT_HOME: AtomicUsize = AtomicUsize::new(1);
        if self.sweepers.load(Relaxed) == 0 {
            HOME.set(NEXT_HOME.fetch_add(1, Relaxed));
        }
        self.shards[HOME.get() % CACHES].0.lock()
    }

    /// Every cache. They are locked in order, and before the central state.
    pub fn all(&self) -> Sweep<'_> {
        self.sweepers.fetch_add(1, Relaxed);
        Sweep { caches: std::array::from_fn(|index| self.shards[index].0.lock()), _count: Sweeper(self) }
    }

    pub fn hold_all(&self) {
        self.all().caches.into_iter().for_each(Guard::suspend);
    }

    pub fn release_all(&self, side: Side) {
        if side == Side::Child {
            self.sweepers.store(0, Relaxed);
        }
        self.shards.iter().for_each(|shard| drop(shard.0.resume()));
    }
}

pub(in crate::pool) struct Sweep<'a> {
    pub(super) caches: [Guard<'a, Cache>; CACHES],
    _count: Sweeper<'a>,
}

struct Sweeper<'a>(&'a Shards);

impl Drop for Sweeper<'_> {
    fn drop(&mut self) {
        self.0.sweepers.fetch_sub(1, Relaxed);
    }
}
