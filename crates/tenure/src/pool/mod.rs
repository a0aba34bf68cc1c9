//! The pool: its public face here, and how it works in `docs/architecture.md`.

mod builder;
mod cache;
mod classes;
mod config;
mod decay;
mod directory;
mod engine;
mod lease;
mod ordered;
mod raw;
mod recording;
mod request;
mod resize;
mod shards;
mod stats;
mod store;
mod trace;

use std::fmt;
use std::sync::Arc;

pub use builder::PoolBuilder;
pub(crate) use lease::Lease;
pub use recording::Recording;
pub use request::Request;
pub use stats::Stats;

use crate::backend::Backend;
use crate::{Buffer, Error, OutOfMemory, Place, Pod, Result, Shortage};
use config::Config;
use engine::Engine;
use lease::Owner;

/// A thread-safe pool of memory from one back end. Clones are handles to the same pool.
///
/// Everything goes back to the back end once the handles and the buffers are all dropped, in any order.
#[derive(Clone)]
pub struct Pool {
    owner: Arc<Owner>,
}

impl Pool {
    /// The settings for a pool over a back end. [`PoolBuilder::default`] picks one for host memory.
    pub fn builder(backend: impl Backend) -> PoolBuilder {
        PoolBuilder::new(Arc::new(backend))
    }

    fn new(backend: Arc<dyn Backend>, config: Config) -> Result<Self> {
        let (place, shortage) = (config.place, Shortage::Records);
        let report = OutOfMemory {
            place,
            requested_bytes: 0,
            live_bytes: 0,
            cached_bytes: 0,
            reserved_bytes: 0,
            shortage,
        };
        let engine = Engine::new(backend, config).ok_or(Error::OutOfMemory(report))?;
        Ok(Self { owner: Arc::new(Owner(engine)) })
    }

    #[inline]
    fn engine(&self) -> &Engine {
        &self.owner.0
    }

    /// Allocates a buffer. Unless it is zeroed, it cannot be read until it has been written whole.
    #[inline]
    pub fn allocate(&self, request: impl Into<Request>) -> Result<Buffer> {
        let request = request.into();
        Lease::new(self, request).map(|lease| Buffer::leased(lease, request, self.place()))
    }

    /// Allocates a buffer of `count` zeros.
    pub fn zeroed<T: Pod>(&self, count: usize) -> Result<Buffer> {
        self.allocate(Request::array::<T>(count).zeroed(true))
    }

    /// Allocates a buffer with a copy of `values`.
    pub fn copy_of<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let mut buffer = self.allocate(Request::array::<T>(values.len()))?;
        buffer.upload(values)?;
        Ok(buffer)
    }

    /// Gives free memory back to the back end now, from every thread's cache too. It waits for
    /// the streams that may still be using freed memory.
    pub fn trim(&self) {
        self.engine().wait_for_frees();
        let (_sweep, mut store) = self.engine().drained();
        store.trim();
    }

    /// The pool's figures. This stops its threads for a moment.
    pub fn stats(&self) -> Stats {
        let (_sweep, store) = self.engine().stopped();
        self.engine().stats(&store)
    }

    /// Starts the peaks in [`Stats`] again from the present.
    pub fn reset_peaks(&self) {
        let (_sweep, mut store) = self.engine().stopped();
        store.tally.peak_live_bytes = store.tally.live_bytes;
        store.source.peak_reserved = store.source.reserved;
    }

    /// Where the pool's memory lies.
    #[inline]
    pub fn place(&self) -> Place {
        self.engine().config.place
    }

    /// The least alignment of every block.
    pub fn alignment(&self) -> usize {
        self.engine().config.align
    }

    /// The pool's [limit](PoolBuilder::limit), if it has one.
    pub fn limit(&self) -> Option<usize> {
        Some(self.engine().store.lock().limit).filter(|&limit| limit != usize::MAX)
    }

    /// Changes the limit, and trims to meet it. An error if the pool still holds more.
    pub fn set_limit(&self, limit: Option<usize>) -> Result<()> {
        let limit = limit.unwrap_or(usize::MAX);
        builder::check_limit(limit)?;
        if self.stats().reserved_bytes > limit {
            self.engine().wait_for_frees();
        }
        let (sweep, mut store) = self.engine().drained();
        if store.source.reserved > limit {
            store.trim();
        }
        let reserved = store.source.reserved;
        if reserved > limit {
            drop((store, sweep));
            return Err(Error::setting("limit", limit, format!("the pool already needs {reserved} bytes")));
        }
        store.limit = limit;
        Ok(())
    }

    /// The back end. As a `&dyn Any` it can be cast to its own type.
    pub fn backend(&self) -> &dyn Backend {
        &*self.engine().backend
    }

    pub(crate) fn out_of_memory(&self, requested: usize, shortage: Shortage) -> Error {
        let (_sweep, store) = self.engine().stopped();
        self.engine().report(&store, requested, shortage)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("backend", &self.backend().name())
            .field("place", &self.place())
            .field("limit", &self.limit())
            .finish_non_exhaustive()
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/pool.md")]
struct Manual;
