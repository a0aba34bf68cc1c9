//! From the model to a network, with ONNX Runtime's memory and time for each step.
//!
//! A node is a step if it makes activations, and not givens.

use std::collections::{HashMap, HashSet};

use super::fusion;
use super::source::Source;
use crate::graph::{Graph, Operator, Storage, TensorId};
use crate::onnx::element::Element;
use crate::onnx::operators::{self, Kernel, Reuse};
use crate::splitting::{Network, Prices, Rule, Step, Style};

/// The time to read or write a byte, in multiplications.
const BYTE_TIME: f64 = 2.5;
const PRICES: Prices =
    Prices { copy: 2.0 * BYTE_TIME, reread: BYTE_TIME, call: 60_000.0, loop_records: 0, slice_records: 0 };

/// A damaged model's figures must not overflow.
const MAX_SCRATCH: f64 = (1u64 << 44) as f64;

/// By operator.
pub type Kernels = HashMap<usize, Kernel>;

pub fn network(source: &Source, may_split: bool) -> (Network, Kernels) {
    let is_step = |&(index, operator): &(usize, &Operator)| {
        let is_active = operator.writes.iter().any(|&it| source.facts.tensors[it].is_active);
        (operator.stateful || is_active) && !source.quantised.absorbed.contains(&index)
    };
    let (mut graph, mut steps, mut kernels) = (source.graph.clone(), Vec::new(), Kernels::new());
    // The inputs are the caller's memory.
    graph.tensors.iter_mut().for_each(|tensor| tensor.storage = Storage::Constant);
    for (index, _) in source.operators().iter().enumerate().filter(is_step) {
        let (mut step, kernel) = step(source, index);
        step.outputs.iter().for_each(|&output| graph.tensors[output].storage = Storage::Arena);
        if may_split && !step.stateful {
            step.rules = rules(source, &step).filter(|rule| rule.suits(&graph, &step)).collect();
        }
        steps.push(step);
        kernels.insert(index, kernel);
    }
    let outputs = graph.subgraphs[0].outputs.clone();
    let mut network =
        Network { graph: graph.into(), steps, outputs, style: Style::DynamicLoop, prices: PRICES };
    for first in fusion::mark(source, &mut network.steps) {
        kernels.entry(network.steps[first].operator).or_default().scratch.push(1.0);
    }
    for step in &mut network.steps {
        let written = step.outputs.first().map_or(0, |&output| source.graph.bytes(output));
        step.scratch =
            (kernels[&step.operator].scratch.iter().sum::<f64>() * written as f64).min(MAX_SCRATCH) as u64;
        if step.fused {
            (step.in_place, step.time) = (true, step.multiplications);
        }
    }
    (network, kernels)
}

fn rules(source: &Source, step: &Step) -> impl Iterator<Item = Rule> {
    let (own_inputs, is_cuttable) = (source.inputs(step.operator), |operator, axis| {
        source.facts.cuttable.contains_key(&(operator, axis))
    });
    let axes = 0..step.outputs.first().map_or(0, |&output| source.sizes(output).len());
    axes.filter_map(move |axis| {
        let cuttable = source.facts.cuttable.get(&(step.operator, axis))?;
        let mut inputs = vec![None; step.inputs.len()];
        for &(position, own) in &cuttable.places {
            // The runtime chooses a group's kernel by whether its weights are constant.
            let head = source.quantised.heads.get(&own_inputs[position]?);
            let head_allows =
                head.is_none_or(|&head| is_cuttable(head, own) && step.packed != Some(position));
            inputs[position] = Some((head_allows && source.is_plain(step.inputs[position]?)).then_some(own)?);
        }
        let writes = source.operators()[step.operator].writes.iter();
        let mut tails = writes.filter_map(|output| source.quantised.tails.get(output)).flatten();
        let holds =
            tails.all(|&tail| is_cuttable(tail, axis)) && step.outputs.iter().all(|&it| source.is_plain(it));
        holds.then_some(Rule { axis, inputs, window: cuttable.window })
    })
}

