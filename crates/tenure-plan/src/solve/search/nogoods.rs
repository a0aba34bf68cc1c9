//! The nogood cache: placements that are known to fail, each with the state in which it does.
//!
//! A set of buffers can often be stacked in many ways that leave the same skyline, and each would
//! repeat the same failures. A failure depends only on the state of its conflict's sections, so a
//! nogood is stored as a 64-bit hash of those.

use std::collections::{HashMap, HashSet};

use super::skyline::{Conflict, Skyline};
use crate::solve::item::Span;
use crate::solve::random::mix;

/// The cache is cleared at this size, which keeps it within about 20 MB.
const MOST_NOGOODS: usize = 400_000;
const SPANS_PER_PLACEMENT: usize = 32;

#[derive(Default)]
pub struct NogoodCache {
    /// For each buffer and offset, the spans of its latest conflicts.
    spans: HashMap<(usize, u64), Vec<Span>>,
    hashes: HashSet<u64>,
    /// Working space: running sums of the sections' hashes.
    sums: Vec<u64>,
}

impl NogoodCache {
    /// Records that placing `buffer` in this skyline led to `conflict`.
    pub fn learn(&mut self, skyline: &mut Skyline, buffer: usize, conflict: Conflict) {
        if self.hashes.len() >= MOST_NOGOODS {
            *self = Self::default();
        }
        let sum = conflict.range().fold(0u64, |sum, section| sum.wrapping_add(skyline.hash(section)));
        self.hashes.insert(hash(buffer, conflict, sum));
        let spans = self.spans.entry(placement(skyline, buffer)).or_default();
        if !spans.contains(&conflict) {
            spans.truncate(SPANS_PER_PLACEMENT - 1);
            spans.insert(0, conflict);
        }
        skyline.steps += conflict.len() as usize + 32;
    }

    /// The conflict that placing `buffer` is known to lead to, if any.
    pub fn look_up(&mut self, skyline: &mut Skyline, buffer: usize) -> Option<Conflict> {
        let spans = self.spans.get(&placement(skyline, buffer))?;
        let hull = spans.iter().copied().reduce(Span::hull)?;
        self.sums.resize(skyline.floors.len() + 1, 0);
        for section in hull.range() {
            self.sums[section + 1] = self.sums[section].wrapping_add(skyline.hash(section));
        }
        skyline.steps += hull.len() as usize + 8 * spans.len();
        let sum = |span: Span| self.sums[span.end as usize].wrapping_sub(self.sums[span.start as usize]);
        let known =
            spans.iter().copied().filter(|&span| self.hashes.contains(&hash(buffer, span, sum(span))));
        known.min_by_key(|span| span.len())
    }
}

fn placement(skyline: &Skyline, buffer: usize) -> (usize, u64) {
    (buffer, skyline.floors[skyline.spans[buffer].start as usize])
}

fn hash(buffer: usize, span: Span, sum: u64) -> u64 {
    mix(sum ^ mix(mix(buffer as u64) ^ u64::from(span.start) << 32 ^ u64::from(span.end)))
}
