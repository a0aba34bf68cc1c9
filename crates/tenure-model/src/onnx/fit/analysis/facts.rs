//! What is true of each tensor in every run, whatever the inputs' sizes and contents.
//!
//! The walk knows one run: that at the fitted sizes, with the stored value of every input that has one.
//! Its results count here only where nothing that they came from can change.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::lists;
use super::walked::Walked;
use crate::graph::{Dim, Graph, Operator, Storage, TensorId, product};
use crate::onnx::element::Element;
use crate::onnx::node::Node;
use crate::onnx::operators::{self, Cuttable, Operands, Outputs, Sizes};
use crate::onnx::proto::{Dimension, ValueInfo};
use crate::onnx::size::{Size, constants};
use crate::onnx::value::Value;

/// From this version of the format, the caller may replace a stored tensor that is also an input.
const OVERRIDING_VERSION: i64 = 4;
/// A tensor of changing shape with more elements than this is an activation, whatever it is made from.
const LARGEST_GIVEN: Dim = 1 << 12;
/// Floats hold every whole number up to this.
const LARGEST_WHOLE_FLOAT: f64 = (1 << 24) as f64;

#[derive(Clone, Default)]
pub struct Fact {
    /// `None` if not even its rank is known.
    pub shape: Option<Sizes>,
    /// Its contents never change.
    pub is_constant: bool,
    /// It is an activation. The other tensors are *givens*: constants, and small values that follow
    /// from the inputs' shapes. A given can be computed wherever it is needed.
    pub is_active: bool,
    /// Its sizes follow from no others, as where data decides them. They are read from it as the model runs,
    /// like those of an input.
    pub is_root: bool,
    /// The elements of a short list that is not constant.
    list: Option<Vec<Size>>,
}

pub struct Facts {
    /// By tensor.
    pub tensors: Vec<Fact>,
    /// By operator and axis of its outputs.
    pub cuttable: HashMap<(usize, usize), Cuttable>,
    /// The shapes are right in a run in which all of these are zero. They follow from the shapes of inputs and roots alone.
    pub conditions: BTreeSet<Size>,
}

impl Facts {
    pub fn new(walked: &Walked) -> Self {
        let blank = |storage| Fact { is_active: storage != Storage::Constant, ..Fact::default() };
        let tensors = walked.graph.tensors.iter().map(|tensor| blank(tensor.storage)).collect();
        let (mut facts, graph) =
            (Self { tensors, cuttable: HashMap::new(), conditions: BTreeSet::new() }, &walked.model.graph);
        let stored: HashSet<_> = graph.initializers.iter().map(|tensor| tensor.name).collect();
        for &tensor in stored.iter().filter_map(|&name| walked.ids.get(name)) {
            let fact = &mut facts.tensors[tensor];
            (fact.shape, fact.is_constant) = (Some(constants(walked.shape(tensor))), !fact.is_active);
        }
        let is_fed =
            |input: &&ValueInfo| walked.model.version >= OVERRIDING_VERSION || !stored.contains(input.name);
        for input in graph.inputs.iter().filter(is_fed) {
            facts.add_input(walked, input);
        }
        (0..walked.operators().len()).for_each(|index| facts.add_operator(walked, index));
        facts
    }

    /// Runtimes do not hold axes of one name to one size, so each is a size of its own.
    fn add_input(&mut self, walked: &Walked, input: &ValueInfo) {
        let Some(&tensor) = walked.ids.get(input.name) else { return };
        let (value, fact) = (&walked.values[tensor], &mut self.tensors[tensor]);
        let size = |(axis, (declared, &fitted))| match declared {
            &Dimension::Size(size) => size.into(),
            _ => Size::axis(tensor, axis, fitted),
        };
        let shape =
            input.shape.as_ref().map(|it| it.iter().zip(&value.shape).enumerate().map(size).collect());
        (fact.shape, fact.is_constant) = (shape.filter(|shape: &Sizes| describes(shape, value)), false);
        fact.list = elements(tensor, value, fact);
    }

