//! The model that is to be fitted: its nodes, and the shapes of its tensors at several sizes.

use std::collections::HashMap;

use super::rules::is_element_wise;
use super::samples::Samples;
use crate::Options;
use crate::error::Result;
use crate::graph::{Dim, Graph, Operator, TensorId};
use crate::onnx::element::Element;
use crate::onnx::node::Node;
use crate::onnx::proto::{ModelProto, NodeProto};
use crate::onnx::walk;

pub struct Source<'a> {
    pub model: &'a ModelProto<'a>,
    pub graph: Graph,
    pub samples: Samples,
    /// The main graph's.
    pub ids: HashMap<String, TensorId>,
    /// By tensor: whether the samples tell its shape at any size. They do not if it depends on data.
    pub is_sure: Vec<bool>,
    /// By tensor: the first of those that element-wise operators give the same shape.
    pub families: Vec<TensorId>,
    /// For each convolution's bias that is stored, or is the Identity of one that is: the stored tensor.
    pub biases: HashMap<TensorId, TensorId>,
}

impl<'a> Source<'a> {
    pub fn new(model: &'a ModelProto<'a>, options: &Options) -> Result<Self> {
        let (graph, values) = walk::infer(model, options)?;
        let main = graph.tensors.iter().enumerate().filter(|(_, tensor)| tensor.subgraph == 0);
        let ids = main.map(|(id, tensor)| (tensor.name.clone(), id)).collect();
        let samples = Samples::new(model, options, &graph, values);
        let (is_sure, biases) = Default::default();
        let mut source = Self { model, graph, samples, ids, is_sure, families: Vec::new(), biases };
        source.biases = stored_biases(&source);
        (source.is_sure, source.families) = (sure_shapes(&source, options), families(&source));
        Ok(source)
    }

    /// Whether its shape is sure, and an empty constant can stand in for it.
    pub fn is_plain(&self, tensor: TensorId) -> bool {
        self.is_sure[tensor] && !self.shape(tensor).is_empty()
    }

    pub fn opset(&self) -> i64 {
        self.model.opsets.get("").copied().unwrap_or(0)
    }

    pub fn operators(&self) -> &[Operator] {
        &self.graph.subgraphs[0].operators
    }

    pub fn proto(&self, operator: usize) -> &'a NodeProto<'a> {
        &self.model.graph.nodes[self.operators()[operator].position]
    }

    /// By position.
    pub fn inputs(&self, operator: usize) -> Vec<Option<TensorId>> {
        self.proto(operator).inputs.iter().map(|&name| self.ids.get(name).copied()).collect()
    }

    pub fn node(&self, operator: usize, sample: usize) -> Node<'a> {
        let (proto, values) = (self.proto(operator), &self.samples.values[sample]);
        Node {
            proto,
            attributes: proto.attributes.iter().map(|attribute| (attribute.name, attribute)).collect(),
            opset: self.model.opsets.get(proto.domain).copied().unwrap_or(0),
            inputs: self.inputs(operator).into_iter().map(|input| Some(values[input?].clone())).collect(),
        }
    }

    pub fn name(&self, tensor: TensorId) -> &str {
        &self.graph.tensors[tensor].name
    }

    pub fn shape(&self, tensor: TensorId) -> &[Dim] {
        &self.graph.tensors[tensor].shape
    }

    pub fn element(&self, tensor: TensorId) -> Element {
        self.samples.values[0][tensor].element
    }
}

fn sure_shapes(source: &Source, options: &Options) -> Vec<bool> {
    let values = &source.samples.values;
    let is_sure = |tensor: TensorId| {
        let value = &values[0][tensor];
        !value.is_bound
            && value.sequence.is_none()
            && !value.element.is_object()
            && source.samples.has_fixed_rank(tensor)
            && !options.values.contains_key(source.name(tensor))
    };
    let mut is_sure: Vec<_> = (0..source.graph.tensors.len()).map(is_sure).collect();
    for Operator { reads, measures, writes, stateful, .. } in source.operators() {
        let is_open = *stateful && values.len() > 1;
        if is_open || reads.iter().chain(measures).any(|&tensor| !is_sure[tensor]) {
            writes.iter().for_each(|&output| is_sure[output] = false);
        }
    }
    is_sure
}

fn stored_biases(source: &Source) -> HashMap<TensorId, TensorId> {
    let graph = &source.model.graph;
    let stored = graph.initializers.iter().filter_map(|it| source.ids.get(it.name));
    let mut origins: HashMap<_, _> = stored.map(|&tensor| (tensor, tensor)).collect();
    // The caller may replace a stored tensor that is an input too.
    for input in graph.inputs.iter().filter_map(|input| source.ids.get(input.name)) {
        origins.remove(input);
    }
    let mut biases = HashMap::new();
    for (index, operator) in source.operators().iter().enumerate() {
        let origin = |input: TensorId| origins.get(&input).copied();
        match (source.proto(index).kind, &source.inputs(index)[..], &operator.writes[..]) {
            ("Identity", &[Some(input)], &[output]) => origins.extend(origin(input).map(|it| (output, it))),
            ("Conv", &[_, _, Some(bias)], _) => biases.extend(origin(bias).map(|it| (bias, it))),
            _ => {}
        }
    }
    biases
}

fn families(source: &Source) -> Vec<TensorId> {
    let mut parents: Vec<_> = (0..source.graph.tensors.len()).collect();
    let root = |parents: &[TensorId], mut tensor: TensorId| {
        while parents[tensor] != tensor {
            tensor = parents[tensor];
        }
        tensor
    };
    for (index, Operator { kind, reads, writes, .. }) in source.operators().iter().enumerate() {
        let &[output] = &writes[..] else { continue };
        if kind == "Softmax" || is_element_wise(&source.node(index, 0)) {
            let is_alike = |&&input: &&TensorId| {
                source.samples.values.iter().all(|it| it[input].shape == it[output].shape)
            };
            for &input in reads.iter().filter(is_alike) {
                let (a, b) = (root(&parents, input), root(&parents, output));
                parents[a.max(b)] = a.min(b);
            }
        }
    }
    // A parent comes first, so it already names its root.
    (0..parents.len()).for_each(|tensor| parents[tensor] = parents[parents[tensor]]);
    parents
}
