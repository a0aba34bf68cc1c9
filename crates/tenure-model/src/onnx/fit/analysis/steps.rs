//! From the model to a network, with ONNX Runtime's memory and time for each step.
//!
//! A node is a step if it makes activations, and not givens.

use super::source::Source;
use crate::graph::{Dim, Storage, TensorId, product};
use crate::onnx::element::Element;
use crate::onnx::node::Node;
use crate::splitting::{Network, Prices, Rule, Step, Style};

/// Loop carries sequences.
pub const SEQUENCE_OPSET: i64 = 13;

/// The time to read or write a byte, in multiplications.
const BYTE_TIME: f64 = 2.5;
const PRICES: Prices = Prices {
    copy: 2.0 * BYTE_TIME,
    rejoin: 0.0,
    reread: BYTE_TIME,
    call: 60_000.0,
    loop_records: 0,
    slice_records: 0,
};

pub fn network(source: &Source, may_split: bool) -> Network {
    let mut network = Network {
        tensors: source.graph.tensors.clone(),
        steps: Vec::new(),
        outputs: source.graph.subgraphs[0].outputs.clone(),
        style: Style::DynamicLoop,
        prices: Prices { rejoin: if source.opset() < SEQUENCE_OPSET { PRICES.copy } else { 0.0 }, ..PRICES },
    };
    // The inputs are the caller's memory.
    network.tensors.iter_mut().for_each(|tensor| tensor.storage = Storage::Constant);
    let is_active: Vec<_> = source.facts.tensors.iter().map(|fact| fact.is_active).collect();
    let mut readers = vec![0; is_active.len()];
    let reads = source.operators().iter().flat_map(|it| &it.reads);
    reads.chain(&network.outputs).for_each(|&tensor| readers[tensor] += 1);
    for (index, operator) in source.operators().iter().enumerate() {
        let is_step = operator.stateful || operator.writes.iter().any(|&tensor| is_active[tensor]);
        if !is_step || source.quantised.absorbed.contains(&index) {
            continue;
        }
        let mut step = step(source, index, &is_active);
        step.fused =
            network.steps.last().is_some_and(|last| fuses(source, last, &step, &is_active, &readers));
        step.in_place |= step.fused;
        if !operator.stateful {
            join_group(source, &mut step);
        }
        step.outputs.iter().for_each(|&output| network.tensors[output].storage = Storage::Arena);
        if may_split && !step.stateful {
            step.rules = rules(source, &step).filter(|rule| network.admits(&step, rule)).collect();
        }
        network.steps.push(step);
    }
    network
}

