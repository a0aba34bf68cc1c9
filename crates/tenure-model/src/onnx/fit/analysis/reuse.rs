//! ONNX Runtime's reuse of buffers, which can undo what splitting saves.
//!
//! Within one graph, the runtime gives a tensor the buffer of a dead one of the same shape, and keeps
//! that buffer meanwhile. In a deep model, every shape's buffers are then held through every loop.
//! So a *run*, the whole steps between two stages, gets a graph of its own if it repeats a shape.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::source::Source;
use crate::graph::{Dim, TensorId};
use crate::splitting::{Entry, Network, Step, Usage};

/// Tensors smaller than this share of the peak are not worth a graph.
const LEAST_SHARE: u64 = 32;

/// A divided network, with each stage as one step.
pub struct Outline {
    pub network: Network,
    pub usage: Usage,
    /// The runs that get a graph of their own. Each follows a stage.
    pub isolated: Vec<Range<usize>>,
    /// By step: a stage's peak.
    peaks: Vec<Option<u64>>,
}

impl Outline {
    pub fn new(source: &Source, network: &Network, entries: &[Entry]) -> Self {
        let step = |entry: &Entry| match entry {
            Entry::Whole(step) => network.steps[*step].clone(),
            Entry::Split(split) => split.stage.as_step(),
        };
        let network = Network { steps: entries.iter().map(step).collect(), ..network.clone() };
        let peaks: Vec<_> = entries.iter().map(|entry| entry.split().map(|split| split.peak)).collect();
        let least = peaks.iter().flatten().max().unwrap_or(&0) / LEAST_SHARE;
        let is_plain =
            |step: &Step| !step.stateful && step.outputs.iter().all(|&output| source.is_plain(output));
        let (mut isolated, mut seen, mut start) = (Vec::new(), HashSet::new(), 0);
        for chunk in peaks.chunk_by(|a, b| a.is_none() && b.is_none()) {
            let run = start..start + chunk.len();
            start = run.end;
            let steps = &network.steps[run.clone()];
            let made = steps
                .iter()
                .flat_map(|step| &step.outputs)
                .filter(|&&it| chunk[0].is_none() && network.charge(it) > least);
            let kinds: Vec<_> = made.map(|&tensor| kind(&network, tensor)).collect();
            if kinds.iter().any(|kind| seen.contains(kind)) && steps.iter().all(is_plain) {
                isolated.push(run);
            } else {
                seen.extend(kinds);
            }
        }
        Self { usage: Usage::of(&network), network, isolated, peaks }
    }

    /// The tensors that a run makes for later steps.
    pub fn results(&self, run: &Range<usize>) -> Vec<TensorId> {
        let made = self.network.steps[run.clone()].iter().flat_map(|step| &step.outputs);
        made.copied().filter(|&tensor| self.usage.last_reads[tensor] >= run.end).collect()
    }

    /// The most that the runtime holds at once: what is live, and the dead buffers that it keeps.
    pub fn peak(&self) -> u64 {
        let Self { network, usage: Usage { last_reads, loads, .. }, .. } = self;
        let graph_at = |step: usize| self.isolated.iter().find(|run| run.contains(&step));
        let mut changes = vec![0i64; loads.len() + 1];
        let mut keep = |tensor: TensorId, steps: Range<usize>| {
            changes[steps.start] += network.charge(tensor) as i64;
            changes[steps.end] -= network.charge(tensor) as i64;
        };
        // By graph and shape, the steps at which buffers became free. By tensor, the pool of its buffer.
        let (mut free, mut pools) = (HashMap::<_, Vec<usize>>::new(), HashMap::new());
        for (at, step) in network.steps.iter().enumerate() {
            let graph = graph_at(at);
            let ended = || step.operands().filter(|&tensor| last_reads[tensor] == at);
            for &output in step.outputs.iter().filter(|_| self.peaks[at].is_none()) {
                let has_size =
                    |input: &TensorId| *input != output && network.charge(*input) == network.charge(output);
                if let Some(input) = ended().filter(|_| step.in_place).find(has_size) {
                    let pool = pools.remove(&input);
                    pools.extend(pool.map(|pool| (output, pool)));
                } else if last_reads[output] < graph.map_or(loads.len(), |run| run.end) {
                    let pool = (graph, kind(network, output));
                    if let Some(since) = free.get_mut(&pool).and_then(Vec::pop) {
                        keep(output, since..at);
                    }
                    pools.insert(output, pool);
                }
            }
            for tensor in ended().collect::<HashSet<_>>() {
                if let Some(pool) = pools.remove(&tensor) {
                    free.entry(pool).or_default().push(at + 1);
                }
                // What a graph takes from outside lives until it ends.
                if let Some(run) = graph.filter(|run| {
                    !network.steps[run.start..=at].iter().any(|it| it.outputs.contains(&tensor))
                }) {
                    keep(tensor, at + 1..run.end);
                }
            }
        }
        let kept = changes.iter().scan(0, |kept, change| {
            *kept += change;
            Some(*kept as u64)
        });
        loads
            .iter()
            .zip(&self.peaks)
            .zip(kept)
            .map(|((&load, peak), kept)| peak.unwrap_or(load) + kept)
            .max()
            .unwrap_or(0)
    }
}

fn kind(network: &Network, tensor: TensorId) -> (Vec<Dim>, u64) {
    (network.tensors[tensor].shape.clone(), network.tensors[tensor].bits)
}
