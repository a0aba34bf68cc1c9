//! Puts the new graphs together with the givens that they read, and with the rest of the old file.

use std::collections::HashSet;

use super::nodes::Nodes;
use super::scopes::{MAIN, Node, Scope};
use super::{givens, top};
use crate::content::Content;
use crate::error::Result;
use crate::onnx::fit::analysis::{Design, Kernels, Source};
use crate::onnx::message::{self, GRAPH_VALUE_INFO, Message};
use crate::onnx::proto::{Dimension, GRAPH_INITIALIZER, GRAPH_NODE, MODEL_GRAPH, ValueInfo};
use crate::onnx::wire::{Field, fields};
use crate::splitting::{Entry, Network};

const TENSOR_NAME: u64 = 8;

pub fn rewrite(
    file: &[u8],
    source: &Source,
    network: &Network,
    kernels: &Kernels,
    entries: &[Entry],
    design: Design,
) -> Result<Content> {
    let parts = fields(file).collect::<Result<Vec<_>>>()?;
    let graph = parts.iter().filter(|part| part.number == MODEL_GRAPH).flat_map(|part| fields(part.bytes));
    let graph = graph.collect::<Result<Vec<_>>>()?;
    let (mut nodes, varies) = (Nodes::new(source, file, kernels, design), givens::varying(source));
    top::write(&mut nodes, network, entries, &varies);
    givens::write(&mut nodes, network, &varies);

    let inputs: HashSet<_> = source.model.graph.inputs.iter().map(|input| input.name).collect();
    let id = |field: &Field| {
        let name =
            fields(field.bytes).flatten().filter(|part| part.number == TENSOR_NAME).last()?.text().ok()?;
        source.ids.get(name).copied().filter(|_| !inputs.contains(name))
    };
    for field in graph.iter().filter(|field| field.number == GRAPH_INITIALIZER) {
        let tensor = id(field);
        for (&(_, scope), name) in tensor.into_iter().flat_map(|it| nodes.locals.range((it, 0)..(it + 1, 0)))
        {
            // Of two names in a message, the last counts.
            let copy = nodes.quote(field.bytes).bytes(TENSOR_NAME, name);
            nodes.scopes.all[scope].initializers.push(copy);
        }
        for scope in tensor.map_or(vec![MAIN], |tensor| givens::homes(&nodes, &[tensor])) {
            let initializer = nodes.quote(field.bytes);
            nodes.scopes.all[scope].initializers.push(initializer);
        }
    }
    let infos =
        graph.iter().filter(|field| field.number == GRAPH_VALUE_INFO).zip(&source.model.graph.value_info);
    let infos: Vec<_> = infos.filter(|it| holds(&nodes, it.1)).map(|it| nodes.quote(it.0.bytes)).collect();
    nodes.scopes.all[nodes.scopes.top].infos.extend(infos);
    let rest = graph
        .iter()
        .filter(|field| ![GRAPH_NODE, GRAPH_INITIALIZER, GRAPH_VALUE_INFO].contains(&field.number));
    let rest = rest.fold(Message::default(), |rest, field| rest.join(nodes.quote(field.record)));
    let mut main = Some(assemble(&mut nodes.scopes.all, MAIN).join(rest));
    let add = |model: Message, part: &Field| match main.take_if(|_| part.number == MODEL_GRAPH) {
        Some(main) => model.child(MODEL_GRAPH, main),
        None => model.join(nodes.quote(part.record)),
    };
    Ok(parts.iter().fold(Message::default(), add).0)
}

/// Whether a declared shape stays. A size that was declared from one example would do harm in a branch,
/// whose results the runtime allocates by it.
fn holds(nodes: &Nodes, info: &ValueInfo) -> bool {
    let Some(&tensor) = nodes.source.ids.get(info.name).filter(|it| nodes.made.contains(it)) else {
        return false;
    };
    let is_true = |(axis, declared): (usize, &Dimension)| match *declared {
        Dimension::Size(size) => {
            nodes.source.sizes(tensor).get(axis).and_then(|it| it.constant()) == Some(size)
        }
        _ => true,
    };
    // Nothing else may tell the type of an unknown operator's result.
    let is_needed = nodes.source.facts.tensors[tensor].shape.is_none();
    is_needed || info.shape.iter().flatten().enumerate().all(is_true)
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