    fn add_operator(&mut self, walked: &Walked, index: usize) {
        let Operator { reads, measures, writes, stateful, .. } = &walked.operators()[index];
        let node = self.steady_node(walked, index);
        let operands = self.operands(walked, index, &node);
        let mut shapes = operands.as_ref().map_or_else(Vec::new, |node| self.shapes(walked, index, node));
        shapes.resize(writes.len(), None);
        let is_large = |(&tensor, shape): (&TensorId, &Option<Sizes>)| {
            product(walked.shape(tensor)) > LARGEST_GIVEN && !is_fixed(shape)
        };
        let is_active = *stateful
            || reads.iter().any(|&tensor| self.tensors[tensor].is_active)
            || measures.iter().any(|&tensor| self.tensors[tensor].shape.is_none())
            || writes.iter().zip(&shapes).any(is_large);
        let is_constant =
            !is_active && measures.is_empty() && reads.iter().all(|&it| self.tensors[it].is_constant);
        for (&tensor, shape) in writes.iter().zip(shapes) {
            let value = &walked.values[tensor];
            let fixed = (shape.is_none() && is_active)
                .then(|| operators::fixed_axes(&node, operands.as_ref()))
                .flatten();
            let root = fixed.map(|fixed| {
                let size = |(axis, &size): (_, &Dim)| {
                    if fixed.contains(&axis) { size.into() } else { Size::axis(tensor, axis, size) }
                };
                value.shape.iter().enumerate().map(size).collect()
            });
            let (is_root, shape) = (root.is_some(), shape.or(root));
            let mut fact = Fact { shape, is_constant, is_active, is_root, list: None };
            if !is_constant && let Some(elements) = elements(tensor, value, &fact) {
                let followed =
                    operands.as_ref().and_then(|node| lists::evaluate(node, value)).filter(|list| {
                        list.iter().all(Size::is_tractable)
                            && list.iter().map(Size::fitted).eq(elements.iter().map(Size::fitted))
                    });
                fact.is_constant =
                    followed.as_ref().is_some_and(|list| list.iter().all(|it| it.constant().is_some()));
                fact.list = followed.or(value.element.is_integer().then_some(elements));
            }
            self.tensors[tensor] = fact;
        }
    }

