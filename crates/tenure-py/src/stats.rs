//! A pool's figures, and what went through each framework's hook.

use std::collections::BTreeMap;
use std::fmt;

use pyo3::prelude::*;
use tenure::ByteSize;

use crate::hooks::FRAMEWORKS;
use crate::pool::default_pool;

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
    /// By module name. Only `tenure.stats()` fills this in.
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

/// The default pool's figures, and each framework's.
#[pyfunction]
pub fn stats() -> PyResult<Stats> {
    Ok(Stats::with_frameworks(&default_pool()?.0))
}

impl Stats {
    pub fn new(pool: tenure::Stats, frameworks: Vec<(&'static str, FrameworkStats)>) -> Self {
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
            frameworks: frameworks.into_iter().collect(),
        }
    }

    pub fn with_frameworks(pool: &tenure::Pool) -> Self {
        Self::new(
            pool.stats(),
            FRAMEWORKS
                .iter()
                .filter(|framework| framework.is_reported())
                .map(|framework| (framework.name, framework.stats()))
                .collect(),
        )
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [live, peak_live, reserved, peak_reserved] =
            [self.live_bytes, self.peak_live_bytes, self.reserved_bytes, self.peak_reserved_bytes]
                .map(|bytes| ByteSize(bytes as u64));
        write!(
            f,
            "peak live {peak_live}, peak reserved {peak_reserved}; now {live} live, {reserved} reserved"
        )?;
        self.frameworks.iter().try_for_each(|(name, framework)| write!(f, "\n  {name}: {framework}"))
    }
}

impl fmt::Display for FrameworkStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            None => write!(f, "hooked, {} in {} blocks", ByteSize(self.allocated_bytes), self.allocations),
            Some(reason) => write!(f, "not hooked, {reason}"),
        }
    }
}

#[pymethods]
impl Stats {
    fn __repr__(&self) -> String {
        self.to_string()
    }
}

#[pymethods]
impl FrameworkStats {
    fn __repr__(&self) -> String {
        self.to_string()
    }
}
