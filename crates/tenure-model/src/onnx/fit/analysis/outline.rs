//! Finds the *runs*: the whole steps between two stages, which may get a graph of their own.
//!
//! ONNX Runtime sets aside the room for all of a graph's tensors at once, and keeps a dead buffer for the next
//! tensor of its shape. In one graph, every run's memory would be held through every loop.

use std::ops::Range;

use super::design::Design;
use super::source::Source;
use crate::graph::TensorId;
use crate::splitting::{Entry, Network, Step, Usage};

/// Tensors smaller than this share of the peak are not worth a graph.
const LEAST_SHARE: u64 = 32;

/// A divided network, with each stage as one step.
pub struct Outline {
    pub network: Network,
    last_reads: Vec<usize>,
    isolated: Vec<Range<usize>>,
}

impl Outline {
    pub fn new(source: &Source, network: &Network, entries: &[Entry], design: Design) -> Self {
        let step = |entry: &Entry| match entry {
            Entry::Whole(step) => network.steps[*step].clone(),
            Entry::Split(split) => split.stage.as_step(),
        };
        let (graph, outputs) = (network.graph.clone(), network.outputs.clone());
        let network = Network { graph, steps: entries.iter().map(step).collect(), outputs, ..*network };
        let (last_reads, steps) = (Usage::of(&network).last_reads, &network.steps);
        let least = entries.iter().filter_map(Entry::split).map(|split| split.peak / LEAST_SHARE).max();
        let may_move = |at: usize| {
            let Step { stateful, outputs, .. } = &steps[at];
            entries[at].split().is_none()
                && !stateful
                && outputs.iter().all(|&output| source.is_plain(output))
        };
        let is_large = |tensor: TensorId| least.is_some_and(|least| network.charge(tensor) > least);
        let is_worth = |run: &Range<usize>| {
            let made = || steps[run.clone()].iter().flat_map(|step| &step.outputs);
            made().any(|&it| last_reads[it] >= run.end)
                && made().any(|&it| last_reads[it] < run.end && is_large(it))
        };
        // A graph keeps what it reads from outside until it ends, so a run is cut where the last such tensor dies.
        let cut = |run: &[usize]| {
            let (start, end) = (run[0], run[0] + run.len());
            let given = steps[..start].iter().flat_map(|step| &step.outputs).filter(|&&it| is_large(it));
            let last = given.map(|&it| last_reads[it]).filter(|at| (start..end).contains(at)).max();
            let middle = last.and_then(|last| (last + 1..end).find(|&at| !steps[at].fused)).unwrap_or(start);
            [start..middle, middle..end]
        };
        let all: Vec<_> = (0..entries.len()).filter(|_| design.isolates && source.may_branch).collect();
        let runs = all.chunk_by(|&a, &b| may_move(a) && may_move(b)).filter(|run| may_move(run[0]));
        let isolated = runs.flat_map(cut).filter(is_worth).collect();
        Self { network, last_reads, isolated }
    }

    /// The run with a graph of its own in which a step lies.
    pub fn isolated_run(&self, step: usize) -> Option<&Range<usize>> {
        self.isolated.iter().find(|run| run.contains(&step))
    }

    /// The tensors that a run makes for later steps.
    pub fn results(&self, run: &Range<usize>) -> Vec<TensorId> {
        let made = self.network.steps[run.clone()].iter().flat_map(|step| &step.outputs);
        made.copied().filter(|&tensor| self.last_reads[tensor] >= run.end).collect()
    }
}