    /// The node, with only those contents that never change.
    fn steady_node<'a>(&self, walked: &Walked<'a>, index: usize) -> Node<'a> {
        let mut node = walked.node(index);
        for (input, value) in walked.inputs(index).into_iter().zip(&mut node.inputs) {
            if let (Some(input), Some(value)) = (input, value) {
                value.data.take_if(|_| !self.tensors[input].is_constant);
            }
        }
        node
    }

    /// `None` unless every input's shape is known.
    fn operands<'a>(&self, walked: &Walked, index: usize, node: &'a Node<'a>) -> Option<Operands<'a>> {
        let (mut shapes, mut lists) = (Vec::new(), Vec::new());
        for (input, value) in walked.inputs(index).into_iter().zip(&node.inputs) {
            let Some((fact, value)) = input.map(|input| &self.tensors[input]).zip(value.as_ref()) else {
                shapes.push(None);
                lists.push(None);
                continue;
            };
            shapes.push(Some(fact.shape.clone()?));
            lists.push(whole_numbers(value).map(|numbers| constants(&numbers)).or_else(|| fact.list.clone()));
        }
        Some(Operands { node, shapes, lists })
    }

    /// The shapes of the outputs that are not omitted. It notes the axes that can be cut.
    fn shapes(&mut self, walked: &Walked, index: usize, node: &Operands) -> Vec<Option<Sizes>> {
        let operator = &walked.operators()[index];
        let values = || operator.writes.iter().map(|&tensor| &walked.values[tensor]);
        if !operator.calls.is_empty() {
            let holds = self.is_always_as_walked(walked, operator);
            let as_walked = |it: &Value| Some(constants(&it.shape)).filter(|shape| describes(shape, it));
            return values().map(|it| as_walked(it).filter(|_| holds && !it.is_bound)).collect();
        }
        if operators::exceeds_signature(node) || operators::departs_from_specification(node) {
            return Vec::new();
        }
        let Ok(outputs) = operators::describe(node) else { return Vec::new() };
        let described = [outputs.first()].into_iter().chain(outputs.others.iter().cloned()).map(Some);
        let made = node.proto.outputs.iter().zip(described.chain(std::iter::repeat(None)));
        let checked = |(shape, value): (Option<Sizes>, _)| {
            let sizes = shape.filter(|shape| describes(shape, value))?.into_iter();
            Some(sizes.map(|size| size.known_at_least(Some(0))).collect())
        };
        let shapes: Vec<_> =
            made.filter(|it| !it.0.is_empty()).map(|it| it.1).zip(values()).map(checked).collect();
        let open = outputs.conditions.iter().filter(|zero| zero.constant() != Some(0));
        if !open.clone().all(|zero| zero.is_tractable() && zero.lists().is_empty()) {
            return Vec::new();
        }
        self.conditions.extend(open.cloned());
        self.add_cuttable(index, outputs, &shapes);
        shapes
    }

    fn add_cuttable(&mut self, index: usize, outputs: Outputs, shapes: &[Option<Sizes>]) {
        for (at, axis) in outputs.axes.into_iter().enumerate() {
            let is_shared =
                shapes.iter().all(|shape| shape.as_ref().and_then(|it| it.get(at)) == Some(&axis.size));
            if let Some(mut cuttable) = axis.cuttable.filter(|_| is_shared) {
                cuttable.conditions.retain(|zero| zero.constant() != Some(0));
                if cuttable.conditions.iter().all(Size::is_tractable) {
                    self.cuttable.insert((index, at), cuttable);
                }
            }
        }
    }

    /// Whether the walk inferred the shapes in the graphs that an operator calls, and from nothing that can change.
    fn is_always_as_walked(&self, walked: &Walked, operator: &Operator) -> bool {
        let is_steady = |&tensor: &TensorId| {
            let fact = &self.tensors[tensor];
            is_fixed(&fact.shape) && (fact.is_constant || walked.values[tensor].data.is_none())
        };
        operator.reads.iter().all(is_steady) && calls_only_known(&walked.graph, operator)
    }
}

fn calls_only_known(graph: &Graph, caller: &Operator) -> bool {
    let mut called = caller.calls.iter().flat_map(|&subgraph| &graph.subgraphs[subgraph].operators);
    called.all(|it| if it.calls.is_empty() { !it.stateful } else { calls_only_known(graph, it) })
}

fn is_fixed(shape: &Option<Sizes>) -> bool {
    shape.as_ref().is_some_and(|shape| shape.iter().all(|size| size.constant().is_some()))
}

/// Whether a shape agrees with what the walk found.
fn describes(shape: &[Size], value: &Value) -> bool {
    let is_tensor = value.sequence.is_none() && !value.element.is_object();
    is_tensor
        && shape.iter().all(Size::is_tractable)
        && shape.iter().map(Size::fitted).eq(value.shape.iter().copied())
}

fn whole_numbers(value: &Value) -> Option<Vec<Dim>> {
    let is_exact = value.element.is_integer() || value.element == Element::BOOL;
    let whole =
        |&it: &f64| (is_exact || it.fract() == 0.0 && it.abs() <= LARGEST_WHOLE_FLOAT).then_some(it as i64);
    let data = value.data.as_ref().filter(|data| data.len() <= lists::MAX_LENGTH)?;
    data.iter().map(|number| whole(number).map(Dim::from)).collect()
}

/// The elements of a given list, as the model will compute them.
fn elements(tensor: TensorId, value: &Value, fact: &Fact) -> Option<Vec<Size>> {
    let numbers = whole_numbers(value).filter(|_| !fact.is_active && is_fixed(&fact.shape))?;
    Some(
        numbers.into_iter().enumerate().map(|(index, fitted)| Size::element(tensor, index, fitted)).collect(),
    )
}
