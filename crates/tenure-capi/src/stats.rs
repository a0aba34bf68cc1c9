//! A pool's figures.

use std::ptr::{self, NonNull};

use crate::boundary::{required, status, tenure_status};
use crate::pool::tenure_pool;

/// A pool's figures at one moment. Later releases may add fields at the end.
#[repr(C)]
pub struct tenure_stats {
    /// The bytes that live blocks asked for.
    pub live_bytes: u64,
    /// The most live bytes at once: exact on one thread, else within 1 MiB for each thread.
    pub peak_live_bytes: u64,
    /// The memory held from the back end.
    pub reserved_bytes: u64,
    /// The most reserved bytes at once.
    pub peak_reserved_bytes: u64,
    /// Reserved bytes that are not live.
    pub cached_bytes: u64,
    /// How many blocks are live.
    pub live_blocks: u64,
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
    /// Frees of an address that was not a live block's.
    pub invalid_frees: u64,
    /// How often the pool made the host wait for a stream.
    pub stream_waits: u64,
}

/// Fills in a pool's figures. Pass `sizeof *stats` as `stats_size`: no more is written, and fields
/// that this release lacks are zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_pool_stats(
    pool: Option<&tenure_pool>,
    stats: *mut tenure_stats,
    stats_size: usize,
) -> tenure_status {
    status(|| {
        let (now, output) = (required(pool)?.0.stats(), required(NonNull::new(stats))?.cast::<u8>());
        let figures = tenure_stats {
            live_bytes: now.live_bytes as u64,
            peak_live_bytes: now.peak_live_bytes as u64,
            reserved_bytes: now.reserved_bytes as u64,
            peak_reserved_bytes: now.peak_reserved_bytes as u64,
            cached_bytes: now.cached_bytes as u64,
            live_blocks: now.live_blocks as u64,
            allocations: now.allocations,
            allocated_bytes: now.allocated_bytes,
            backend_acquires: now.backend_acquires,
            backend_releases: now.backend_releases,
            backend_moves: now.backend_moves,
            moved_bytes: now.moved_bytes,
            invalid_frees: now.invalid_frees,
            stream_waits: now.stream_waits,
        };
        // SAFETY: the caller has `stats_size` bytes there.
        unsafe {
            output.write_bytes(0, stats_size);
            output.as_ptr().copy_from(ptr::from_ref(&figures).cast(), stats_size.min(size_of_val(&figures)));
        }
        Ok(())
    })
}

/// Starts the peaks again from the present.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_pool_reset_peaks(pool: Option<&tenure_pool>) -> tenure_status {
    status(|| required(pool).map(|pool| pool.0.reset_peaks()))
}
