//! What to keep and what to release. Numbers go in and bytes come out; nothing here touches memory.

use std::time::Instant;

use super::demand::Effort;

/// Memory decays after this many whole ticks without use.
pub(crate) const DECAY_TICKS: u8 = 2;

/// Releasing a part of a huge page splits it, which costs speed. A smaller hole is not worth that,
/// except as a last resort.
pub(super) const LEAST_HOLE: usize = 64 << 10;

/// A margin above the peak of use: a share of the peak, and some bytes for small pools.
struct Margin {
    share: usize,
    bytes: usize,
}

impl Margin {
    fn above(&self, peak: usize) -> usize {
        peak + peak / self.share + self.bytes
    }
}

/// Holes fault a base page at a time when they are needed again, so a lower ceiling costs far more
/// time than it saves memory.
const CEILING: Margin = Margin { share: 40, bytes: 4608 << 10 };
/// The ceiling of a frugal pool, while it has time to spare.
const FRUGAL_CEILING: Margin = Margin { share: 200, bytes: 512 << 10 };
/// Regions cannot move, so a loop needs many idle ones before it stops calling the back end.
const REGION_CEILING: Margin = Margin { share: 2, bytes: 16 << 20 };
/// Where releasing is costly, at a new peak: blocks that keep growing never reuse their holes.
const COSTLY_RISING_CEILING: Margin = Margin { share: 12, bytes: 4 << 20 };
/// Below an earlier peak the program may be repeating itself, and will want the same pages again.
const COSTLY_CEILING: Margin = Margin { share: 2, bytes: 64 << 20 };

/// A loop may move the same pages on every step. Each this many bytes that churn earn one above the
/// peak, which in the end stops the moves.
const CHURN_PER_BYTE: usize = 16;

/// A frugal pool's purge rate, in bytes a second. Faulting that in again takes about 1% of the time.
const PURGE_RATE: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// The most committed bytes.
    pub limit: usize,
    /// The most free bytes, apart from the rest of a page or region that is in use.
    pub cache_limit: usize,
    pub frugal: bool,
    /// Moving or releasing memory waits for a device, so it is done only against a lot of waste.
    pub costly: bool,
}

/// A space's figures as it grows for a block.
#[derive(Clone, Copy)]
pub(super) struct Pressure {
    /// The bytes in use once the block is.
    pub used: usize,
    /// Free bytes on private lists that the block cannot have.
    pub withheld: usize,
    pub effort: Effort,
}

pub(super) struct Retention {
    pub policy: Policy,
    pages_move: bool,
    /// The most bytes used at once, in the last tick of decay and in this one.
    peaks: [usize; 2],
    churned: usize,
    /// What a frugal pool may release now, and since when. It builds up for at most a second.
    purge_allowance: (usize, Instant),
}

impl Retention {
    pub fn new(policy: Policy, pages_move: bool) -> Self {
        Self { policy, pages_move, peaks: [0; 2], churned: 0, purge_allowance: (0, Instant::now()) }
    }

    #[inline]
    pub fn note_use(&mut self, used: usize) {
        self.peaks[1] = self.peaks[1].max(used);
    }

    /// Idle bytes were moved, or released to make way for others.
    pub fn note_churn(&mut self, bytes: usize) {
        self.churned = self.churned.saturating_add(bytes);
    }

    /// One tick of decay, which forgets the peak before last.
    pub fn tick(&mut self, used: usize) {
        self.peaks = [self.peaks[1], used];
    }

    /// After a trim, the peak of use and all that was earned start again.
    pub fn reset(&mut self, used: usize) {
        (self.peaks, self.churned) = ([0, used], 0);
    }

    /// After a free: the bytes of idle pages or regions to release.
    #[inline]
    pub fn surplus(&self, free: usize) -> usize {
        free.saturating_sub(self.policy.cache_limit)
    }

    /// Before growing to `committed` bytes: how many of those should come from idle pages or regions.
    pub fn to_recycle(&self, committed: usize, pressure: Pressure) -> usize {
        if pressure.effort == Effort::LastResort {
            return committed;
        }
        committed.saturating_sub((self.budget(pressure.used) + pressure.withheld).min(self.policy.limit))
    }

    /// Before growing to `committed` bytes with no idle page left: the bytes of holes to release.
    pub fn holes_to_release(&self, committed: usize, pressure: Pressure) -> usize {
        committed.saturating_sub(match pressure.effort {
            Effort::LastResort => self.policy.limit,
            _ => self.ceiling(pressure.used) + pressure.withheld,
        })
    }

    /// The same, for what a frugal pool releases besides. [`Retention::note_frugality`] must follow.
    pub fn frugal_holes(&mut self, committed: usize, pressure: Pressure, now: Instant) -> usize {
        if !self.policy.frugal {
            return 0;
        }
        let (allowance, updated) = self.purge_allowance;
        let earned = (now - updated).as_secs_f64().min(1.0) * PURGE_RATE as f64;
        self.purge_allowance = (PURGE_RATE.min(allowance + earned as usize), now);
        let excess = committed.saturating_sub(FRUGAL_CEILING.above(self.budget(pressure.used)));
        // A part would cost faults and leave the peak where it is.
        if excess <= self.purge_allowance.0 { excess } else { 0 }
    }

    pub fn note_frugality(&mut self, released: usize) {
        self.purge_allowance.0 = self.purge_allowance.0.saturating_sub(released);
    }

    /// How much may be committed before idle memory is recycled instead.
    fn budget(&self, used: usize) -> usize {
        if self.policy.costly {
            return self.ceiling(used);
        }
        let peak = self.peak().max(used);
        let most = if self.pages_move { CEILING } else { REGION_CEILING }.above(peak);
        // Some churn comes with any growth, and earns nothing.
        most.min(peak + self.churned.saturating_sub(peak) / CHURN_PER_BYTE)
    }

    /// How much may be committed before the holes in partly used pages are released.
    fn ceiling(&self, used: usize) -> usize {
        match (self.policy.costly, used > self.peak()) {
            (false, _) => CEILING,
            (true, true) => COSTLY_RISING_CEILING,
            (true, false) => COSTLY_CEILING,
        }
        .above(self.peak().max(used))
    }

    fn peak(&self) -> usize {
        self.peaks[0].max(self.peaks[1])
    }
}

/// Counts the ticks of decay, and wraps.
#[derive(Clone, Copy, Default)]
pub(super) struct Epoch(u8);

impl Epoch {
    pub fn advance(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }

    /// Whether memory that was last used then is due to decay.
    pub fn is_long_after(self, last_used: Self) -> bool {
        self.0.wrapping_sub(last_used.0) > DECAY_TICKS
    }
}
