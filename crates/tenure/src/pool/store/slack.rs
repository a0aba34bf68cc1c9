//! How much idle memory the store keeps in order to save time.
//!
//! Moving idle pages keeps memory at the peak of use, but a loop may move the same ones on every
//! step. So slack is earned: it starts at nothing and grows with the pages that have churned.
//!
//! On a device a move also waits for a stream, and leaves a gap that the next step must map again.
//! Unpinning waits for the whole device. Such costly steps are taken only against a lot of waste.

#[derive(Default)]
pub(super) struct Slack {
    costly: bool,
    /// The most bytes used at once, lately.
    peak: usize,
    /// The same, since the last tick of decay.
    peak_this_tick: usize,
    churned: usize,
}

impl Slack {
    pub fn new(costly: bool) -> Self {
        Self { costly, ..Self::default() }
    }

    /// Forgets what the past had taught.
    pub fn reset(&mut self, used: usize) {
        *self = Self { peak_this_tick: used, ..Self::new(self.costly) };
    }

    #[inline]
    pub fn observe(&mut self, used: usize) {
        self.peak_this_tick = self.peak_this_tick.max(used);
    }

    /// Bytes were moved, or given back only to be asked for again.
    pub fn note_churn(&mut self, bytes: usize) {
        self.churned = self.churned.saturating_add(bytes);
    }

    /// How much may be backed before idle memory is used up instead, with `used` about to be in use.
    pub fn budget(&self, used: usize, pages_move: bool) -> usize {
        if self.costly {
            return self.ceiling(used);
        }
        let peak = self.peak(used);
        let most = if pages_move { self.ceiling(used) } else { peak + peak / 2 + (16 << 20) };
        // Some churn comes with any growth, and earns nothing.
        most.min(peak + self.churned.saturating_sub(peak) / 16)
    }

    /// How much may be backed before the holes in partly used pages are given back. Those fault when
    /// they are needed again, a base page at a time, so a lower ceiling costs far more time than it
    /// saves memory.
    pub fn ceiling(&self, used: usize) -> usize {
        let peak = self.peak(used);
        match (self.costly, used > self.peak(0)) {
            (false, _) => peak + peak / 40 + (4608 << 10),
            // Blocks that keep growing never reuse their holes.
            (true, true) => peak + peak / 12 + (4 << 20),
            // Below an earlier peak the program may be repeating itself, and will want the same pages again.
            (true, false) => peak + peak / 2 + (64 << 20),
        }
    }

    fn peak(&self, used: usize) -> usize {
        self.peak.max(self.peak_this_tick).max(used)
    }

    /// Forgets peaks from before the last tick.
    pub fn tick(&mut self, used: usize) {
        self.peak = std::mem::replace(&mut self.peak_this_tick, used);
    }
}
