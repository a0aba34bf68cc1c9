//! A frugal pool releases holes well below its ceiling, as far as it has time to fault them in again.

use std::ops::Range;
use std::time::Instant;

use super::Store;

/// Faulting this much in again, a base page at a time, takes about 1% of a second.
const BYTES_PER_SECOND: usize = 16 << 20;

/// What may be released now. It builds up for at most a second.
pub(super) struct Thrift {
    allowance: usize,
    updated: Instant,
}

impl Thrift {
    pub fn new() -> Self {
        Self { allowance: 0, updated: Instant::now() }
    }
}

impl Store {
    /// Makes up for `committing` more bytes from the holes outside `keep`, with `used` about to be in use.
    pub(super) fn release_if_frugal(
        &mut self,
        keep: &Range<usize>,
        committing: usize,
        used: usize,
        least_hole: usize,
    ) {
        let Some(Thrift { allowance, updated }) = self.thrift else { return };
        let now = Instant::now();
        let earned = (now - updated).as_secs_f64().min(1.0) * BYTES_PER_SECOND as f64;
        let allowance = BYTES_PER_SECOND.min(allowance + earned as usize);
        let (before, budget) = (self.source.reserved, self.slack.budget(used, true));
        let excess = (before + committing).saturating_sub(budget + budget / 200 + (512 << 10));
        // A part would cost faults and leave the peak where it is.
        if excess <= allowance {
            self.release_around(keep, excess, least_hole);
        }
        let allowance = allowance.saturating_sub(before - self.source.reserved);
        self.thrift = Some(Thrift { allowance, updated: now });
    }
}
