//! The bytes in use at each step, as a tree that adds to a range and finds a range's highest.

use std::ops::Range;

use super::timeline::Timeline;
use crate::graph::Graph;

#[derive(Clone, Debug)]
pub struct Loads {
    leaves: usize,
    /// By node: what was added to all of its steps.
    added: Vec<i64>,
    /// By node: the highest load below it, counting `added` from this node down.
    highest: Vec<i64>,
}

impl Loads {
    /// With nothing shared, and each size rounded up to `alignment`.
    pub fn of(graph: &Graph, timeline: &Timeline, alignment: u64) -> Self {
        let leaves = timeline.steps.len().next_power_of_two();
        let mut loads = Self { leaves, added: vec![0; 2 * leaves], highest: vec![0; 2 * leaves] };
        let mut changes = vec![0; leaves + 1];
        for (tensor, lifetime) in timeline.tensors() {
            let bytes = graph.bytes(tensor).next_multiple_of(alignment) as i64;
            changes[lifetime.start] += bytes;
            changes[lifetime.end] -= bytes;
        }
        let mut load = 0;
        for (leaf, change) in (leaves..2 * leaves).zip(changes) {
            load += change;
            (loads.added[leaf], loads.highest[leaf]) = (load, load);
        }
        for node in (1..leaves).rev() {
            loads.highest[node] = loads.highest[2 * node].max(loads.highest[2 * node + 1]);
        }
        loads
    }

    pub fn add(&mut self, steps: &Range<usize>, bytes: i64) {
        self.add_below(1, 0..self.leaves, steps, bytes);
    }

    pub fn highest(&self, steps: &Range<usize>) -> u64 {
        self.highest_below(1, 0..self.leaves, steps).unwrap_or(0) as u64
    }

    pub fn at(&self, step: usize) -> u64 {
        self.highest(&(step..step + 1))
    }

    pub fn peak(&self) -> u64 {
        self.highest[1] as u64
    }

    fn add_below(&mut self, node: usize, span: Range<usize>, steps: &Range<usize>, bytes: i64) {
        if steps.start <= span.start && span.end <= steps.end {
            self.added[node] += bytes;
            self.highest[node] += bytes;
        } else if steps.start < span.end && span.start < steps.end {
            let middle = span.start.midpoint(span.end);
            self.add_below(2 * node, span.start..middle, steps, bytes);
            self.add_below(2 * node + 1, middle..span.end, steps, bytes);
            self.highest[node] = self.added[node] + self.highest[2 * node].max(self.highest[2 * node + 1]);
        }
    }

    fn highest_below(&self, node: usize, span: Range<usize>, steps: &Range<usize>) -> Option<i64> {
        if steps.start <= span.start && span.end <= steps.end {
            Some(self.highest[node])
        } else if steps.start < span.end && span.start < steps.end {
            let middle = span.start.midpoint(span.end);
            let left = self.highest_below(2 * node, span.start..middle, steps);
            let right = self.highest_below(2 * node + 1, middle..span.end, steps);
            Some(self.added[node] + left.max(right)?)
        } else {
            None
        }
    }
}
