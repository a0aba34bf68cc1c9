//! A network's steps, divided into stages and whole steps.

use std::ops::Range;
use std::rc::Rc;

use super::cost::{Cost, Usage};
use super::cut::Cut;
use super::network::Network;
use super::reach;
use super::stage::Stage;
use crate::graph::{Graph, Storage};

/// One way to run a network.
#[derive(Clone, Debug, Default)]
pub struct Division {
    /// In order.
    pub(super) choices: Vec<Rc<Choice>>,
    pub cost: Cost,
}

/// A stage in few words. Its body is built again if it is chosen.
#[derive(Debug)]
pub(super) struct Choice {
    pub range: Range<usize>,
    pub axes: Vec<usize>,
    pub cuts: Vec<Cut>,
    pub inner: Option<Division>,
    pub cost: Cost,
}

/// A part of a divided network.
#[derive(Debug)]
pub enum Entry {
    Whole(usize),
    Split(Box<Split>),
}

#[derive(Debug)]
pub struct Split {
    pub stage: Stage,
    pub cuts: Vec<Cut>,
    pub peak: u64,
    /// If the body is itself divided: the network of one turn, and its parts.
    pub inner: Option<(Network, Vec<Entry>)>,
}

impl Entry {
    pub fn split(&self) -> Option<&Split> {
        if let Self::Split(split) = self { Some(split) } else { None }
    }
}

impl Division {
    /// The network as it is.
    pub fn whole(network: &Network) -> Self {
        let peak = Usage::of(network).loads.into_iter().max().unwrap_or(0);
        Self { cost: Cost { peak, ..Cost::default() }, choices: Vec::new() }
    }

    pub fn is_whole(&self) -> bool {
        self.choices.is_empty()
    }

    pub fn stage_count(&self) -> usize {
        self.choices.iter().map(|choice| 1 + choice.inner.as_ref().map_or(0, Self::stage_count)).sum()
    }

    /// Tensors, scratch and added records.
    pub fn bytes(&self) -> u64 {
        self.cost.peak + self.cost.records
    }

    /// The parts in the order in which they run.
    pub fn entries(&self, network: &Network) -> Vec<Entry> {
        let (usage, mut entries, mut next) = (Usage::of(network), Vec::new(), 0);
        for Choice { range, axes, cuts, inner, cost } in self.choices.iter().map(Rc::as_ref) {
            let roles = reach::roles(network, range.end, axes, range.len());
            let stage =
                Stage::new(network, &usage.last_reads, range.end, &roles).expect("it was built before");
            let inner = inner.as_ref().map(|division| {
                let turn = one_turn(network, &stage, cuts[0]);
                let entries = division.entries(&turn);
                (turn, entries)
            });
            entries.extend((next..range.start).chain(stage.before.clone()).map(Entry::Whole));
            let after = stage.after.clone();
            entries.push(Entry::Split(Split { stage, cuts: cuts.clone(), peak: cost.peak, inner }.into()));
            entries.extend(after.into_iter().map(Entry::Whole));
            next = range.end;
        }
        entries.extend((next..network.steps.len()).map(Entry::Whole));
        entries
    }

    /// By step: the bytes that are live while it, or its stage, runs.
    pub fn loads(&self, network: &Network) -> Vec<u64> {
        let mut loads = Usage::of(network).loads;
        self.choices.iter().for_each(|choice| loads[choice.range.clone()].fill(choice.cost.peak));
        loads
    }
}

/// One turn of a stage with no halo, as a network of its own.
pub(super) fn one_turn(network: &Network, stage: &Stage, cut: Cut) -> Network {
    let share = cut.units_per_turn as f64 / cut.units as f64;
    let (mut graph, mut steps) = (Graph::clone(network), Vec::new());
    // The whole tensors are charged to the outer stage.
    graph.tensors.iter_mut().for_each(|tensor| tensor.storage = Storage::Constant);
    for (piece, span) in stage.body.pieces.iter().filter_map(|piece| Some((piece, piece.spans[0]?))) {
        let tensor = &mut graph.tensors[piece.tensor];
        (tensor.storage, tensor.shape[span.axis]) = (Storage::Arena, span.rate * cut.units_per_turn);
    }
    for (index, outer) in stage.body.rules(network, 0) {
        let mut step = network.steps[index].clone();
        step.rules.retain(|rule| rule.axis != outer.axis && !rule.collides(outer));
        (step.time, step.multiplications) = (step.time * share, step.multiplications * share);
        step.scratch = (step.scratch as f64 * share) as u64;
        steps.push(step);
    }
    let outputs = stage.body.results().map(|piece| piece.tensor).collect();
    Network { graph: graph.into(), steps, outputs, ..*network }
}
