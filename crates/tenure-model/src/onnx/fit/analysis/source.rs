//! The model that is to be fitted, with all that is known of it.

use std::collections::HashMap;
use std::ops::Deref;

use super::facts::Facts;
use super::quantised::{Quantised, is_quantiser};
use super::walked::Walked;
use crate::Options;
use crate::error::Result;
use crate::graph::{Operator, TensorId};
use crate::onnx::element::Element;
use crate::onnx::operators::{departs_from_specification, is_element_wise};
use crate::onnx::proto::{ModelProto, ValueInfo};
use crate::onnx::size::Size;

pub struct Source<'a> {
    walked: Walked<'a>,
    pub facts: Facts,
    pub quantised: Quantised,
    /// By tensor: the first of those that element-wise operators give the same shape.
    pub families: Vec<TensorId>,
    /// Constants that the runtime looks for only in their reader's own graph: scales and zero points.
    /// For each that is stored, or is the Identity of one that is: the stored tensor.
    pub locals: HashMap<TensorId, TensorId>,
    /// The runtime allocates a branch's results by the specification's shapes, so its kernels must keep to those.
    pub may_branch: bool,
}

impl<'a> Deref for Source<'a> {
    type Target = Walked<'a>;

    fn deref(&self) -> &Walked<'a> {
        &self.walked
    }
}

impl<'a> Source<'a> {
    pub fn new(model: &'a ModelProto<'a>, options: &Options) -> Result<Self> {
        let walked = Walked::new(model, options)?;
        let facts = Facts::new(&walked);
        let (families, locals) = (families(&walked, &facts), locals(&walked));
        let may_branch =
            (0..walked.operators().len()).all(|index| !departs_from_specification(&walked.node(index)));
        Ok(Self { may_branch, quantised: Quantised::new(&walked, &facts), walked, facts, families, locals })
    }

    /// Empty if they are not known.
    pub fn sizes(&self, tensor: TensorId) -> &[Size] {
        self.facts.tensors[tensor].shape.as_deref().unwrap_or_default()
    }

    /// Whether its shape is the same in every run.
    pub fn is_static(&self, tensor: TensorId) -> bool {
        self.facts.tensors[tensor]
            .shape
            .as_ref()
            .is_some_and(|it| it.iter().all(|size| size.constant().is_some()))
    }

    /// Its type where it is sliced, or passes between graphs.
    pub fn carried_element(&self, tensor: TensorId) -> Element {
        if self.quantised.pairs.contains_key(&tensor) { Element::UINT8 } else { self.element(tensor) }
    }

    /// Whether it has a type that the runtime can slice, join and pass on.
    pub fn has_usual_type(&self, tensor: TensorId) -> bool {
        let element = self.element(tensor);
        let is_usual = matches!(element, Element::FLOAT | Element::FLOAT16 | Element::DOUBLE | Element::BOOL);
        (is_usual || element.is_integer()) && self.values[tensor].sequence.is_none()
    }

    /// Whether it also has axes of known sizes.
    pub fn is_plain(&self, tensor: TensorId) -> bool {
        self.has_usual_type(tensor) && !self.sizes(tensor).is_empty()
    }

    /// An operator that departs from the specification, and on which a shape depends that the model reads.
    /// The runtime reads the specification's sizes there if it can infer them, and otherwise the true ones.
    pub fn disputed_shape(&self) -> Option<&Operator> {
        let mut causes = HashMap::new();
        for (index, operator) in self.operators().iter().enumerate().filter(|_| !self.may_branch) {
            let cause = |tensors: &[TensorId]| tensors.iter().find_map(|it| causes.get(it).copied());
            if let Some(cause) = cause(&operator.measures) {
                return Some(cause);
            }
            let own = departs_from_specification(&self.node(index)).then_some(operator);
            if let Some(cause) = cause(&operator.reads).or(own) {
                causes.extend(operator.writes.iter().map(|&tensor| (tensor, cause)));
            }
        }
        None
    }

    /// Whether all of the model's work can lie in a branch, which must declare its results.
    pub fn can_be_wrapped(&self) -> bool {
        let is_declared = |output: &ValueInfo| {
            let tensor = self.ids.get(output.name).filter(|&&it| self.has_usual_type(it));
            tensor.is_some_and(|&it| output.element == Some(self.element(it)))
        };
        self.may_branch && self.model.graph.outputs.iter().all(is_declared)
    }
}

fn locals(walked: &Walked) -> HashMap<TensorId, TensorId> {
    let graph = &walked.model.graph;
    let stored = graph.initializers.iter().filter_map(|it| walked.ids.get(it.name));
    let mut origins: HashMap<_, _> = stored.map(|&tensor| (tensor, tensor)).collect();
    // The caller may replace a stored tensor that is an input too.
    for input in graph.inputs.iter().filter_map(|input| walked.ids.get(input.name)) {
        origins.remove(input);
    }
    let mut locals = HashMap::new();
    for (index, operator) in walked.operators().iter().enumerate() {
        let origin = |input: TensorId| Some((input, *origins.get(&input)?));
        match (walked.proto(index).kind, &walked.inputs(index)[..], &operator.writes[..]) {
            ("Identity", &[Some(input)], &[output]) => origins.extend(origin(input).map(|it| (output, it.1))),
            // Blocks' scales are as large as weights.
            (kind, [_, parameters @ ..], _) if is_quantiser(kind) => {
                let small = parameters.iter().flatten().filter(|&&it| walked.shape(it).len() <= 1);
                locals.extend(small.filter_map(|&it| origin(it)));
            }
            _ => {}
        }
    }
    locals
}

fn families(walked: &Walked, facts: &Facts) -> Vec<TensorId> {
    let mut parents: Vec<_> = (0..walked.graph.tensors.len()).collect();
    let root = |parents: &[TensorId], mut tensor: TensorId| {
        while parents[tensor] != tensor {
            tensor = parents[tensor];
        }
        tensor
    };
    for Operator { kind, reads, writes, .. } in walked.operators() {
        let &[output] = &writes[..] else { continue };
        let shape = facts.tensors[output].shape.as_ref();
        if shape.is_some() && (kind == "Softmax" || is_element_wise(kind)) {
            for &input in reads.iter().filter(|&&input| facts.tensors[input].shape.as_ref() == shape) {
                let (a, b) = (root(&parents, input), root(&parents, output));
                parents[a.max(b)] = a.min(b);
            }
        }
    }
    // A parent comes first, so it already names its root.
    (0..parents.len()).for_each(|tensor| parents[tensor] = parents[parents[tensor]]);
    parents
}
