//! Gives each tensor that a loop carries one address, so that the interpreter copies nothing.
//!
//! WHILE has five tensors for each value: its own input and output, the condition's input, and the
//! body's input and output. They can be one if the body passes the value on or updates it in place.

use std::collections::HashMap;

use crate::graph::{Graph, Operator, Storage, Subgraph, TensorId};

/// Takes the other four out of the graph, and returns the tensor that stands for each.
pub fn merge(graph: &mut Graph) -> HashMap<TensorId, TensorId> {
    let (mut calls, mut reads) = (vec![0; graph.subgraphs.len()], vec![0; graph.tensors.len()]);
    for operator in graph.operators() {
        operator.calls.iter().for_each(|&callee| calls[callee] += 1);
        operator.reads.iter().for_each(|&tensor| reads[tensor] += 1);
    }
    graph.subgraphs.iter().flat_map(|subgraph| &subgraph.outputs).for_each(|&tensor| reads[tensor] += 1);
    let (main, mut merged) = (&graph.subgraphs[0].operators, HashMap::new());
    let mut held = Vec::new();
    for (at, operator) in main.iter().enumerate().filter(|(_, operator)| operator.kind == "WHILE") {
        let &[condition, body] = &operator.calls[..] else { continue };
        if calls[condition] > 1 || calls[body] > 1 {
            continue;
        }
        let (condition, body) = (&graph.subgraphs[condition], &graph.subgraphs[body]);
        // Nothing else is computed between these and the loop.
        let is_blank =
            |it: &&Operator| it.kind == "PAD" && it.writes.iter().all(|it| operator.reads.contains(it));
        let pads = main[..at].iter().rev().take_while(is_blank);
        let mut blanks = Vec::new();
        let inner = condition.inputs.iter().zip(&body.inputs).zip(&body.outputs);
        for ((&input, &output), ((&tested, &before), &after)) in
            operator.reads.iter().zip(&operator.writes).zip(inner)
        {
            let is_plain = |it: &TensorId| {
                graph.tensors[*it].storage == Storage::Arena && graph.bytes(*it) == graph.bytes(input)
            };
            if ![output, tested, before, after].iter().all(is_plain) {
                continue;
            }
            if before == after && reads[output] == 0 && is_plain(&input) {
                merged.extend([output, tested, before].map(|tensor| (tensor, input)));
            } else if updates_in_place(body, before, after) {
                merged.extend([tested, before, after].map(|tensor| (tensor, output)));
                blanks.extend((reads[input] == 1).then_some((input, output)));
            }
        }
        // A blank is written before the loop's output lives, so what the pads read from then on must stay clear.
        let mut read = Vec::new();
        for pad in pads {
            read.extend(&pad.reads);
            if let Some(&(input, output)) = blanks.iter().find(|(input, _)| pad.writes == [*input]) {
                merged.insert(input, output);
                held.push((at, std::mem::take(&mut read)));
            }
        }
    }
    for (at, tensors) in held {
        graph.subgraphs[0].operators[at].reads.extend::<Vec<TensorId>>(tensors);
    }
    for Subgraph { inputs, outputs, operators, .. } in &mut graph.subgraphs {
        let operands = operators.iter_mut().flat_map(|Operator { reads, writes, .. }| [reads, writes]);
        operands.chain([inputs, outputs]).for_each(|list| list.retain(|tensor| !merged.contains_key(tensor)));
    }
    merged
}

/// Whether the last operator to read `before` makes `after` from it, and can do so in the same bytes.
fn updates_in_place(body: &Subgraph, before: TensorId, after: TensorId) -> bool {
    let last = body.operators.iter().rfind(|operator| operator.reads.contains(&before));
    !body.outputs.contains(&before)
        && last.is_some_and(|Operator { kind, reads, writes, .. }| {
            matches!(kind.as_str(), "DYNAMIC_UPDATE_SLICE" | "ADD")
                && reads[0] == before
                && !reads[1..].contains(&before)
                && writes == &[after]
        })
}
