//! A pool's figures.

use crate::{Error, OutOfMemory, Place, Shortage};
use tenure_os::lock::Leaving;

/// A pool's figures at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The bytes that live blocks asked for.
    pub live_bytes: usize,
    /// The most live bytes at once. Exact while one thread at a time uses the pool; otherwise off
    /// by at most 1 MiB for each thread that has, up to 64.
    pub peak_live_bytes: usize,
    /// The memory held from the back end. Addresses with no memory behind them do not count. On the
    /// host this bounds the physical memory from above: pages that are untouched or offered to the
    /// system count too.
    pub reserved_bytes: usize,
    /// The most reserved bytes at once.
    pub peak_reserved_bytes: usize,
    /// Reserved bytes that are not live.
    pub cached_bytes: usize,
    /// How many blocks are live.
    pub live_blocks: usize,
    /// How many blocks have been allocated.
    pub allocations: u64,
    /// The bytes that they asked for, together.
    pub allocated_bytes: u64,
    /// Calls to the back end for memory.
    pub backend_acquires: u64,
    /// Calls to the back end that give memory back.
    pub backend_releases: u64,
    /// Calls to the back end that moved pages.
    pub backend_moves: u64,
    /// The bytes that those moved.
    pub moved_bytes: u64,
    /// How often the pool made the host wait for a stream.
    pub stream_waits: u64,
    /// Frees of an address that was not a live block's.
    pub invalid_frees: u64,
}

impl Stats {
    pub(super) fn out_of_memory(&self, place: Place, requested_bytes: usize, shortage: Shortage) -> Error {
        let Self { live_bytes, cached_bytes, reserved_bytes, .. } = *self;
        Error::OutOfMemory(OutOfMemory {
            place,
            requested_bytes,
            live_bytes,
            cached_bytes,
            reserved_bytes,
            shortage,
        })
    }
}

/// Counts of blocks. Each cache has its own, because one shared counter would stop threads from
/// scaling; the central tally takes them over whenever their thread comes by.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    /// Below zero in a cache that has freed more than it allocated.
    pub live_bytes: isize,
    pub peak_live_bytes: isize,
    pub allocations: u64,
    pub frees: u64,
    pub allocated_bytes: u64,
}

impl Tally {
    #[inline]
    pub fn allocated(&mut self, bytes: usize) {
        self.allocations += 1;
        self.resized(0, bytes);
    }

    #[inline]
    pub fn resized(&mut self, from: usize, to: usize) {
        self.live_bytes += to as isize - from as isize;
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
        self.allocated_bytes = self.allocated_bytes.wrapping_add(to.saturating_sub(from) as u64);
    }

    #[inline]
    pub fn freed(&mut self, bytes: usize) {
        self.frees += 1;
        self.live_bytes -= bytes as isize;
    }

    /// Adds what happened after everything in this tally, and resets that one.
    #[inline]
    pub fn absorb(&mut self, later: &mut Self) {
        let later = std::mem::take(later);
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes + later.peak_live_bytes);
        self.live_bytes += later.live_bytes;
        self.allocations += later.allocations;
        self.frees += later.frees;
        self.allocated_bytes = self.allocated_bytes.wrapping_add(later.allocated_bytes);
    }
}

/// A count of buffers, which keep their pool alive.
#[derive(Default)]
pub(super) struct Leases {
    /// Below zero in a cache that has dropped more than it made.
    pub count: isize,
    /// The pool's handles are gone, and each buffer now counts as a reference to it.
    orphaned: bool,
}

/// A free that is done but for opening its lock. The pool's last handle needs that lock, so the pool
/// outlives this, and every call that returned it.
pub(super) struct Parting<'a> {
    pub is_orphaned: bool,
    pub _lock: Leaving<'a>,
}

impl Leases {
    /// Returns whether the pool is orphaned.
    #[inline]
    pub fn end(&mut self, count: isize) -> bool {
        self.count -= count;
        self.orphaned
    }

    /// Returns the count.
    pub fn orphan(&mut self) -> isize {
        self.orphaned = true;
        self.count
    }
}
