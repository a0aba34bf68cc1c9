//! What a pool's settings and back end come to.

use std::time::Duration;

use super::cache;
use super::classes::MAX_SLOT;
use super::directory::{CACHEABLE_LIMIT, CELL};
use super::shards::SHARDS;
use crate::Place;
use crate::backend::{Backend, Geometry};

pub(super) struct Config {
    pub place: Place,
    /// The least alignment, and the unit of sizes.
    pub align: usize,
    pub geometry: Option<Geometry>,
    /// Without pages, small blocks share regions of this size.
    pub chunk: usize,
    pub limit: usize,
    pub frugal: bool,
    /// Sizes up to this are slots.
    pub max_slot: usize,
    /// Larger sizes up to this are spans that threads may cache.
    pub max_cacheable: usize,
    /// The cache's limit is shared out between the threads' caches and the store.
    pub thread_cache_bytes: usize,
    pub store_cache_limit: usize,
    pub decay: Option<Duration>,
    /// Streams may use the memory, so frees are ordered after their work.
    pub ordered: bool,
    /// No driver's stream can reach the memory.
    pub simulated: bool,
    pub survives_fork: bool,
}

impl Config {
    pub fn new(backend: &dyn Backend, limit: usize, cache_limit: usize, decay: Option<Duration>) -> Self {
        let pooling = cache_limit > 0;
        let ordered = backend.place() != Place::Host || !backend.survives_fork();
        let thread_cache_bytes = if ordered { 0 } else { cache::MAX_BYTES.min(cache_limit / (4 * SHARDS)) };
        Self {
            place: backend.place(),
            align: backend.alignment().max(64),
            geometry: backend.paging().filter(|_| pooling).map(|paging| paging.geometry()),
            chunk: cache_limit.min(2 << 20) / CELL * CELL,
            limit,
            frugal: false,
            max_slot: if pooling { MAX_SLOT } else { 0 },
            max_cacheable: (thread_cache_bytes / 8).min(CACHEABLE_LIMIT - 1),
            thread_cache_bytes,
            store_cache_limit: cache_limit - SHARDS * thread_cache_bytes,
            decay,
            ordered,
            simulated: !backend.place().is_host_visible() && backend.default_stream().is_none(),
            survives_fork: backend.survives_fork(),
        }
    }
}
