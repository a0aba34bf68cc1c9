//! Writes a step: as it was, or on pieces.

use super::groups;
use super::nodes::Nodes;
use super::restated::{self, Restated};
use crate::graph::TensorId;
use crate::onnx::fit::analysis::is_quantiser;
use crate::splitting::{Rule, Step};

/// Writes a step in the top scope.
pub fn keep(nodes: &mut Nodes, step: &Step) {
    let (source, operator) = (nodes.source, &nodes.source.operators()[step.operator]);
    nodes.made.extend(step.outputs.iter().filter(|it| !source.quantised.pairs.contains_key(it)));
    let has_heads = operator.reads.iter().any(|read| source.quantised.heads.contains_key(read));
    if !operator.stateful && (has_heads || is_quantiser(&operator.kind) || needs_own_weights(nodes, step)) {
        let outputs: Vec<_> = step.outputs.iter().map(|&output| source.name(output).into()).collect();
        return run(nodes, step, &[], |nodes, at| Some(nodes.read(step.inputs[at]?)), &outputs);
    }
    step.inputs.iter().flatten().for_each(|&input| nodes.scopes.note_read(input));
    nodes.scopes.push(nodes.old(step.operator));
}

fn needs_own_weights(nodes: &Nodes, step: &Step) -> bool {
    nodes.design.copies.are_local(nodes.source, step, &nodes.kernels[&step.operator])
        || nodes.source.proto(step.operator).kind == "BatchNormalization"
}

/// Writes a step on pieces that are cut by `rules`. `input` names the input at a position.
pub fn run(
    nodes: &mut Nodes,
    step: &Step,
    rules: &[&Rule],
    input: impl Fn(&mut Nodes, usize) -> Option<String>,
    outputs: &[String],
) {
    let (source, node) = (nodes.source, nodes.source.node(step.operator));
    let restated = restated::position(&node).filter(|_| !rules.is_empty());
    let has_own_weights = needs_own_weights(nodes, step);
    let name = |(at, own): (usize, Option<TensorId>)| {
        let own = own.filter(|_| restated != Some(at))?;
        let name = input(nodes, at)?;
        let name = if at > 0 && has_own_weights { nodes.local(step.inputs[at]?, name) } else { name };
        Some(groups::head(nodes, own, name))
    };
    let inputs = source.inputs(step.operator).into_iter().enumerate().map(name);
    let mut inputs: Vec<_> = inputs.map(Option::unwrap_or_default).collect();
    let writes = || source.operators()[step.operator].writes.iter().zip(outputs);
    let name = |(tensor, name): (&TensorId, &String)| match source.quantised.tails.contains_key(tensor) {
        true => nodes.scopes.fresh("float"),
        false => name.clone(),
    };
    let own: Vec<_> = writes().map(name).collect();

    let piece = inputs.first().cloned().unwrap_or_default();
    let on_piece = step.inputs.first().copied().flatten().filter(|_| !rules.is_empty());
    match on_piece.map(|input| Restated {
        source,
        node: &node,
        rules,
        input,
        output: step.outputs[0],
        piece: &piece,
    }) {
        Some(on_piece) if restated::is_reshape(&node) => {
            let reshape = on_piece.reshape(&mut nodes.scopes, &own[0]);
            nodes.scopes.push(reshape);
        }
        on_piece => {
            if let Some(on_piece) = on_piece.filter(|_| restated.is_some()) {
                on_piece.restate(&mut nodes.scopes, &mut inputs);
            }
            groups::write(nodes, step.operator, inputs, own.clone());
        }
    }
    for ((&tensor, output), own) in writes().zip(own) {
        groups::tail(nodes, tensor, own, output);
    }
}
