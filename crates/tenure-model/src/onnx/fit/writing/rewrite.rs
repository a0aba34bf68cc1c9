//! Puts the new graphs together with the givens that they read, and with the rest of the old file.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::main_graph;
use super::message::{self, GRAPH_VALUE_INFO, Message};
use super::nodes::Nodes;
use super::scopes::{MAIN, Node, Scope};
use crate::content::Content;
use crate::error::Result;
use crate::graph::{Dim, TensorId, product};
use crate::onnx::fit::analysis::{Size, Source};
use crate::onnx::proto::{GRAPH_INITIALIZER, GRAPH_NODE, MODEL_GRAPH};
use crate::onnx::wire::{Field, fields};
use crate::splitting::{Entry, Network};

/// A constant with no more elements than this is repeated in each body that reads it.
const LARGEST_REPEATED: Dim = 16;
const TENSOR_NAME: u64 = 8;
const INFO_NAME: u64 = 1;

pub fn rewrite(file: &[u8], source: &Source, network: &Network, entries: &[Entry]) -> Result<Content> {
    let parts = fields(file).collect::<Result<Vec<_>>>()?;
    let graph = parts.iter().filter(|part| part.number == MODEL_GRAPH).flat_map(|part| fields(part.bytes));
    let graph = graph.collect::<Result<Vec<_>>>()?;
    let mut nodes =
        Nodes::new(source, file, graph.iter().copied().filter(|it| it.number == GRAPH_NODE).collect());
    main_graph::write(&mut nodes, network, entries);
    network.outputs.iter().for_each(|&output| nodes.scopes.note_read(output));
    add_givens(&mut nodes, network);

    let inputs: HashSet<_> = source.model.graph.inputs.iter().map(|input| input.name).collect();
    let id = |field: &Field, number| {
        let name = fields(field.bytes).flatten().filter(|part| part.number == number).last()?.text().ok()?;
        source.ids.get(name).copied().filter(|_| !inputs.contains(name))
    };
    let mut rest = Message::default();
    for field in graph.iter().filter(|field| field.number == GRAPH_INITIALIZER) {
        let tensor = id(field, TENSOR_NAME);
        for (&(_, scope), name) in tensor.into_iter().flat_map(|it| nodes.locals.range((it, 0)..(it + 1, 0)))
        {
            // Of two names in a message, the last counts.
            let copy = nodes.quote(field.bytes).bytes(TENSOR_NAME, name);
            nodes.scopes.all[scope].initializers.push(copy);
        }
        for scope in tensor.map_or(vec![MAIN], |tensor| homes(&nodes, &[tensor], is_small(source, tensor))) {
            nodes.made.extend(tensor.filter(|_| scope == MAIN));
            let initializer = nodes.quote(field.bytes);
            nodes.scopes.all[scope].initializers.push(initializer);
        }
    }
    for field in graph.iter().filter(|field| ![GRAPH_NODE, GRAPH_INITIALIZER].contains(&field.number)) {
        if field.number != GRAPH_VALUE_INFO
            || id(field, INFO_NAME).is_none_or(|tensor| nodes.made.contains(&tensor))
        {
            rest = rest.join(nodes.quote(field.record));
        }
    }
    let mut main = Some(assemble(&mut nodes.scopes.all, MAIN).join(rest));
    let add = |model: Message, part: &Field| match main.take_if(|_| part.number == MODEL_GRAPH) {
        Some(main) => model.child(MODEL_GRAPH, main),
        None => model.join(nodes.quote(part.record)),
    };
    Ok(parts.iter().fold(Message::default(), add).0)
}

/// Puts the nodes that are not steps before the steps that need them, and drops those that none does.
fn add_givens(nodes: &mut Nodes, network: &Network) {
    let source = nodes.source;
    let steps: HashSet<_> = network.steps.iter().map(|step| step.operator).collect();
    let is_given = |index: &usize| !steps.contains(index) && !source.quantised.absorbed.contains(index);
    let givens = || source.operators().iter().enumerate().filter(|(index, _)| is_given(index));
    let mut is_dynamic = vec![false; source.graph.tensors.len()];
    for (_, operator) in givens() {
        if !operator.measures.is_empty() || operator.reads.iter().any(|&read| is_dynamic[read]) {
            operator.writes.iter().for_each(|&output| is_dynamic[output] = true);
        }
    }
    let is_replaced = |measured: &TensorId| source.facts.tensors[*measured].is_active;
    let mut placed = HashMap::new();
    for (index, operator) in givens().rev() {
        let is_light = operator.writes.iter().all(|&it| is_small(source, it));
        let mut scopes = homes(nodes, &operator.writes, is_light);
        if operator.writes.iter().any(|&output| is_dynamic[output]) {
            scopes = scopes.first().map(|_| MAIN).into_iter().collect();
        }
        let measured = operator.measures.iter().flat_map(|tensor| match is_replaced(tensor) {
            true => source.sizes(*tensor).iter().flat_map(Size::lists).collect(),
            false => vec![*tensor],
        });
        for input in operator.reads.iter().copied().chain(measured) {
            nodes.scopes.readers.entry(input).or_default().extend(&scopes);
        }
        placed.insert(index, scopes);
    }
    let steps: Vec<_> = nodes.scopes.all.iter_mut().map(|scope| scope.take_nodes()).collect();
    for (index, operator) in givens() {
        for &scope in &placed[&index] {
            nodes.scopes.current = scope;
            nodes.made.extend(operator.writes.iter().filter(|_| scope == MAIN));
            match operator.measures.first().filter(|it| is_replaced(it)) {
                Some(&tensor) => nodes.measure(index, tensor),
                None => nodes.scopes.push(nodes.old(index)),
            }
        }
    }
    nodes.scopes.all.iter_mut().zip(steps).for_each(|(scope, steps)| scope.nodes.extend(steps));
}

fn is_small(source: &Source, tensor: TensorId) -> bool {
    product(source.shape(tensor)) <= LARGEST_REPEATED
}

/// The scopes that should hold these constants. The runtime folds, fuses and lays out only the weights
/// of an operator's own graph.
fn homes(nodes: &Nodes, tensors: &[TensorId], may_repeat: bool) -> Vec<usize> {
    let readers: BTreeSet<_> =
        tensors.iter().filter_map(|it| nodes.scopes.readers.get(it)).flatten().copied().collect();
    let is_outermost = |&inner: &usize| !readers.iter().any(|&outer| nodes.scopes.is_within(inner, outer));
    let outermost: Vec<_> = readers.iter().copied().filter(is_outermost).collect();
    if outermost.len() <= 1 || may_repeat { outermost } else { vec![MAIN] }
}

fn assemble(scopes: &mut [Scope], index: usize) -> Message {
    let Scope { interface, initializers, nodes, infos, .. } = std::mem::take(&mut scopes[index]);
    let with_graphs = |(node, graphs): Node| {
        graphs
            .into_iter()
            .fold(node, |node, (name, scope)| message::with_graph(node, name, assemble(scopes, scope)))
    };
    let graph = Message::default().children(GRAPH_NODE, nodes.into_iter().map(with_graphs));
    graph.children(GRAPH_INITIALIZER, initializers).join(interface).children(GRAPH_VALUE_INFO, infos)
}
