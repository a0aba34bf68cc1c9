//! How much memory a problem uses, before any placement.

use std::cmp::Reverse;
use std::ops::Range;

use super::Problem;
use crate::Error;

/// A summary of a problem's demand for memory. Sub-buffers count as their outermost parent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The sum of all sizes: what is needed with no reuse.
    pub total_bytes: u64,
    /// The most bytes in use at one time, with no credit for permitted overlaps.
    pub peak_bytes: u64,
    /// The first time at which that many are in use.
    pub peak_time: i64,
    /// The indices of the buffers in use then, largest first.
    pub at_peak: Vec<usize>,
}

impl Problem {
    /// Each buffer's lifetime, an outermost parent's being extended over all that lies in it.
    ///
    /// # Errors
    /// If the problem contradicts itself.
    pub fn held_lifetimes(&self) -> Result<Vec<Range<i64>>, Error> {
        let mut lifetimes: Vec<_> = self.buffers.iter().map(|buffer| buffer.lifetime()).collect();
        for member in self.members()? {
            let (inner, outer) = (self.buffers[member.index].lifetime(), &mut lifetimes[member.root]);
            *outer = outer.start.min(inner.start)..outer.end.max(inner.end);
        }
        Ok(lifetimes)
    }

    /// Sums up the demand for memory.
    ///
    /// # Errors
    /// If the problem contradicts itself.
    pub fn usage(&self) -> Result<Usage, Error> {
        self.check_sums()?;
        let lifetimes = self.held_lifetimes()?;
        let roots = || self.buffers.iter().enumerate().filter(|(_, buffer)| buffer.parent().is_none());
        let mut usage = Usage::default();
        let mut changes = Vec::with_capacity(2 * lifetimes.len());
        let mut change =
            |time: Range<i64>, bytes: i64| changes.extend([(time.start, bytes), (time.end, -bytes)]);
        for (index, buffer) in roots() {
            usage.total_bytes += buffer.size();
            change(lifetimes[index].clone(), buffer.size() as i64);
            for gap in buffer.gaps() {
                change(gap.time(), (gap.used().end - gap.used().start) as i64 - buffer.size() as i64);
            }
        }
        changes.sort_unstable_by_key(|&(time, _)| time);
        let mut live = 0;
        for moment in changes.chunk_by(|a, b| a.0 == b.0) {
            live += moment.iter().map(|&(_, bytes)| bytes).sum::<i64>();
            if live as u64 > usage.peak_bytes {
                (usage.peak_bytes, usage.peak_time) = (live as u64, moment[0].0);
            }
        }
        let time = usage.peak_time;
        usage.at_peak = roots()
            .filter(|(index, buffer)| buffer.size() > 0 && lifetimes[*index].contains(&time))
            .filter(|(_, buffer)| {
                !buffer.gaps().iter().any(|gap| gap.time().contains(&time) && gap.used().is_empty())
            })
            .map(|(index, _)| index)
            .collect();
        usage.at_peak.sort_by_key(|&index| Reverse(self.buffers[index].size()));
        Ok(usage)
    }
}
