//! Writes the quantisers around an operator, so that the runtime picks the kernels that it did before.

use super::nodes::{Made, Nodes};
use crate::graph::TensorId;
use crate::onnx::element::Element;
use crate::onnx::fit::analysis::Pair;

/// The name under which an operator reads its input, which its step knows as `name`.
pub fn head(nodes: &mut Nodes, input: TensorId, name: String) -> String {
    let is_outside = nodes.quantised.get(&name).is_some_and(|made| made.scope != nodes.scopes.current);
    let name = if is_outside { carried(nodes, name) } else { name };
    nodes.source.quantised.heads.get(&input).map_or(name.clone(), |&head| follow(nodes, head, name, None))
}

/// Leads from an operator's own output, `float`, to its step's.
pub fn tail(nodes: &mut Nodes, tensor: TensorId, float: String, output: &str) {
    if let Some((&last, activation)) =
        nodes.source.quantised.tails.get(&tensor).and_then(|it| it.split_last())
    {
        let float = activation.iter().fold(float, |name, &operator| follow(nodes, operator, name, None));
        follow(nodes, last, float, Some(output));
    }
}

/// Writes an operator of one output, whose other inputs are givens, after the tensor `first`.
fn follow(nodes: &mut Nodes, operator: usize, first: String, output: Option<&str>) -> String {
    let output = output.map_or_else(|| nodes.scopes.fresh(nodes.source.proto(operator).kind), String::from);
    let others = nodes.source.inputs(operator).into_iter().skip(1);
    let others = others.map(|input| input.map(|it| nodes.read(it)).unwrap_or_default());
    let inputs = [first].into_iter().chain(others).collect();
    write(nodes, operator, inputs, vec![output.clone()]);
    output
}

/// Writes an operator under new names, and keeps the pairs as the runtime would have found them.
pub fn write(nodes: &mut Nodes, operator: usize, mut inputs: Vec<String>, mut outputs: Vec<String>) {
    let (quantised, own) = (&nodes.source.quantised, &nodes.source.operators()[operator]);
    if let Some(&tensor) = own.reads.first().filter(|it| quantised.pairs.contains_key(it)) {
        inputs[0] = match nodes.quantised.get(&inputs[0]) {
            Some(made) => made.name.clone(),
            None => convert(nodes, tensor, &inputs[0], Element::INT8),
        };
    }
    if let ("QuantizeLinear", &[tensor]) = (&*own.kind, &own.writes[..]) {
        let name = if quantised.pairs.contains_key(&tensor) {
            nodes.scopes.fresh("signed")
        } else {
            outputs[0].clone()
        };
        let known = std::mem::replace(&mut outputs[0], name.clone());
        nodes.quantised.insert(known, Made { tensor, scope: nodes.scopes.current, name });
    }
    nodes.copy(operator, &inputs, &outputs);
    if own.writes.first().is_some_and(|it| quantised.measured.contains(it)) {
        // A second reader keeps it from being a pair, as in the original.
        nodes.scopes.apply("Shape", &[&outputs[0]]);
    }
}

/// The name under which a tensor may be sliced, or leave its graph. A pair's travels unsigned, so that
/// both halves get partners in their own graphs. On x86 the runtime then drops both conversions.
pub fn carried(nodes: &mut Nodes, name: String) -> String {
    let Some(Made { tensor, scope, mut name }) = nodes.quantised.get(&name).cloned() else { return name };
    let current = std::mem::replace(&mut nodes.scopes.current, scope);
    if nodes.source.quantised.pairs.contains_key(&tensor) {
        name = convert(nodes, tensor, &name, Element::UINT8);
    }
    // The runtime aborts if it drops a QuantizeLinear that a subgraph reads. This view stands between them.
    let view = nodes.scopes.reshape(&name, &vec![0; nodes.source.shape(tensor).len()]);
    nodes.scopes.current = current;
    view
}

fn convert(nodes: &mut Nodes, tensor: TensorId, name: &str, to: Element) -> String {
    let Pair { scale, zero_point, unsigned_zero_point } = nodes.source.quantised.pairs[&tensor];
    let shape = vec![1; nodes.source.shape(zero_point).len()];
    let unsigned = nodes.scopes.constant(Element::UINT8, &shape, &[unsigned_zero_point]);
    let (scale, signed) = (nodes.read(scale), nodes.read(zero_point));
    let (old, new) = if to == Element::INT8 { (unsigned, signed) } else { (signed, unsigned) };
    let float = nodes.scopes.apply("DequantizeLinear", &[name, &scale, &old]);
    nodes.scopes.apply("QuantizeLinear", &[&float, &scale, &new])
}
