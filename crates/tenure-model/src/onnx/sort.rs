//! Puts nodes after those that make their inputs, since some exporters do not.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::proto::{GraphProto, NodeProto};
use crate::Error;
use crate::error::Result;
use crate::graph::label;

/// The nodes' positions, in the stored order as far as that works.
pub fn topologically(nodes: &[NodeProto]) -> Result<Vec<usize>> {
    let made =
        nodes.iter().enumerate().flat_map(|(at, node)| node.outputs.iter().map(move |&name| (name, at)));
    let makers: HashMap<_, _> = made.filter(|(name, _)| !name.is_empty()).collect();
    let (mut waiting, mut readers) = (vec![0usize; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (at, node) in nodes.iter().enumerate() {
        for &maker in node.inputs.iter().chain(&captured(node)).filter_map(|name| makers.get(name)) {
            waiting[at] += 1;
            readers[maker].push(at);
        }
    }
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&at| waiting[at] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(at)) = ready.pop() {
        order.push(at);
        for &reader in &readers[at] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match waiting.iter().position(|&count| count > 0) {
        None => Ok(order),
        Some(at) => Err(Error::bad_input(format!(
            "the node {} waits for a cycle of nodes",
            label(nodes[at].kind, nodes[at].name, at)
        ))),
    }
}

/// The names that a node's subgraphs take from outside themselves.
pub fn captured<'a>(node: &NodeProto<'a>) -> Vec<&'a str> {
    node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()).flat_map(free_names).collect()
}

fn free_names<'a>(graph: &GraphProto<'a>) -> Vec<&'a str> {
    let mut known: HashSet<_> = graph.nodes.iter().flat_map(|node| node.outputs.iter().copied()).collect();
    known.extend(graph.inputs.iter().map(|input| input.name));
    known.extend(graph.initializers.iter().map(|tensor| tensor.name).chain([""]));
    let read = graph.nodes.iter().flat_map(|node| node.inputs.iter().copied().chain(captured(node)));
    read.chain(graph.outputs.iter().map(|output| output.name)).filter(|name| known.insert(name)).collect()
}