/// Makes a step read and write the quantised tensors around it. The floats may exist while it runs.
fn join_group(source: &Source, step: &mut Step) {
    let inputs = step.inputs.iter_mut().flatten().map(|it| (source.quantised.input(source, *it), it));
    let outputs = step.outputs.iter_mut().map(|it| (source.quantised.output(source, *it), it));
    for (quantised, float) in inputs.chain(outputs).filter(|(quantised, float)| quantised != *float) {
        step.scratch +=
            if source.facts.tensors[quantised].is_active { source.graph.bytes(*float) } else { 0 };
        (*float, step.fused) = (quantised, false);
    }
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

fn step(source: &Source, index: usize, is_active: &[bool]) -> Step {
    let (operator, node) = (&source.operators()[index], source.node(index));
    let mut inputs = source.inputs(index);
    let captured: Vec<_> =
        operator.reads.iter().map(|&read| Some(read)).filter(|read| !inputs.contains(read)).collect();
    inputs.extend(captured);
    let bytes = |tensor: &TensorId| source.graph.bytes(*tensor);
    let (read, written) = (
        operator.reads.iter().filter(|&&it| is_active[it]).map(bytes).sum::<u64>(),
        operator.writes.iter().map(bytes).sum(),
    );
    let output = operator.writes.first().map_or(&[][..], |&output| source.shape(output));
    let is_view =
        matches!(node.kind(), "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Identity" | "Dropout");
    let multiplications = multiplications(&node, output).unwrap_or(0.0);
    Step {
        operator: index,
        packed: (multiplications > 0.0 && inputs.get(1).copied().flatten().is_some_and(|it| !is_active[it]))
            .then_some(1),
        inputs,
        outputs: operator.writes.clone(),
        time: multiplications + if is_view { 0.0 } else { (read + written) as f64 * BYTE_TIME },
        multiplications,
        scratch: scratch(&node, read, written).unwrap_or(0),
        in_place: is_view
            || matches!(
                node.kind(),
                "Relu" | "LeakyRelu" | "Sigmoid" | "Tanh" | "HardSigmoid" | "Elu" | "Clip" | "Softmax"
            ),
        // Elsewhere a crop would come between operators that are fused, or that share a blocked layout.
        croppable: matches!(node.kind(), "ConvTranspose" | "Resize" | "Concat" | "DepthToSpace"),
        stateful: operator.stateful,
        ..Step::default()
    }
}

fn multiplications(node: &Node, output: &[Dim]) -> Option<f64> {
    let filter = |position| Some(product(node.shape(position).ok()?.get(1..)?));
    let inner = |from_end: Dim| node.dim(0, -1 - from_end).ok();
    let (count, each) = match node.kind() {
        "Conv" | "FusedConv" | "ConvInteger" => (output, filter(1)?),
        "QLinearConv" => (output, filter(3)?),
        "ConvTranspose" => (node.shape(0).ok()?, filter(1)?),
        kind if kind.contains("MatMul") || kind.contains("Gemm") => (output, inner(node.int("transA", 0))?),
        kind if kind.ends_with("Attention") => {
            (output, 2 * key_count(node)? + if has_weights(node) { 3 * inner(0)? } else { 0 })
        }
        _ => return None,
    };
    Some(product(count) as f64 * each as f64)
}

fn has_weights(attention: &Node) -> bool {
    attention.shape(1).is_ok_and(|shape| shape.len() == 2)
}

fn key_count(attention: &Node) -> Option<Dim> {
    attention.dim(if has_weights(attention) { 0 } else { 1 }, -2).ok()
}

fn scratch(node: &Node, read: u64, written: u64) -> Option<u64> {
    let input = node.optional(0)?;
    let floats = |count: Dim| u64::try_from(count.checked_mul(4)?).ok().filter(|&bytes| bytes < 1 << 56);
    match node.kind() {
        // The larger of the two may be copied to or from the blocked layout.
        "Conv" if input.element == Element::FLOAT && input.shape.len() == 4 => Some(read.abs_diff(written)),
        // Fused with a bias, it has a buffer of its own.
        "Gelu" | "Erf" | "BiasGelu" => Some(written),
        // One sample's columns.
        "ConvTranspose" => floats(product(input.shape.get(2..)?) * product(node.shape(1).ok()?.get(1..)?)),
        kind if kind.ends_with("Attention") => {
            let heads = if input.shape.len() == 4 {
                1
            } else {
                node.maybe_int("num_heads").or(node.maybe_int("q_num_heads"))?
            };
            let scores = product(&[product(input.shape.split_last()?.1), heads, key_count(node)?]);
            Some(floats(scores)? + 4 * written)
        }
        _ => None,
    }
}

/// Whether the runtime makes one kernel of two steps that follow each other.
fn fuses(source: &Source, first: &Step, second: &Step, is_active: &[bool], readers: &[u32]) -> bool {
    let &[link] = &first.outputs[..] else { return false };
    let (maker, reader) = (source.proto(first.operator).kind, source.node(second.operator));
    let is_alone = second.inputs.iter().flatten().all(|&input| input == link || !is_active[input]);
    let follows = second.inputs.contains(&Some(link)) && readers[link] == 1;
    follows
        && match (maker, reader.kind()) {
            ("DequantizeLinear", _) | (_, "QuantizeLinear") | ("Conv", "Add") | ("Pad", "Conv") => true,
            (
                "Conv" | "Gemm" | "Add" | "BatchNormalization",
                "Relu" | "LeakyRelu" | "Clip" | "HardSigmoid" | "Sigmoid" | "Tanh",
            ) => true,
            ("Conv", "BatchNormalization") | ("Div", "Erf") | ("Erf", "Add") => true,
            ("MatMul", "Mul" | "Div") | ("Mul", "Mul") => is_alone,
            _ => false,
        }
}
