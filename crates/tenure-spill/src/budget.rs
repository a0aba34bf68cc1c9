//! How much memory the job takes, and how much it may.
#![cfg_attr(not(target_os = "linux"), expect(dead_code))]

use std::time::{Duration, Instant};

use crate::PAGE;

/// The pager needs this much to work in.
const LEAST_ROOM: usize = 8 * PAGE;
/// The margin is for page tables, the kernel's records of the file, and what is touched before the brake acts.
const MARGIN_SHARE: usize = 32;
const MARGIN_BYTES: usize = 12 << 20;
const CAUTION_TIME: Duration = Duration::from_secs(10);
/// The pager keeps this share of the room free, so that the program seldom waits for it.
const HEADROOM_SHARE: usize = 10;
const MOST_HEADROOM: usize = 512 << 20;

/// One measurement of the whole job.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub size: usize,
    pub used: usize,
    /// The part of that which cannot go to disk, or back to the system.
    pub fixed: usize,
    /// What lies on disk only.
    pub spilled: usize,
    /// How far the job has lately gone past the point at which it was to be held.
    pub caution: usize,
}

impl Budget {
    /// Above this the program is held.
    pub fn ceiling(&self) -> usize {
        let highest = (self.size - self.size / MARGIN_SHARE).saturating_sub(MARGIN_BYTES);
        highest - self.caution.min(highest.saturating_sub(self.fixed + LEAST_ROOM) / 2)
    }

    /// Lowers the ceiling for a job that outruns the brake, as one with many threads does.
    pub fn learn_caution(&mut self, elapsed: Duration) {
        let overshoot = self.used.saturating_sub(self.ceiling() + MARGIN_BYTES / 2);
        let kept = 1.0 - elapsed.div_duration_f64(CAUTION_TIME).min(1.0);
        self.caution = overshoot.max((self.caution as f64 * kept) as usize);
    }

    /// What is left for the memory that can go to disk.
    pub fn room(&self) -> usize {
        self.ceiling().saturating_sub(self.fixed)
    }

    pub fn headroom(&self) -> usize {
        (self.room() / HEADROOM_SHARE).clamp(2 * PAGE, MOST_HEADROOM)
    }

    /// What may be added before the ceiling.
    pub fn slack(&self) -> usize {
        self.ceiling().saturating_sub(self.used)
    }

    /// The size whose ceiling is so many bytes.
    pub fn size_for(bytes: usize) -> usize {
        ((bytes + MARGIN_BYTES) / (MARGIN_SHARE - 1) * MARGIN_SHARE).next_multiple_of(1 << 20)
    }

    pub fn least_size(&self) -> usize {
        Self::size_for(self.fixed + LEAST_ROOM)
    }

    /// Whether little more could stay in memory for good.
    pub fn is_crowded(&self) -> bool {
        self.room() < self.ceiling() / 8 + LEAST_ROOM
    }
}

/// The lowest that a figure has been for a moment.
#[derive(Default)]
pub struct Lowest {
    /// In the last stretch of time and in this one, and when this began.
    bytes: [usize; 2],
    since: Option<Instant>,
}

impl Lowest {
    const STRETCH: Duration = Duration::from_millis(100);

    pub fn note(&mut self, bytes: usize) {
        if self.since.is_none_or(|since| since.elapsed() >= Self::STRETCH) {
            (self.bytes, self.since) = ([self.bytes[1], bytes], Some(Instant::now()));
        }
        self.bytes[1] = self.bytes[1].min(bytes);
    }

    pub fn bytes(&self) -> usize {
        self.bytes[0].min(self.bytes[1])
    }
}

/// How much of the memory that can go to disk stays resident in a size, beside so much that cannot. `None` if that is too much.
pub fn usable_bytes(size: usize, fixed: usize) -> Option<usize> {
    let budget = Budget { size, fixed, ..Budget::default() };
    (budget.room() >= LEAST_ROOM).then(|| budget.room() - budget.headroom())
}
