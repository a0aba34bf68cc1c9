//! From the model to a network, with ONNX Runtime's memory and time for each step.
//!
//! A node is a step if it works on activations. The others compute *givens*: constants, and small
//! values that follow from the inputs' shapes. A given can be computed wherever it is needed.

use super::rules;
use super::source::Source;
use crate::graph::{Dim, Storage, TensorId, product};
use crate::onnx::element::Element;
use crate::onnx::node::Node;
use crate::splitting::{Network, Prices, Rule, Step, Style};

/// Slice takes its bounds as inputs, and Pad and Resize have their present form.
pub const LEAST_OPSET: i64 = 11;
/// Loop carries sequences.
pub const SEQUENCE_OPSET: i64 = 13;

/// A tensor of changing shape with more elements than this is an activation, whatever it is made from.
const LARGEST_GIVEN: Dim = 1 << 12;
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

pub fn network(source: &Source) -> Network {
    let (graph, samples) = (&source.graph, &source.samples);
    let axes =
        |tensor: TensorId| (0..source.shape(tensor).len()).map(move |axis| samples.symbols(tensor, axis));
    let is_main = |tensor: TensorId| graph.tensors[tensor].subgraph == 0;
    let mut network = Network {
        tensors: graph.tensors.clone(),
        symbols: (0..graph.tensors.len())
            .map(|it| if is_main(it) { axes(it).collect() } else { Vec::new() })
            .collect(),
        steps: Vec::new(),
        outputs: graph.subgraphs[0].outputs.clone(),
        style: Style::DynamicLoop,
        prices: Prices { rejoin: if source.opset() < SEQUENCE_OPSET { PRICES.copy } else { 0.0 }, ..PRICES },
    };
    // The inputs are the caller's memory.
    network.tensors.iter_mut().for_each(|tensor| tensor.storage = Storage::Constant);
    let is_sure = &source.is_sure;
    let mut is_active: Vec<_> =
        graph.tensors.iter().map(|tensor| tensor.storage != Storage::Constant).collect();
    let mut readers = vec![0; graph.tensors.len()];
    source
        .operators()
        .iter()
        .flat_map(|it| &it.reads)
        .chain(&network.outputs)
        .for_each(|&tensor| readers[tensor] += 1);
    for (index, operator) in source.operators().iter().enumerate() {
        let is_known = |&tensor: &TensorId| is_sure[tensor] && samples.extents(tensor).is_some();
        let is_large = |&tensor: &TensorId| {
            product(source.shape(tensor)) > LARGEST_GIVEN && axes(tensor).any(|bits| bits != 0)
        };
        let is_step = operator.stateful
            || operator.reads.iter().chain(&operator.writes).any(|&tensor| is_active[tensor])
            || !operator.measures.iter().all(is_known)
            || operator.writes.iter().any(is_large);
        if is_step {
            for &output in &operator.writes {
                (is_active[output], network.tensors[output].storage) = (true, Storage::Arena);
            }
            let mut step = step(source, index, &is_active);
            step.fused =
                network.steps.last().is_some_and(|last| fuses(source, last, &step, &is_active, &readers));
            step.in_place |= step.fused;
            if source.opset() >= LEAST_OPSET && step.operands().all(|tensor| is_sure[tensor]) {
                step.rules = rules_at_every_size(source, &network, &step);
            }
            network.steps.push(step);
        }
    }
    network
}

fn step(source: &Source, index: usize, is_active: &[bool]) -> Step {
    let (operator, node) = (&source.operators()[index], source.node(index, 0));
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
    let (maker, reader) = (source.proto(first.operator).kind, source.node(second.operator, 0));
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

/// The rules that hold in every sample.
fn rules_at_every_size(source: &Source, network: &Network, step: &Step) -> Vec<Rule> {
    let of = |sample: usize| {
        let outputs: Vec<_> =
            step.outputs.iter().map(|&it| &source.samples.values[sample][it].shape[..]).collect();
        rules::of(&source.node(step.operator, sample), &outputs).unwrap_or_default()
    };
    let (all, others): (_, Vec<_>) = (of(0), (1..source.samples.values.len()).map(of).collect());
    let is_steady = |rule: &Rule| others.iter().all(|rules| rules.contains(rule));
    let node = source.node(step.operator, 0);
    if node.kind() == "Resize" && node.optional(3).is_some() && !has_steady_factors(source, step) {
        return Vec::new();
    }
    // A reshape may merge an axis with a dynamic one. Its ratio then changes with that one.
    let is_elastic = |rule: &Rule| {
        let axes = step.inputs[0].zip(rule.input(0)).filter(|_| matches!(node.kind(), "Reshape" | "Flatten"));
        axes.is_some_and(|(input, axis)| {
            network.symbols(input, axis) != network.symbols(step.outputs[0], rule.axis)
        }) && others
            .iter()
            .all(|rules| rules.iter().any(|other| (other.axis, &other.inputs) == (rule.axis, &rule.inputs)))
    };
    let rules: Vec<_> = all
        .into_iter()
        .filter(|rule| network.admits(step, rule) && (is_steady(rule) || is_elastic(rule)))
        .collect();
    // A piece's shape is stated anew, and only one axis can be left for the runtime to work out.
    let is_told = |axis| rules.iter().any(|rule| rule.axis == axis && is_steady(rule));
    let is_open = |&axis: &usize| {
        !is_told(axis)
            && (rules.iter().any(|rule| rule.axis == axis)
                || source.samples.extent(step.outputs[0], axis).is_none())
    };
    let is_stated = |output: TensorId| {
        !states_shape(&node) || (0..source.shape(output).len()).filter(is_open).count() <= 1
    };
    if step.outputs.first().is_some_and(|&output| is_stated(output)) { rules } else { Vec::new() }
}

fn has_steady_factors(source: &Source, step: &Step) -> bool {
    let (input, output) = (step.inputs[0].unwrap_or_default(), step.outputs[0]);
    source.samples.values.iter().all(|values| {
        let sizes = values[input].shape.iter().zip(&values[output].shape);
        sizes.zip(source.shape(input).iter().zip(source.shape(output))).all(|((a, b), (c, d))| a * d == b * c)
    })
}

/// Whether a piece goes through a new Reshape. A Squeeze with no axes would drop a piece's single row.
pub fn states_shape(node: &Node) -> bool {
    node.kind() == "Reshape"
        || (node.kind() == "Squeeze" && node.list("axes", 1).is_ok_and(|axes| axes.is_none()))
}
