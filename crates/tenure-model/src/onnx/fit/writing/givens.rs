//! Places the nodes that are not steps, and says where each constant belongs.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::nodes::Nodes;
use super::scopes::MAIN;
use crate::graph::{Dim, TensorId, product};
use crate::onnx::fit::analysis::Source;
use crate::onnx::size::Size;
use crate::splitting::Network;

/// A constant with no more elements than this is repeated in each graph that reads it.
const LARGEST_REPEATED: Dim = 16;
/// One with more than this stays in the main graph, where the runtime copies it least.
const LARGEST_MOVED: Dim = 4096;

/// By tensor: whether a node makes it anew in each run.
pub fn varying(source: &Source) -> Vec<bool> {
    let mut varies = vec![false; source.graph.tensors.len()];
    for operator in source.operators() {
        let follows = !operator.measures.is_empty() || operator.reads.iter().any(|&read| varies[read]);
        operator.writes.iter().for_each(|&it| varies[it] = follows || !source.facts.tensors[it].is_constant);
    }
    varies
}

/// Puts the givens before the steps that need them, and drops those that none does.
pub fn write(nodes: &mut Nodes, network: &Network, varies: &[bool]) {
    let (source, top) = (nodes.source, nodes.scopes.top);
    let steps: HashSet<_> = network.steps.iter().map(|step| step.operator).collect();
    let is_given = |index: &usize| !steps.contains(index) && !source.quantised.absorbed.contains(index);
    let givens = || source.operators().iter().enumerate().filter(|(index, _)| is_given(index));
    let is_replaced = |measured: &TensorId| source.facts.tensors[*measured].is_active;
    let mut placed = HashMap::new();
    for (index, operator) in givens().rev() {
        let mut scopes = homes(nodes, &operator.writes);
        if operator.writes.iter().any(|&output| varies[output]) {
            scopes = scopes.first().map(|_| top).into_iter().collect();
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

    // By tensor: how many of the top scope's nodes it must wait for.
    let (mut waits, mut order) = (HashMap::<_, _>::from_iter(nodes.scopes.roots.iter().copied()), Vec::new());
    for (index, operator) in givens() {
        let sizes = operator.measures.iter().flat_map(|&tensor| source.sizes(tensor));
        let sources = sizes.flat_map(|size| [size.lists(), size.measured()].concat());
        let inputs = operator.reads.iter().chain(&operator.measures).copied().chain(sources);
        let wait = inputs.filter_map(|it| waits.get(&it).copied()).max().unwrap_or(0);
        waits.extend(operator.writes.iter().map(|&output| (output, wait)));
        order.push((wait, index, operator));
    }
    order.sort_by_key(|it| it.0);
    let mut steps: Vec<_> = nodes.scopes.all.iter_mut().map(|scope| scope.take_nodes().into_iter()).collect();
    let count = steps[top].len();
    for (wait, index, operator) in order {
        let due = wait - (count - steps[top].len());
        nodes.scopes.all[top].nodes.extend(steps[top].by_ref().take(due));
        for &scope in &placed[&index] {
            nodes.scopes.current = scope;
            nodes.made.extend(operator.writes.iter().filter(|_| scope == top));
            match operator.measures.first().filter(|it| is_replaced(it)) {
                Some(&tensor) => nodes.measure(index, tensor),
                None => nodes.scopes.push(nodes.old(index)),
            }
        }
    }
    nodes.scopes.all.iter_mut().zip(steps).for_each(|(scope, steps)| scope.nodes.extend(steps));
}

/// The scopes that should hold these constants. Some of the runtime's fusions look only in their own graph.
pub fn homes(nodes: &Nodes, tensors: &[TensorId]) -> Vec<usize> {
    let readers: BTreeSet<_> =
        tensors.iter().filter_map(|it| nodes.scopes.readers.get(it)).flatten().copied().collect();
    let is_outermost = |&inner: &usize| !readers.iter().any(|&outer| nodes.scopes.is_within(inner, outer));
    let outermost: Vec<_> = readers.iter().copied().filter(is_outermost).collect();
    let elements = tensors.iter().map(|&tensor| product(nodes.source.shape(tensor))).max().unwrap_or(0);
    match outermost.len() {
        0 => outermost,
        count if elements <= LARGEST_REPEATED || count == 1 && elements <= LARGEST_MOVED => outermost,
        _ => vec![MAIN],
    }
}
