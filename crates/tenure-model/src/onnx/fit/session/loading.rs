//! The memory that ONNX Runtime takes to load a model, and keeps.
//!
//! It copies weights into the forms of its kernels, and frees the stored ones. But `malloc` can seldom use
//! those pages again, nor give them back. The numbers below are fitted to measurements.

use std::collections::{HashMap, HashSet};

use crate::graph::{Storage, TensorId};
use crate::onnx::element::Element;
use crate::onnx::fit::analysis::{Copies, Kernels, Outline, Source, absorbs_its_reader};
use crate::splitting::{Action, Entry, Network, Split, Step};

/// The pages of the runtime's code and tables that a session touches.
const RUNTIME_BYTES: f64 = 10.5 * (1 << 20) as f64;
/// Loops and slices touch more of them.
const REWRITING_BYTES: f64 = 1.5 * (1 << 20) as f64;
const NODE_BYTES: f64 = 9_000.0;
/// The file is read through a buffer of up to this size.
const BUFFER_BYTES: f64 = (4 << 20) as f64;
/// Copies beyond the first: of blocked weights, and of those that the file has in a subgraph.
const BLOCKED_COPIES: f64 = 1.65;
const NESTED_COPIES: f64 = 2.0;
/// The share of packed weights whose stored form stays resident too. It differs from one load to the next. In a
/// fitted model it is all of them, since the stored ones are freed only at the end.
const UNPACKED_SHARE: f64 = 0.55;
/// About how many nodes a loop adds, and how many more each slice along its cut.
const LOOP_NODES: usize = 50;
const SLICE_NODES: usize = 3;

struct Placing {
    /// `None` for the model as it is.
    copies: Option<Copies>,
    /// The operators that are at most one graph from the weights.
    near: HashSet<usize>,
}

pub struct Loading {
    pub held_bytes: f64,
    /// What loading needs for a moment, beyond that.
    pub passing_bytes: f64,
}

/// `copies` is `None` for the model as it is.
pub fn loading(
    source: &Source,
    network: &Network,
    kernels: &Kernels,
    (entries, outline): (&[Entry], &Outline),
    copies: Option<Copies>,
) -> Loading {
    let is_near = |(at, entry): (usize, &Entry)| match *entry {
        Entry::Whole(step) if outline.isolated_run(at).is_none() => Some(network.steps[step].operator),
        _ => None,
    };
    let near = match source.can_be_wrapped() {
        true => entries.iter().enumerate().filter_map(is_near).collect(),
        false => kernels.keys().copied().collect(),
    };
    let (placing, own) =
        (&Placing { copies, near }, source.graph.operators().filter(|it| it.kind != "Constant"));
    let nodes = own.count() + added_nodes(entries);
    let bytes = |tensor: TensorId| source.graph.bytes(tensor) as f64;
    let initializers = source.model.graph.initializers.iter();
    let mut is_external: HashMap<_, _> =
        initializers.filter_map(|it| Some((*source.ids.get(it.name)?, it.is_external))).collect();
    let constants = source.operators().iter().filter(|it| it.kind == "Constant").flat_map(|it| &it.writes);
    is_external.extend(constants.clone().map(|&tensor| (tensor, false)));
    let inside = || is_external.iter().filter(|it| !it.1).map(|it| bytes(*it.0));
    let nested = source.graph.tensors.iter().filter(|it| it.subgraph != 0 && it.storage == Storage::Constant);
    let parsed = RUNTIME_BYTES
        + copies.map_or(0.0, |_| REWRITING_BYTES)
        + NODE_BYTES * nodes as f64
        + BUFFER_BYTES.min(inside().sum())
        + inside().sum::<f64>()
        // A Constant node is copied into an initializer.
        + constants.map(|&it| bytes(it)).sum::<f64>()
        + nested.map(|it| it.bytes() as f64).sum::<f64>() * (1.0 + NESTED_COPIES);

    let (mut held, mut mapped, mut seen) = (parsed, 0.0, HashSet::new());
    for step in &network.steps {
        let inputs = step.inputs.iter().enumerate().filter_map(|(at, &input)| Some((at, input?)));
        for (at, tensor) in inputs.filter(|it| !source.facts.tensors[it.1].is_active && seen.insert(it.1)) {
            let is_table = at == 0 && source.proto(step.operator).kind == "Gather";
            // The CPU's kernels compute in single precision.
            let widens = source.element(tensor) == Element::FLOAT16 && !is_table;
            let size = bytes(tensor) * if widens { 2.0 } else { 1.0 };
            let form =
                if step.packed == Some(at) { form(source, step, kernels, placing) } else { Form::Stored };
            held += match is_external.get(&tensor) {
                // Of a mapped table, only the rows that are looked up become resident.
                Some(true) if is_table => size.min(step.outputs.iter().map(|&it| bytes(it)).sum()),
                Some(false) if !widens => 0.0,
                _ => size,
            };
            match (form, is_external.get(&tensor)) {
                (Form::Stored, _) => {}
                (Form::Blocked, _) => {
                    held += size * (BLOCKED_COPIES + f64::from(absorbs_its_reader(source, step)))
                }
                (Form::Packed, Some(true)) => mapped += if placing.copies.is_some() { size } else { 0.0 },
                (Form::Packed, _) => {
                    held += size * if placing.copies.is_some() { 1.0 } else { UNPACKED_SHARE }
                }
            }
        }
    }
    // Each tensor is copied once as it is parsed.
    Loading { held_bytes: held, passing_bytes: (parsed + inside().fold(0.0, f64::max) - held).max(mapped) }
}

fn added_nodes(entries: &[Entry]) -> usize {
    let count = |Split { stage, cuts, inner, .. }: &Split| {
        let slices = stage.body.actions.iter().filter(|action| !matches!(action, Action::Run { .. })).count();
        cuts.len() * (LOOP_NODES + SLICE_NODES * slices) + inner.as_ref().map_or(0, |it| added_nodes(&it.1))
    };
    entries.iter().filter_map(Entry::split).map(count).sum()
}

enum Form {
    Stored,
    Blocked,
    Packed,
}

fn form(source: &Source, step: &Step, kernels: &Kernels, placing: &Placing) -> Form {
    let (kernel, copies) = (&kernels[&step.operator], placing.copies.unwrap_or(Copies::All));
    match (kernel.packed, copies.are_local(source, step, kernel)) {
        (None, true) => Form::Blocked,
        (Some(_), true) => Form::Packed,
        (Some(_), false) if copies == Copies::All && placing.near.contains(&step.operator) => Form::Packed,
        _ => Form::Stored,
    }
}
