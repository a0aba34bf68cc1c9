//! Gives each value the layout of its kernel, and adds the copies between layouts.

use std::collections::HashMap;

use super::graph::{Graph, Node, Origin, Value, ValueId};
use crate::graph::Dim;
use crate::onnx::operators::{BLOCK, Layout, Layouts, Reuse};
use crate::splitting::Network;

pub fn apply(network: &Network, mut graph: Graph) -> Graph {
    let (nodes, outputs) = (std::mem::take(&mut graph.nodes), std::mem::take(&mut graph.outputs));
    let mut readers = vec![0; graph.values.len()];
    nodes.iter().flat_map(|node| &node.inputs).chain(&outputs).for_each(|&value| readers[value] += 1);
    let mut pass = Pass { network, graph, readers, made: HashMap::new(), copies: HashMap::new() };
    nodes.into_iter().for_each(|node| pass.add(node));
    let outputs = outputs.into_iter().map(|output| pass.in_layout(output, Layout::Plain)).collect();
    Graph { outputs, ..pass.graph }
}

struct Pass<'a> {
    network: &'a Network,
    graph: Graph,
    /// By value.
    readers: Vec<u32>,
    /// The values that are not made plain.
    made: HashMap<ValueId, Made>,
    copies: HashMap<(ValueId, Layout), ValueId>,
}

struct Made {
    layout: Layout,
    /// The value as it would be in the plain layout.
    plain: Value,
    node: usize,
    /// The value from which the runtime has followed its rows and columns.
    ancestor: ValueId,
}

impl Pass<'_> {
    fn layout(&self, value: ValueId) -> Layout {
        self.made.get(&value).map_or(Layout::Plain, |made| made.layout)
    }

    fn shape(&self, value: ValueId) -> &[Dim] {
        &self.network.tensors[self.graph.values[value].tensor].shape
    }

    fn add(&mut self, mut node: Node) {
        let first = node.inputs.first().map_or(Layout::Plain, |&input| self.layout(input));
        let (input, output) = match node.kernel.layouts {
            Layouts::Kept if node.inputs.iter().all(|&it| self.layout(it) == first) => (first, first),
            Layouts::Undone => (first, Layout::Plain),
            Layouts::Fixed { input, output } => (input, output),
            _ => (Layout::Plain, Layout::Plain),
        };
        let ancestor = node.inputs.first().and_then(|it| Some((*it, self.made.get(it)?.ancestor)));
        let at = self.convolution_that_adds(&node).filter(|_| output == Layout::Blocked);
        node.inputs = node.inputs.iter().map(|&value| self.in_layout(value, input)).collect();
        for &value in node.outputs.iter().filter(|_| output != Layout::Plain) {
            let ancestor = ancestor.filter(|it| self.shape(it.0).get(2..) == self.shape(value).get(2..));
            let node = at.map_or(self.graph.nodes.len(), |it| it.0);
            let plain = self.graph.values[value].clone();
            self.made.insert(
                value,
                Made { layout: output, plain, node, ancestor: ancestor.map_or(value, |it| it.1) },
            );
            self.lay_out(value, output);
        }
        if let Some((at, other)) = at {
            // It adds to the other operand where that lies.
            let convolution = &mut self.graph.nodes[at];
            convolution.inputs.insert(0, other);
            (convolution.outputs, convolution.kernel.reuse) = (node.outputs, Reuse::InPlace);
            return;
        }
        if matches!(node.kernel.layouts, Layouts::Fixed { .. }) {
            node.origin = Origin::Layout;
        }
        self.graph.nodes.push(node);
    }

    /// For a sum of two values: the convolution that makes one of them and can add the other, with that other.
    fn convolution_that_adds(&self, sum: &Node) -> Option<(usize, ValueId)> {
        let (&[a, b], &[output]) = (&sum.inputs[..], &sum.outputs[..]) else { return None };
        let has_one_shape =
            self.made.get(&a)?.ancestor == self.made.get(&b)?.ancestor || self.graph.values[output].is_static;
        let adds = |&(own, _): &(ValueId, ValueId)| {
            let node = &self.graph.nodes[self.made[&own].node];
            let is_convolution = node.kernel.multiplications > 0.0 && node.inputs.len() == 1;
            is_convolution && self.readers[own] == 1 && self.shape(own) == self.shape(output)
        };
        let (own, other) = [(a, b), (b, a)].into_iter().find(adds).filter(|_| has_one_shape)?;
        Some((self.made[&own].node, other))
    }

    fn in_layout(&mut self, value: ValueId, layout: Layout) -> ValueId {
        if self.layout(value) == layout {
            return value;
        } else if let Some(&copy) = self.copies.get(&(value, layout)) {
            return copy;
        }
        let copy = self.graph.values.len();
        self.graph
            .values
            .push(self.made.get(&value).map_or(&self.graph.values[value], |made| &made.plain).clone());
        self.copies.insert((value, layout), copy);
        let origin = if layout == Layout::Plain { Origin::Last } else { Origin::Layout };
        self.graph.nodes.push(Node { inputs: vec![value], outputs: vec![copy], origin, ..Node::default() });
        if layout != Layout::Plain {
            self.lay_out(copy, layout);
        }
        copy
    }

    /// The runtime infers the shapes of its own values only where those are fixed.
    fn lay_out(&mut self, value: ValueId, layout: Layout) {
        let channels = self.shape(value).get(1).map_or(1, |&it| it.max(1));
        let own = &mut self.graph.values[value];
        own.shape.take_if(|_| !own.is_static);
        if layout == Layout::Blocked {
            let padded = (channels + BLOCK - 1) / BLOCK * BLOCK;
            own.bytes = (Dim::from(own.bytes) * padded / channels) as u64;
        }
    }
}
