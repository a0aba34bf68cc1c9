//! One device's figures, as PyTorch reports them. Both allocators count in one ledger, since the peak of
//! a sum is not the sum of the peaks.

use std::collections::HashMap;

/// PyTorch counts a block as a multiple of this.
const UNIT: usize = 512;
/// It counts blocks up to this size apart from larger ones.
const MOST_SMALL: usize = 1 << 20;

pub fn rounded(requested: usize) -> usize {
    requested.next_multiple_of(UNIT)
}

#[derive(Clone, Copy, Default)]
struct Stat {
    current: i64,
    peak: i64,
    allocated: i64,
    freed: i64,
}

/// For all blocks, the small ones and the large ones.
#[derive(Default)]
struct Stats([Stat; 3]);

impl Stats {
    #[inline]
    fn add(&mut self, is_small: bool, amount: i64) {
        for index in [0, if is_small { 1 } else { 2 }] {
            let stat = &mut self.0[index];
            stat.current += amount;
            stat.peak = stat.peak.max(stat.current);
            stat.allocated += amount.max(0);
            stat.freed -= amount.min(0);
        }
    }
}

/// Whether something comes or goes.
#[derive(Clone, Copy)]
pub enum Change {
    Gain = 1,
    Loss = -1,
}

/// The keys of `torch.cuda.memory_stats`, in the order of [`Ledger::stats`].
const NAMES: [&str; 6] =
    ["allocation", "allocated_bytes", "active", "active_bytes", "requested_bytes", "reserved_bytes"];
const ALLOCATION: usize = 0;
const ALLOCATED_BYTES: usize = 1;
const ACTIVE: usize = 2;
const ACTIVE_BYTES: usize = 3;
const REQUESTED_BYTES: usize = 4;
const RESERVED_BYTES: usize = 5;

/// The current figure, its peak, and all that was added and taken, for all blocks, small ones and large ones.
pub type Figures = HashMap<&'static str, [[i64; 4]; 3]>;

#[derive(Default)]
pub struct Ledger {
    stats: [Stats; NAMES.len()],
    /// What the pool had reserved when that was last noted.
    pool_bytes: usize,
    /// Its figures when the totals were last reset.
    pool_at_reset: tenure::Stats,
    /// Shortages that the native allocator has not counted.
    pub retries: u64,
    pub failures: u64,
}

impl Ledger {
    /// A block is *allocated* until the program frees it.
    #[inline]
    pub fn note_allocated(&mut self, change: Change, requested: usize) {
        self.note_block([ALLOCATION, ALLOCATED_BYTES], change, requested);
    }

    /// It is *active* until the allocator completes that free.
    #[inline]
    pub fn note_active(&mut self, change: Change, requested: usize) {
        self.note_block([ACTIVE, ACTIVE_BYTES], change, requested);
        self.stats[REQUESTED_BYTES].add(requested <= MOST_SMALL, change as i64 * requested as i64);
    }

    #[inline]
    fn note_block(&mut self, [count, bytes]: [usize; 2], change: Change, requested: usize) {
        self.stats[count].add(requested <= MOST_SMALL, change as i64);
        self.stats[bytes].add(requested <= MOST_SMALL, change as i64 * rounded(requested) as i64);
    }

    /// The native allocator has reserved or released memory.
    pub fn note_segment(&mut self, change: Change, bytes: usize, is_small: bool) {
        self.stats[RESERVED_BYTES].add(is_small, change as i64 * bytes as i64);
    }

    /// The pool's memory serves blocks of every size, and counts as large.
    #[inline]
    pub fn note_pool(&mut self, reserved_bytes: usize) {
        self.stats[RESERVED_BYTES].add(false, reserved_bytes as i64 - self.pool_bytes as i64);
        self.pool_bytes = reserved_bytes;
    }

    pub fn allocated_bytes(&self) -> usize {
        self.stats[ALLOCATED_BYTES].0[0].current as usize
    }

    pub fn reserved_bytes(&self) -> usize {
        self.stats[RESERVED_BYTES].0[0].current as usize
    }

    pub fn native_reserved_bytes(&self) -> usize {
        self.reserved_bytes() - self.pool_bytes
    }

    pub fn reset_peaks(&mut self) {
        self.stats.iter_mut().flat_map(|stats| &mut stats.0).for_each(|stat| stat.peak = stat.current);
    }

    pub fn reset_totals(&mut self, pool: tenure::Stats) {
        for stat in self.stats.iter_mut().flat_map(|stats| &mut stats.0) {
            (stat.allocated, stat.freed) = (0, 0);
        }
        (self.pool_at_reset, self.retries, self.failures) = (pool, 0, 0);
    }

    /// These replace the native allocator's.
    pub fn figures(&self) -> Figures {
        let figures = |stats: &Stats| stats.0.map(|it| [it.current, it.peak, it.allocated, it.freed]);
        NAMES.into_iter().zip(self.stats.iter().map(figures)).collect()
    }

    /// These add to the native allocator's.
    pub fn counts(&self, pool: tenure::Stats) -> HashMap<&'static str, u64> {
        let (now, then) = (pool, self.pool_at_reset);
        HashMap::from([
            ("num_alloc_retries", self.retries),
            ("num_ooms", self.failures),
            ("num_device_alloc", now.backend_acquires - then.backend_acquires),
            ("num_device_free", now.backend_releases - then.backend_releases),
            ("num_sync_all_streams", now.stream_waits - then.stream_waits),
        ])
    }
}
