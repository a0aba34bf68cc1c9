//! What an operator's rules say about a node's outputs.

use super::node::{Node, Outcome, Stop, axis};
use super::value::{MAX_SETTING, Shape, Value, awaited};
use super::{fold, operators, types};
use crate::graph::{Dim, TensorId, check_shape, product};

/// What inference says about one output.
#[derive(Clone)]
pub struct Inferred {
    /// Its shape counts only if there is no `stop`.
    pub value: Value,
    pub stop: Option<Stop>,
    /// With a `stop`: the largest shape, where the operator's own rule does not tell it.
    pub worst: Option<Shape>,
}

impl Inferred {
    pub fn new(value: Value, shape: Outcome<Shape>) -> Self {
        match shape {
            Ok(shape) => Self::known(Value { shape, ..value }),
            Err(stop) => Self { value: Value { data: None, ..value }, stop: Some(stop), worst: None },
        }
    }

    pub fn known(value: Value) -> Self {
        Self { value, stop: None, worst: None }
    }
}

/// Applies the operator's rules. Each output starts from `blank`.
pub fn infer(node: &Node, blank: &Value) -> Vec<Inferred> {
    let count = node.proto.outputs.len();
    let shapes: Vec<Outcome<Shape>> = match operators::infer(node) {
        Ok(shapes) => shapes.into_iter().take(count).map(Ok).collect(),
        Err(Stop::UnknownOperator) => {
            // With no input, it can only be a source of new values.
            let value = Value { varies: blank.varies || node.inputs.is_empty(), ..blank.clone() };
            return vec![Inferred::new(value, Err(Stop::UnknownOperator)); count];
        }
        Err(stop) => vec![Err(stop); count],
    };
    let mut split_at = 0;
    let output = |(index, shape): (usize, Outcome<Shape>)| {
        let mut output = match types::of_output(node, index) {
            Ok(element) => Inferred::new(Value { element, ..blank.clone() }, shape),
            Err(stop) => Inferred::new(blank.clone(), Err(stop)),
        };
        let Inferred { value, stop, .. } = &mut output;
        if stop.is_none() && check_shape(&value.shape).is_ok() {
            let data = fold::evaluate(node, value, split_at);
            if data.is_none() {
                value.awaits = awaits(node, value, split_at);
            }
            split_at += axis(node.int("axis", 0), value.shape.len()).map_or(0, |at| value.shape[at]);
            *value = std::mem::take(value).with_data(data);
        }
        output
    };
    shapes.into_iter().enumerate().map(output).collect()
}

/// The inputs of the model whose contents would let this output's be computed.
fn awaits(node: &Node, output: &Value, split_at: Dim) -> Vec<TensorId> {
    let unknown = || node.inputs.iter().flatten().filter(|input| input.data.is_none());
    if unknown().any(|input| input.awaits.is_empty()) || product(&output.shape) > MAX_SETTING as Dim {
        return Vec::new();
    }
    // Trying the operator shows whether it is computed. One may fail as an index, and zero as a divisor.
    let computes = |filler: f64| {
        let filled = |input: &Value| match input.data {
            Some(_) => input.clone(),
            None => input.clone().with_data(Some(vec![filler; product(&input.shape) as usize])),
        };
        let inputs = node.inputs.iter().map(|input| input.as_ref().map(filled)).collect();
        fold::evaluate(&node.with_inputs(inputs), output, split_at).is_some()
    };
    let inputs = awaited(unknown());
    if (1..=MAX_SETTING).contains(&inputs.len()) && (computes(1.0) || computes(0.0)) {
        inputs
    } else {
        Vec::new()
    }
}
