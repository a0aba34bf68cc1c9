//! A node's outputs: inferred where that works, and otherwise as the user or the model states them.

use super::bindings::shape_flag;
use super::element::{self, Element};
use super::node::{Node, Outcome, Stop, axis};
use super::proto::ValueInfo;
use super::value::{Shape, Value};
use super::walk::{Scope, Walker};
use super::{fold, shapes};
use crate::error::Result;
use crate::graph::{Operator, check_shape};
use crate::{Error, ErrorKind};

/// What inference says about one output.
#[derive(Clone)]
pub struct Inferred {
    /// Its shape counts only if there is no `stop`.
    pub value: Value,
    pub stop: Option<Stop>,
}

impl Inferred {
    pub fn new(value: Value, shape: Outcome<Shape>) -> Self {
        match shape {
            Ok(shape) => Self { value: Value { shape, ..value }, stop: None },
            Err(stop) => Self { value: Value { data: None, ..value }, stop: Some(stop) },
        }
    }
}

/// Applies the operator's rules. Each output starts from `blank`.
pub fn infer(node: &Node, blank: &Value) -> Vec<Inferred> {
    let count = node.proto.outputs.len();
    let shapes: Vec<Outcome<Shape>> = match shapes::infer(node) {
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
        let mut output = match element::of_output(node, index) {
            Ok(element) => Inferred::new(Value { element, ..blank.clone() }, shape),
            Err(stop) => Inferred::new(blank.clone(), Err(stop)),
        };
        let Inferred { value, stop } = &mut output;
        if stop.is_none() && check_shape(&value.shape).is_ok() {
            let data = fold::evaluate(node, value, split_at);
            split_at += axis(node.int("axis", 0), value.shape.len()).map_or(0, |at| value.shape[at]);
            *value = std::mem::take(value).with_data(data);
        }
        output
    };
    shapes.into_iter().enumerate().map(output).collect()
}

/// The bounds that the user has yet to give. A detection model needs many, so where a node has a
/// worst case the walk goes on with that, and one error asks for all of them.
#[derive(Default)]
pub struct MissingBounds {
    reasons: Vec<String>,
    flags: Vec<String>,
}

impl MissingBounds {
    pub fn error(&self) -> Option<Error> {
        let reasons = match &self.reasons[..] {
            [] => return None,
            [first, _, .., last] => {
                format!("{first}; {} more nodes need a bound; {last}", self.reasons.len() - 2)
            }
            few => few.join("; "),
        };
        let message = format!("{reasons}. Give the largest with: {}", self.flags.join(" "));
        Some(Error::new(ErrorKind::UnknownShape, message))
    }

    fn add_reason(&mut self, operator: &Operator, stop: &Stop) {
        let reason = match stop {
            Stop::UnknownOperator => "is an operator whose shapes tenure does not know",
            Stop::DependsOnData => "has a shape that depends on data",
            Stop::UnknownConstant => {
                "has a shape that depends on a constant that is external or not computed"
            }
            Stop::Invalid(fault) => &format!("fails at these bounds: {fault}"),
        };
        self.reasons.push(format!("the node {} {reason}", operator.label()));
        self.reasons.dedup();
    }
}

impl<'a> Walker<'a> {
    /// Each output's value, or `None` for an omitted one.
    pub fn settle(
        &mut self,
        scope: &Scope<'a, '_>,
        node: &Node<'a>,
        operator: &Operator,
        inferred: Vec<Inferred>,
    ) -> Result<Vec<Option<Value>>> {
        let invalid = |fault: &str| {
            let shapes: Vec<_> = node.inputs.iter().flatten().map(|input| &input.shape).take(8).collect();
            Error::bad_input(format!("the node {} fails on inputs of {shapes:?}: {fault}", operator.label()))
        };
        let (mut inferred, mut values, mut is_stuck) = (inferred.into_iter(), Vec::new(), false);
        for (index, &name) in node.proto.outputs.iter().enumerate() {
            let output = inferred.next();
            if name.is_empty() {
                values.push(None);
                continue;
            }
            let Inferred { mut value, stop } = output.ok_or_else(|| invalid("it has too many outputs"))?;
            let (given, declared) = (self.bindings.shape(name), scope.declared.get(name).copied());
            match (stop, given) {
                (None, given) if given.as_ref().is_none_or(|given| *given == value.shape) => {}
                (None, _) if !value.is_bound => {
                    return Err(invalid(&format!("{name:?} is {:?}, not the shape given", value.shape)));
                }
                (Some(Stop::Invalid(fault)), _) if !value.is_bound => return Err(invalid(&fault)),
                (stop, given) => {
                    let stop = stop.unwrap_or(Stop::DependsOnData);
                    let shape = given.or_else(|| self.bindings.resolve(declared?)).or_else(|| {
                        let worst = shapes::worst_case(node, index);
                        let flag = worst.as_ref().map(|worst| shape_flag(name, worst));
                        self.missing
                            .flags
                            .push(flag.unwrap_or_else(|| self.bindings.open_flag(name, declared)));
                        self.missing.add_reason(operator, &stop);
                        worst
                    });
                    is_stuck |= shape.is_none();
                    let is_bound = value.is_bound || matches!(stop, Stop::DependsOnData);
                    value = Value { shape: shape.unwrap_or_default(), data: None, is_bound, ..value };
                    if value.element == Element::default() {
                        value.element = self.undeclared_element(node, name, declared);
                    }
                }
            }
            check_shape(&value.shape).map_err(|fault| invalid(&format!("{name:?} {fault}")))?;
            values.push(Some(value));
        }
        is_stuck.then(|| self.missing.error()).flatten().map_or(Ok(values), Err)
    }

    /// The type of an unknown operator's output.
    fn undeclared_element(&mut self, node: &Node, name: &str, declared: Option<&ValueInfo>) -> Element {
        declared.and_then(|info| info.element).unwrap_or_else(|| {
            let element = node.optional(0).map_or(Element::FLOAT, |input| input.element);
            let bits = element.bits().unwrap_or(0);
            let warning = format!("the type of {name:?} is not declared; {bits} bits are assumed");
            self.graph.warnings.push(warning);
            element
        })
    }
}
