//! What a pool's settings and back end come to.

use std::time::Duration;

use super::page_map::{CACHEABLE_LIMIT, Kind, LARGE};
use crate::backend::Backend;
use crate::space::classes::{Class, GRANULE, MAX_SLOT};
use crate::space::{Policy, Supply};
use crate::stream::Driver;
use crate::{Error, Place, Result, Stream};

/// How many thread caches a host pool has, and the most bytes in each.
pub(super) const CACHES: usize = 64;
const CACHE_BYTES: usize = 1 << 20;

/// What a builder was told.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub limit: usize,
    pub frugal: bool,
    pub huge_pages: bool,
    pub cache_limit: usize,
    pub decay: Option<Duration>,
}

pub(super) fn check_limit(limit: usize) -> Result<()> {
    if limit < GRANULE {
        return Err(Error::setting("limit", limit, "no block fits in less than 4KiB; is a unit missing?"));
    }
    Ok(())
}

pub(super) fn check_ram(bytes: usize, backend: &dyn Backend) -> Result<()> {
    let reason = match backend.paging().and_then(|paging| paging.residency()) {
        _ if bytes < tenure_spill::LEAST_SIZE => "no job runs in less than 32MiB; is a unit missing?",
        _ if backend.place() != Place::Host => "only host memory can spill",
        None => "only the Linux host back end can spill",
        Some(_) => return Ok(()),
    };
    Err(Error::setting("ram", bytes, reason))
}

pub(super) struct Config {
    pub place: Place,
    pub sizing: Sizing,
    pub supply: Supply,
    pub policy: Policy,
    /// The capacity of each thread cache. `None` where streams may use the memory, so that frees must
    /// be ordered after their work.
    pub cache_bytes: Option<usize>,
    pub decay: Option<Duration>,
    /// Whose streams can reach a device's memory.
    pub driver: Option<Driver>,
}

impl Config {
    pub fn new(backend: &dyn Backend, settings: Settings) -> Self {
        let Settings { limit, frugal, huge_pages, cache_limit, decay } = settings;
        let (place, pooling) = (backend.place(), cache_limit > 0);
        let ordered = place != Place::Host || !backend.survives_fork();
        // The cache's limit is shared out between the threads' caches and the space.
        let cache_bytes = if ordered { 0 } else { CACHE_BYTES.min(cache_limit / (4 * CACHES)) };
        Self {
            place,
            sizing: Sizing {
                align: backend.alignment().max(64),
                max_slot: if pooling { MAX_SLOT } else { 0 },
                max_cacheable: (cache_bytes / 8).min(CACHEABLE_LIMIT - 1),
            },
            supply: match backend.paging().filter(|_| pooling) {
                Some(paging) => Supply::Pages {
                    geometry: paging.geometry(),
                    huge: huge_pages && paging.residency().is_none_or(|residency| residency.has_huge_pages()),
                },
                None => Supply::Regions { chunk: cache_limit.min(2 << 20) / GRANULE * GRANULE },
            },
            policy: Policy {
                limit,
                cache_limit: cache_limit - CACHES * cache_bytes,
                frugal,
                costly: ordered,
            },
            cache_bytes: (!ordered).then_some(cache_bytes),
            decay,
            driver: (!place.is_host_visible())
                .then(|| backend.default_stream().map_or(Driver::Simulated, Stream::driver)),
        }
    }
}

/// From a requested size to a block's.
#[derive(Clone, Copy)]
pub(super) struct Sizing {
    /// The least alignment, and the unit of sizes.
    pub align: usize,
    /// Sizes up to this are slots.
    pub max_slot: usize,
    /// Larger sizes up to this are extents that threads may cache.
    max_cacheable: usize,
}

impl Sizing {
    /// What a request becomes: its kind, and its size as a block.
    #[inline(always)]
    pub fn classify(&self, requested: usize, align: usize) -> (Kind, usize) {
        let slot_size = (requested.max(1) + align - 1) & !(align - 1);
        if slot_size <= self.max_slot {
            let class = Class::of(slot_size);
            return (Kind::Slot { class, requested }, class.size());
        }
        let size = self.round(requested);
        if size > GRANULE && size <= self.max_cacheable {
            return (Kind::Cacheable { requested }, size);
        }
        (Kind::Central { is_large: size >= LARGE }, size.max(GRANULE))
    }

    #[inline]
    pub fn round(&self, bytes: usize) -> usize {
        (bytes + self.align - 1) & !(self.align - 1)
    }
}