fn step(source: &Source, index: usize) -> (Step, Kernel) {
    let (operator, mut inputs) = (&source.operators()[index], source.inputs(index));
    let captured: Vec<_> =
        operator.reads.iter().map(|&read| Some(read)).filter(|read| !inputs.contains(read)).collect();
    inputs.extend(captured);
    let mut step = Step {
        operator: index,
        inputs,
        outputs: operator.writes.clone(),
        // Elsewhere a crop would come between operators that are fused, or that share a blocked layout.
        croppable: matches!(&*operator.kind, "ConvTranspose" | "Resize" | "Concat" | "DepthToSpace"),
        // Givens may follow from a root, and so may the steps that read those.
        stateful: operator.stateful || operator.writes.iter().any(|&it| source.facts.tensors[it].is_root),
        fixed_scratch: called_bytes(&source.graph, operator),
        ..Step::default()
    };
    let floats = if operator.stateful { Vec::new() } else { join_group(source, &mut step) };
    let kernel = kernel(source, &step, &floats);
    let is_active = |tensor: &TensorId| source.facts.tensors[*tensor].is_active;
    let moved: u64 = step.operands().filter(is_active).map(|it| source.graph.bytes(it)).sum();
    let is_constant = |&at: &usize| step.inputs.get(at).copied().flatten().is_some_and(|it| !is_active(&it));
    step.packed = kernel.packed.or((kernel.multiplications > 0.0).then_some(1)).filter(is_constant);
    step.multiplications = kernel.multiplications;
    step.time =
        kernel.multiplications + if kernel.reuse == Reuse::View { 0.0 } else { moved as f64 * BYTE_TIME };
    step.in_place = kernel.reuse != Reuse::Never;
    (step, kernel)
}

/// Makes a step read and write the quantised tensors around it. Returns the floats that those replace.
fn join_group(source: &Source, step: &mut Step) -> Vec<TensorId> {
    let inputs = step.inputs.iter_mut().flatten().map(|it| (source.quantised.input(source, *it), it));
    let outputs = step.outputs.iter_mut().map(|it| (source.quantised.output(source, *it), it));
    let replaced = inputs.chain(outputs).filter(|(quantised, float)| quantised != *float);
    replaced.map(|(quantised, float)| std::mem::replace(float, quantised)).collect()
}

/// A group has an integer kernel only if all of its activations are unsigned bytes. Otherwise its floats exist.
fn kernel(source: &Source, step: &Step, floats: &[TensorId]) -> Kernel {
    let (node, Some(&output)) = (source.node(step.operator), step.outputs.first()) else {
        return Kernel::default();
    };
    let mut activations = step.operands().filter(|&it| source.facts.tensors[it].is_active);
    if !floats.is_empty() && activations.all(|it| source.carried_element(it) == Element::UINT8) {
        let inputs = step.inputs.iter().map(|&input| Some(source.values[input?].clone()));
        return operators::kernel(&node.with_inputs(inputs.collect()), source.shape(output));
    }
    let mut kernel = operators::kernel(&node, source.shape(output));
    if !floats.is_empty() {
        let share =
            |&float: &TensorId| source.graph.bytes(float) as f64 / source.graph.bytes(output).max(1) as f64;
        kernel = Kernel { multiplications: kernel.multiplications, ..Kernel::default() };
        kernel.scratch = floats.iter().map(share).collect();
    }
    kernel
}

/// The most bytes that are live at once in the graphs that an operator runs.
fn called_bytes(graph: &Graph, caller: &Operator) -> u64 {
    let peak = |&subgraph: &usize| {
        let called = &graph.subgraphs[subgraph];
        let (mut needed, mut live, mut peak) = (HashSet::new(), 0, 0);
        let is_own = |&&tensor: &&TensorId| {
            (graph.tensors[tensor].subgraph, graph.tensors[tensor].storage) == (subgraph, Storage::Arena)
        };
        // Backward, a tensor lives from its last reader to its maker.
        for operator in called.operators.iter().rev() {
            let operands = operator.reads.iter().chain(&operator.writes).filter(is_own);
            live += operands.filter(|&&it| needed.insert(it)).map(|&it| graph.bytes(it)).sum::<u64>();
            peak = peak.max(live + called_bytes(graph, operator));
            live -= operator.writes.iter().filter(is_own).map(|&it| graph.bytes(it)).sum::<u64>();
        }
        peak
    };
    caller.calls.iter().map(peak).max().unwrap_or(0)
}
