//! Nodes that run a graph of their own: `If`, `Loop`, `Scan`, and calls of the model's functions.
//! Values that a loop carries pass through the node's outputs from one turn to the next.

use super::element::Element;
use super::node::{Node, Outcome, Stop, axis};
use super::outputs::Inferred;
use super::proto::Function;
use super::value::{Shape, Value};
use super::walk::{Scope, Walker};
use crate::Error;
use crate::error::Result;
use crate::graph::{Dim, Operator, TensorId};

/// A node that is being walked.
struct Call<'a, 'b> {
    scope: &'b Scope<'a, 'b>,
    node: &'b Node<'a>,
    operator: &'b mut Operator,
    /// What its outputs inherit from its inputs.
    blank: &'b Value,
}

impl Call<'_, '_> {
    fn invalid(&self, fault: &str) -> Error {
        Error::bad_input(format!("the node {} is invalid: {fault}", self.operator.label()))
    }

    fn checked<T>(&self, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|stop| self.invalid(if let Stop::Invalid(fault) = &stop { fault } else { "" }))
    }

    /// A value of this type and shape that is new on each turn or in each branch.
    fn fresh(&self, like: &Value) -> Value {
        let (varies, is_bound) = (like.varies || self.blank.varies, like.is_bound || self.blank.is_bound);
        Value { data: None, varies, is_bound, ..like.clone() }
    }

    /// A value that must have one shape in both places.
    fn either(&self, a: &Value, b: &Value) -> Inferred {
        let value = Value { varies: a.varies || b.varies, is_bound: a.is_bound || b.is_bound, ..a.clone() };
        Inferred::new(
            self.fresh(&value),
            (a.shape == b.shape).then(|| a.shape.clone()).ok_or(Stop::DependsOnData),
        )
    }

    /// One result from each turn, along a new axis.
    fn stacked(&self, result: &Value, at: Dim, turns: Outcome<Dim>) -> Inferred {
        let shape = turns.and_then(|turns| {
            let mut shape = result.shape.clone();
            shape.insert(axis(at, shape.len() + 1)?, turns);
            Ok(shape)
        });
        Inferred::new(self.fresh(result), shape)
    }
}

