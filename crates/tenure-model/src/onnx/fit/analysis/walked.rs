//! The model as the walk found it, at the sizes that it is fitted for.

use std::collections::HashMap;

use crate::Options;
use crate::error::Result;
use crate::graph::{Dim, Graph, Operator, TensorId};
use crate::onnx::element::Element;
use crate::onnx::node::Node;
use crate::onnx::proto::{ModelProto, NodeProto};
use crate::onnx::value::Value;
use crate::onnx::walk;

pub struct Walked<'a> {
    pub model: &'a ModelProto<'a>,
    pub graph: Graph,
    /// By tensor.
    pub values: Vec<Value>,
    /// The main graph's.
    pub ids: HashMap<String, TensorId>,
    /// By tensor: the main graph's operators that read it, and `None` for the model's caller.
    pub readers: Vec<Vec<Option<usize>>>,
}

impl<'a> Walked<'a> {
    pub fn new(model: &'a ModelProto<'a>, options: &Options) -> Result<Self> {
        let (graph, values) = walk::infer(model, options)?;
        let main = graph.tensors.iter().enumerate().filter(|(_, tensor)| tensor.subgraph == 0);
        let ids = main.map(|(id, tensor)| (tensor.name.clone(), id)).collect();
        let mut readers = vec![Vec::new(); graph.tensors.len()];
        for (index, operator) in graph.subgraphs[0].operators.iter().enumerate() {
            operator.reads.iter().for_each(|&read| readers[read].push(Some(index)));
        }
        graph.subgraphs[0].outputs.iter().for_each(|&output| readers[output].push(None));
        Ok(Self { model, graph, values, ids, readers })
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

    pub fn node(&self, operator: usize) -> Node<'a> {
        let proto = self.proto(operator);
        Node {
            proto,
            attributes: proto.attributes.iter().map(|attribute| (attribute.name, attribute)).collect(),
            opset: self.model.opsets.get(proto.domain).copied().unwrap_or(0),
            inputs: self.inputs(operator).into_iter().map(|it| Some(self.values[it?].clone())).collect(),
        }
    }

    /// The start of new names. A model that was fitted before has such names, in its subgraphs too.
    pub fn unused_prefix(&self, word: &str) -> String {
        let is_unused =
            |prefix: &String| self.graph.tensors.iter().all(|tensor| !tensor.name.starts_with(prefix));
        (0..).map(|count| format!("{word}{count}_")).find(is_unused).unwrap_or_default()
    }

    pub fn name(&self, tensor: TensorId) -> &str {
        &self.graph.tensors[tensor].name
    }

    pub fn shape(&self, tensor: TensorId) -> &[Dim] {
        &self.graph.tensors[tensor].shape
    }

    pub fn element(&self, tensor: TensorId) -> Element {
        self.values[tensor].element
    }
}
