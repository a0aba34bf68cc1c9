//! Gives steps a graph of their own: the branch of an If whose condition always holds.
//!
//! ONNX Runtime reuses no buffer across such a branch, and plans the memory of its tensors only as it enters it.

use super::nodes::Nodes;
use crate::graph::{Dim, TensorId, product};
use crate::onnx::element::Element;
use crate::onnx::message::{self, GRAPH_NAME, GRAPH_OUTPUT, Message};

/// A result's name outside the branch, its type, and its rank at the fitted sizes.
struct Output<'a> {
    name: &'a str,
    element: Element,
    rank: usize,
    has_one_rank: bool,
}

/// `write` writes the branch, and returns the names that it gives to the results. They leave it under their own.
/// It runs `after` a list of one zero is made.
pub fn write(
    nodes: &mut Nodes,
    after: Option<String>,
    results: &[TensorId],
    write: impl FnOnce(&mut Nodes) -> Vec<String>,
) {
    let source = nodes.source;
    let output = |&result: &TensorId| Output {
        name: source.name(result),
        element: source.carried_element(result),
        rank: source.shape(result).len(),
        has_one_rank: source.facts.tensors[result].shape.is_some(),
    };
    branch(nodes, after, &results.iter().map(output).collect::<Vec<_>>(), |nodes, _| write(nodes));
}

/// Fills and frees so many bytes, or none for less than half of the fitted input. Returns a list of one zero
/// that is made then.
pub fn reserve(nodes: &mut Nodes, bytes: u64) -> String {
    let (source, name) = (nodes.source, nodes.scopes.fresh("reserved"));
    let inputs = source.graph.subgraphs[0].inputs.iter().filter(|&&input| source.is_plain(input));
    let largest = inputs.max_by_key(|&&input| product(source.shape(input)));
    let output = Output { name: &name, element: Element::FLOAT, rank: 1, has_one_rank: true };
    branch(nodes, None, &[output], |Nodes { scopes, .. }, always| {
        // With a constant size, the runtime would make it as it loads the model, and keep it.
        let one = scopes.cast(always, Element::INT64);
        let mut count = scopes.linear(&one, Dim::from(bytes.div_ceil(4)), 0, 1);
        if let Some(&input) = largest {
            let own = scopes.apply("Size", &[source.name(input)]);
            let beyond_half = scopes.linear(&own, 2, -product(source.shape(input)), 1);
            count = scopes.if_positive(&beyond_half, &count, 1);
        }
        let (zeros, first) = (scopes.apply("ConstantOfShape", &[&count]), scopes.ints(&[0]));
        vec![scopes.apply("Gather", &[&zeros, &first])]
    });
    name
}

/// `write` also gets the name of the condition.
fn branch(
    nodes: &mut Nodes,
    after: Option<String>,
    outputs: &[Output],
    write: impl FnOnce(&mut Nodes, &str) -> Vec<String>,
) {
    // The runtime would remove an If whose condition it can work out.
    let zero = after.unwrap_or_else(|| nodes.scopes.unknown_zero());
    let one = nodes.scopes.constant(Element::FLOAT, &[], &1f32.to_le_bytes());
    let always = nodes.scopes.apply("Less", &[&zero, &one]);
    let leave = |nodes: &mut Nodes, names: Vec<String>| {
        let info = |(name, output): (&String, &Output)| {
            let sizes = output.has_one_rank.then(|| vec![Message::default(); output.rank]);
            message::value_info(name, message::tensor_type(output.element, sizes))
        };
        let name = Message::default().bytes(GRAPH_NAME, nodes.scopes.fresh("branch"));
        nodes.scopes.leave(name.children(GRAPH_OUTPUT, names.iter().zip(outputs).map(info)))
    };

    nodes.scopes.enter();
    let names = write(nodes, &always);
    let taken = leave(nodes, names);

    // The runtime makes no pattern for either branch if one of them reads a sequence.
    let sequence = nodes.design.is_ort_only.then(|| nodes.scopes.apply("SequenceConstruct", &[&zero]));
    nodes.scopes.enter();
    sequence.inspect(|sequence| drop(nodes.scopes.apply("SequenceLength", &[sequence])));
    let unused = |output: &Output| {
        let (name, zero) =
            (nodes.scopes.fresh("unused"), vec![0; output.element.bits().unwrap_or(0) as usize / 8]);
        nodes.scopes.push(message::constant(&name, output.element, &vec![1; output.rank], &zero));
        name
    };
    let names = outputs.iter().map(unused).collect();
    let other = leave(nodes, names);

    let outputs: Vec<_> = outputs.iter().map(|output| output.name).collect();
    let branches = vec![("then_branch", taken), ("else_branch", other)];
    nodes.scopes.scope().nodes.push((message::node("If", &[always], &outputs), branches));
}
