//! A pool's figures, and what went through each framework's hook.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use tenure_runtime::hooks::framework::Usage;
use tenure_runtime::recording::summary;

/// A pool's figures at one moment. They are read-only.
#[pyclass(frozen, get_all, module = "tenure")]
pub struct Stats {
    /// The bytes that live blocks asked for.
    live_bytes: usize,
    /// The most live bytes at once.
    peak_live_bytes: usize,
    /// The memory that the pool holds, live or cached.
    reserved_bytes: usize,
    /// The most reserved bytes at once.
    peak_reserved_bytes: usize,
    /// Reserved bytes that are not live.
    cached_bytes: usize,
    /// How many blocks are live.
    live_blocks: usize,
    /// How many blocks have been allocated.
    allocations: u64,
    /// The bytes that they asked for, together.
    allocated_bytes: u64,
    /// Calls to the back end for memory.
    backend_acquires: u64,
    /// Calls to the back end that gave memory back.
    backend_releases: u64,
    /// Calls to the back end that moved pages.
    backend_moves: u64,
    /// The bytes that were moved.
    moved_bytes: u64,
    /// Frees of an address that was not a live block's.
    invalid_frees: u64,
    /// How often the pool made the host wait for a stream.
    stream_waits: u64,
    /// By module name, and "malloc" for all other large blocks. Only `tenure.stats()` fills this in.
    frameworks: BTreeMap<&'static str, FrameworkStats>,
}

/// What has gone through a framework's hook.
#[pyclass(frozen, get_all, module = "tenure")]
#[derive(Clone)]
pub struct FrameworkStats {
    /// Whether the framework allocates from the pool.
    pub hooked: bool,
    /// Why it is not hooked.
    pub reason: Option<String>,
    /// How many blocks it has allocated there.
    pub allocations: u64,
    /// The bytes that they asked for, together.
    pub allocated_bytes: u64,
}

impl Stats {
    pub fn new(pool: tenure::Stats, frameworks: Vec<(&'static str, Usage)>) -> Self {
        Self {
            live_bytes: pool.live_bytes,
            peak_live_bytes: pool.peak_live_bytes,
            reserved_bytes: pool.reserved_bytes,
            peak_reserved_bytes: pool.peak_reserved_bytes,
            cached_bytes: pool.cached_bytes,
            live_blocks: pool.live_blocks,
            allocations: pool.allocations,
            allocated_bytes: pool.allocated_bytes,
            backend_acquires: pool.backend_acquires,
            backend_releases: pool.backend_releases,
            backend_moves: pool.backend_moves,
            moved_bytes: pool.moved_bytes,
            invalid_frees: pool.invalid_frees,
            stream_waits: pool.stream_waits,
            frameworks: frameworks.into_iter().map(|(name, usage)| (name, usage.into())).collect(),
        }
    }
}

impl FrameworkStats {
    fn usage(&self) -> Usage {
        Usage {
            reason: self.reason.clone(),
            allocations: self.allocations,
            allocated_bytes: self.allocated_bytes,
        }
    }
}

impl From<Usage> for FrameworkStats {
    fn from(Usage { reason, allocations, allocated_bytes }: Usage) -> Self {
        Self { hooked: reason.is_none(), reason, allocations, allocated_bytes }
    }
}

#[pymethods]
impl Stats {
    fn __repr__(&self) -> String {
        let mut pool = tenure::Stats::default();
        (pool.live_bytes, pool.peak_live_bytes) = (self.live_bytes, self.peak_live_bytes);
        (pool.reserved_bytes, pool.peak_reserved_bytes) = (self.reserved_bytes, self.peak_reserved_bytes);
        summary(&pool, self.frameworks.iter().map(|(&name, framework)| (name, framework.usage())))
    }
}

#[pymethods]
impl FrameworkStats {
    fn __repr__(&self) -> String {
        self.usage().to_string()
    }
}
