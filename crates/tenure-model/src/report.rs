//! What a plan says, as plain data.

use std::cmp::Reverse;

use serde::Serialize;

use crate::graph::{Storage, TensorId};
use crate::planning::{Layout, Schedule};
use crate::{Format, Ram, Stage};

/// A plan's figures and offsets. Serialised, it is the output of `tenure plan --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The model's format.
    pub format: Format,
    /// The size of the arena that the plan fills.
    pub arena_bytes: u64,
    /// With a target: the interpreter's whole arena, for the model as it was given.
    #[serde(flatten)]
    pub ram: Option<Ram>,
    /// No plan is smaller, given this order and these shared tensors.
    pub lower_bound: u64,
    /// Whether the arena is as small as the lower bound.
    pub optimal: bool,
    /// Divides every offset. The arena must start at a multiple of it.
    pub alignment: u64,
    /// The sum of the tensors' sizes: the arena with no reuse.
    pub total_bytes: u64,
    /// The arena after packing, and after each rule that was on.
    pub stages: Vec<Stage>,
    /// Where the most bytes are in use.
    pub peak: Peak,
    /// Outside the arena: weights, and values computed from constants alone.
    pub constant_bytes: u64,
    /// Outside the arena: tensors that keep their value between runs.
    pub variable_bytes: u64,
    /// If the main graph's operators must run in another order than the stored one: their positions
    /// in the file, first to run first.
    pub order: Option<Vec<usize>>,
    /// What the user should know before relying on the plan.
    pub warnings: Vec<String>,
    /// The main graph's tensors, those that share bytes included.
    pub tensors: Vec<PlacedTensor>,
    /// The other graphs, whose tensors lie in the same arena.
    pub subgraphs: Vec<SubgraphReport>,
}

/// The step at which the most bytes are in use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Peak {
    /// Its operator's kind, and its name or position. `None` if no operator runs then.
    pub operator: Option<String>,
    /// On the scale of [`PlacedTensor::first_step`].
    pub step: usize,
    /// The bytes in use, padding included.
    pub bytes: u64,
    /// The tensors alive then, largest first, without those that lie within another of them.
    pub tensors: Vec<PlacedTensor>,
}

/// A tensor's place in the arena.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PlacedTensor {
    /// The model's own name, which in TFLite may be empty or repeated.
    pub name: String,
    /// In TFLite, its position in its subgraph's list of tensors.
    pub index: Option<usize>,
    /// Its shape.
    pub shape: Vec<u64>,
    /// Its size, not rounded.
    pub bytes: u64,
    /// From the start of the arena.
    pub offset: u64,
    /// When it is written. The inputs arrive at step 0, and each operator takes one step.
    pub first_step: usize,
    /// When it is last read.
    pub last_step: usize,
}

/// A branch, a loop's body or a function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SubgraphReport {
    /// In TFLite the stored name; in ONNX the calling operator and its attribute.
    pub name: String,
    /// Its tensors.
    pub tensors: Vec<PlacedTensor>,
}

impl Report {
    pub(crate) fn new(format: Format, layout: &Layout, lower_bound: u64, stages: Vec<Stage>) -> Self {
        let Schedule { graph, timeline } = &*layout.schedule;
        let offsets = layout.offsets();
        let placed = |id: TensorId| PlacedTensor {
            name: graph.tensors[id].name.clone(),
            index: graph.tensors[id].index,
            shape: graph.tensors[id].shape.iter().map(|&size| size as u64).collect(),
            bytes: graph.bytes(id),
            offset: offsets[id].unwrap_or(0),
            first_step: timeline.lifetimes[id].start,
            last_step: timeline.lifetimes[id].end - 1,
        };
        let mut subgraphs: Vec<_> = (graph.subgraphs.iter())
            .map(|subgraph| SubgraphReport { name: subgraph.name.clone(), tensors: Vec::new() })
            .collect();
        timeline.tensors().for_each(|(id, _)| subgraphs[graph.tensors[id].subgraph].tensors.push(placed(id)));
        let stored_as = |storage| {
            graph.tensors.iter().filter(|tensor| tensor.storage == storage).map(|tensor| tensor.bytes()).sum()
        };
        let order: Vec<_> = graph.subgraphs[0].operators.iter().map(|operator| operator.position).collect();
        Self {
            format,
            arena_bytes: layout.plan.arena_bytes(),
            ram: None,
            lower_bound,
            optimal: layout.plan.arena_bytes() == lower_bound,
            alignment: layout.alignment,
            total_bytes: timeline.tensors().map(|(id, _)| graph.bytes(id)).sum(),
            stages,
            peak: peak(layout, placed),
            constant_bytes: stored_as(Storage::Constant),
            variable_bytes: stored_as(Storage::Variable),
            order: (!order.is_sorted()).then_some(order),
            warnings: graph.warnings.clone(),
            tensors: subgraphs.remove(0).tensors,
            subgraphs,
        }
    }
}

fn peak(layout: &Layout, placed: impl Fn(TensorId) -> PlacedTensor) -> Peak {
    let (Schedule { graph, timeline }, families) = (&*layout.schedule, &layout.families);
    let bytes = families.loads.peak();
    let at_peak = (0..timeline.steps.len()).filter(|&step| families.loads.at(step) == bytes);
    let step = at_peak.min_by_key(|&step| timeline.steps[step].operator.is_none()).unwrap_or(0);
    let mut alive: Vec<_> = (timeline.tensors())
        .filter(|(id, lifetime)| lifetime.contains(&step) && graph.bytes(*id) > 0)
        .map(|(id, _)| id)
        .collect();
    alive.sort_by_key(|&id| (families.places[id], Reverse(graph.bytes(id))));
    let end = |id: TensorId| (families.places[id].0, families.places[id].1 + graph.bytes(id));
    alive.dedup_by(|&mut inner, &mut outer| end(inner) <= end(outer));
    alive.sort_by_key(|&id| (Reverse(graph.bytes(id)), id));
    let operator = timeline.operator(graph, step).map(|operator| operator.label());
    Peak { operator, step, bytes, tensors: alive.into_iter().map(placed).collect() }
}