impl<'a> Walker<'a> {
    /// The outputs, if the node is one of these. The graphs that it runs are added to `operator`.
    pub fn call<'b>(
        &mut self,
        scope: &'b Scope<'a, 'b>,
        node: &'b Node<'a>,
        inputs: &[Option<TensorId>],
        operator: &'b mut Operator,
        blank: &'b Value,
    ) -> Result<Option<Vec<Inferred>>> {
        let call = &mut Call { scope, node, operator, blank };
        let key = [node.proto.domain, node.kind(), node.proto.overload];
        match (self.model.functions.get(&key), key) {
            (Some(function), _) => self.function(call, function, inputs).map(Some),
            (_, ["", "If", _]) => self.branch(call).map(Some),
            (_, ["", "Loop", _]) => self.repeat(call).map(Some),
            (_, ["", "Scan", _]) if node.opset >= 9 => self.scan(call).map(Some),
            _ => Ok(None),
        }
    }

    fn function(
        &mut self,
        call: &mut Call<'a, '_>,
        function: &'a Function<'a>,
        inputs: &[Option<TensorId>],
    ) -> Result<Vec<Inferred>> {
        let defaults = function.defaults.iter().map(|attribute| (attribute.name, attribute));
        let arguments: Vec<_> = call.node.attributes.iter().copied().chain(defaults).collect();
        let mut scope = self.scope(
            &function.body,
            call.operator.label(),
            Some(call.scope),
            &function.opsets,
            &arguments,
        )?;
        scope.is_closed = true;
        call.operator.calls.push(scope.subgraph);
        let passed = inputs.iter().copied().chain(std::iter::repeat(None));
        scope.names.extend(function.body.inputs.iter().map(|input| input.name).zip(passed));
        Ok(self.body(&mut scope)?.into_iter().map(|value| passed_on(value, call.blank)).collect())
    }

    fn subgraph(
        &mut self,
        call: &mut Call<'a, '_>,
        attribute: &str,
        inputs: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let proto = call.node.attribute(attribute).and_then(|attribute| attribute.graph.as_deref());
        let proto = proto.filter(|proto| proto.inputs.len() == inputs.len());
        let proto = proto
            .ok_or_else(|| call.invalid(&format!("it has no {attribute} with {} inputs", inputs.len())))?;
        let (name, outer) = (format!("{attribute} of {}", call.operator.label()), call.scope);
        let mut scope = self.scope(proto, name, Some(outer), outer.opsets, outer.arguments)?;
        call.operator.calls.push(scope.subgraph);
        for (input, value) in proto.inputs.iter().zip(inputs) {
            self.add_input(&mut scope, input.name, value)?;
        }
        self.body(&mut scope)
    }

    fn branch(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let condition = call.checked(call.node.input(0))?;
        // A branch that these shapes never take need not be valid for them.
        if let Some(holds) = condition.scalar().filter(|_| !condition.is_bound) {
            let values =
                self.subgraph(call, if holds != 0.0 { "then_branch" } else { "else_branch" }, Vec::new())?;
            return Ok(values.into_iter().map(|value| passed_on(value, call.blank)).collect());
        }
        let first = self.subgraph(call, "then_branch", Vec::new())?;
        let second = self.subgraph(call, "else_branch", Vec::new())?;
        Ok(first.iter().zip(&second).map(|(a, b)| call.either(a, b)).collect())
    }

    /// The values that a loop starts from. One that grows is planned at the bound given for its last value.
    fn carried(&mut self, call: &Call<'a, '_>, inputs: std::ops::Range<usize>) -> Result<Vec<Value>> {
        let carry = |(output, input): (usize, usize)| {
            let first = call.fresh(call.checked(call.node.input(input))?);
            let bound = call.node.proto.outputs.get(output).and_then(|name| self.bindings.shape(name));
            Ok(match bound.filter(|bound| *bound != first.shape) {
                Some(shape) => Value { shape, varies: true, is_bound: true, ..first },
                None => first,
            })
        };
        inputs.enumerate().map(carry).collect()
    }

    fn repeat(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let node = call.node;
        let carried = self.carried(call, 2..node.inputs.len())?;
        let turn = call.fresh(&Value::new(Element::INT64, Shape::new()));
        // While the body runs, the condition is true.
        let condition = node.optional(1).map_or(Shape::new(), |condition| condition.shape.clone());
        let condition = Value::new(Element::BOOL, condition).with_data(Some(vec![1.0]));
        let results = self.subgraph(call, "body", [vec![turn, condition], carried.clone()].concat())?;
        let (goes_on, results) =
            results.split_first().ok_or_else(|| call.invalid("its body has no condition"))?;
        let is_true = |condition: &Value| condition.scalar() == Some(1.0);
        let turns = match node.optional(0) {
            Some(_) if node.optional(1).is_none_or(is_true) && is_true(goes_on) => node.int_scalar(0),
            _ => Err(Stop::DependsOnData),
        };
        let output = |(index, result)| match carried.get(index) {
            Some(first) => call.either(first, result),
            None => call.stacked(result, 0, turns.clone().map(|turns| turns.max(0))),
        };
        Ok(results.iter().enumerate().map(output).collect())
    }

    fn scan(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let node = call.node;
        let states = node.inputs.len().saturating_sub(call.checked(node.count("num_scan_inputs"))? as usize);
        let [input_axes, output_axes] = ["scan_input_axes", "scan_output_axes"].map(|name| node.ints(name));
        let nth = |axes: &Option<Shape>, index: usize| {
            axes.as_ref().and_then(|it| it.get(index).copied()).unwrap_or(0)
        };
        let mut inputs = self.carried(call, 0..states)?;
        let (carried, mut turns) = (inputs.clone(), 0);
        for input in states..node.inputs.len() {
            let mut slice = call.fresh(call.checked(node.input(input))?);
            turns =
                slice.shape.remove(call.checked(axis(nth(&input_axes, input - states), slice.shape.len()))?);
            inputs.push(slice);
        }
        let results = self.subgraph(call, "body", inputs)?;
        let output = |(index, result)| match carried.get(index) {
            Some(first) => call.either(first, result),
            None => call.stacked(result, nth(&output_axes, index - states), Ok(turns)),
        };
        Ok(results.iter().enumerate().map(output).collect())
    }
}

/// The result of a graph that runs exactly once. Its data, if known, stays known.
fn passed_on(value: Value, blank: &Value) -> Inferred {
    Inferred { value: Value { varies: value.varies || blank.varies, ..value }, stop: None }
}
