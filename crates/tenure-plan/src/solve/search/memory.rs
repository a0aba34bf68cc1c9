//! Remembers refuted placements, so that no other route to the same skyline refutes them again.
//!
//! A block of tiles can often be stacked in many ways that leave the same outline. A refutation
//! depends only on the state of its conflict's sections, so a 64-bit digest of those stands for it.

use std::collections::{HashMap, HashSet};

use super::skyline::{Conflict, Skyline};
use crate::solve::item::Span;
use crate::solve::random::mix;

/// Past this many it forgets them all, which keeps it within about 20 MB.
const MOST_REFUTATIONS: usize = 400_000;
const SPANS_PER_PLACEMENT: usize = 32;

#[derive(Default)]
pub struct Memory {
    /// For each tile and offset, the spans of its latest conflicts.
    spans: HashMap<(usize, u64), Vec<Span>>,
    digests: HashSet<u64>,
    /// Working space: running sums of the sections' digests.
    sums: Vec<u64>,
}

impl Memory {
    /// Records that placing `tile` in this skyline led to `conflict`.
    pub fn learn(&mut self, skyline: &mut Skyline, tile: usize, conflict: Conflict) {
        if self.digests.len() >= MOST_REFUTATIONS {
            *self = Self::default();
        }
        let sum = conflict.range().fold(0u64, |sum, section| sum.wrapping_add(skyline.digest(section)));
        self.digests.insert(digest(tile, conflict, sum));
        let spans = self.spans.entry(placement(skyline, tile)).or_default();
        if !spans.contains(&conflict) {
            spans.truncate(SPANS_PER_PLACEMENT - 1);
            spans.insert(0, conflict);
        }
        skyline.steps += conflict.len() as usize + 32;
    }

    /// The conflict that placing `tile` is known to lead to, if any.
    pub fn recall(&mut self, skyline: &mut Skyline, tile: usize) -> Option<Conflict> {
        let spans = self.spans.get(&placement(skyline, tile))?;
        let hull = spans.iter().copied().reduce(Span::hull)?;
        self.sums.resize(skyline.floors.len() + 1, 0);
        for section in hull.range() {
            self.sums[section + 1] = self.sums[section].wrapping_add(skyline.digest(section));
        }
        skyline.steps += hull.len() as usize + 8 * spans.len();
        let sum = |span: Span| self.sums[span.end as usize].wrapping_sub(self.sums[span.start as usize]);
        let known =
            spans.iter().copied().filter(|&span| self.digests.contains(&digest(tile, span, sum(span))));
        known.min_by_key(|span| span.len())
    }
}

fn placement(skyline: &Skyline, tile: usize) -> (usize, u64) {
    (tile, skyline.floors[skyline.spans[tile].start as usize])
}

fn digest(tile: usize, span: Span, sum: u64) -> u64 {
    mix(sum ^ mix(mix(tile as u64) ^ u64::from(span.start) << 32 ^ u64::from(span.end)))
}
