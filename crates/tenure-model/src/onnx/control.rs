//! Nodes that run a graph of their own: `If`, the loops, and calls of the model's functions.

use super::doubts::Doubt;
use super::node::{Node, Outcome, Stop};
use super::outputs::Inferred;
use super::proto::Function;
use super::value::Value;
use super::walk::{Scope, Walker};
use crate::Error;
use crate::error::Result;
use crate::graph::{Operator, TensorId};

/// A node that is being walked.
pub struct Call<'a, 'b> {
    pub scope: &'b Scope<'a, 'b>,
    pub node: &'b Node<'a>,
    pub operator: &'b mut Operator,
    /// What its outputs inherit from its inputs.
    pub blank: &'b Value,
}

impl Call<'_, '_> {
    pub fn invalid(&self, fault: &str) -> Error {
        Error::bad_input(format!("the node {} is invalid: {fault}", self.operator.label()))
    }

    pub fn checked<T>(&self, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|stop| self.invalid(if let Stop::Invalid(fault) = &stop { fault } else { "" }))
    }

    /// A value of this type and shape that is new on each turn or in each branch.
    pub fn fresh(&self, like: &Value) -> Value {
        let (varies, is_bound) = (like.varies || self.blank.varies, like.is_bound || self.blank.is_bound);
        Value { data: None, varies, is_bound, awaits: Vec::new(), ..like.clone() }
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
            (_, ["", "SequenceMap", _]) => self.map(call).map(Some),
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

    pub fn subgraph(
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
            let rehearsed = self.largest.get(input.name).filter(|_| value.data.is_none());
            let value = rehearsed.map(|it| it.in_place_of(&value)).unwrap_or(value);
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
        let (first, second) = (self.try_branch(call, "then_branch")?, self.try_branch(call, "else_branch")?);
        let label = call.operator.label();
        let (values, warning) = match (first, second) {
            (Err(misfit), Err(_)) => {
                self.has_misfit = true;
                return Err(misfit);
            }
            (Ok(values), Err(misfit)) => {
                (values, format!("the plan leaves out the else_branch of {label}, since {misfit}"))
            }
            (Err(misfit), Ok(values)) => {
                (values, format!("the plan leaves out the then_branch of {label}, since {misfit}"))
            }
            (Ok(first), Ok(second)) => {
                let pairs = || first.iter().zip(&second);
                let values = pairs().map(|(a, b)| Ok(call.fresh(&a.or(b)?))).collect::<Outcome<Vec<_>>>();
                let values = call.checked(values)?;
                let is_given = |name: &&str| self.bindings.shape(name).is_some();
                if pairs()
                    .zip(&call.node.proto.outputs)
                    .all(|((a, b), name)| a.shape == b.shape || is_given(name))
                {
                    return Ok(values.into_iter().map(Inferred::known).collect());
                }
                (
                    values,
                    format!("the branches of {label} give different shapes, and the plan is for the larger"),
                )
            }
        };
        let advice = match &self.value_flags(&condition.awaits)[..] {
            [] => String::new(),
            flags => format!(". Choose a branch with: {}", flags.join(" ")),
        };
        self.graph.warnings.push(warning + &advice);
        Ok(values.into_iter().map(|value| passed_on(value, call.blank)).collect())
    }

    /// The inner error is for a branch that cannot run at these shapes. It leaves no trace in the graph.
    fn try_branch(&mut self, call: &mut Call<'a, '_>, attribute: &str) -> Result<Result<Vec<Value>>> {
        let mark = self.mark(call.operator);
        match self.subgraph(call, attribute, Vec::new()) {
            // After a shape that is still to be given, a misfit proves nothing.
            Err(misfit) if self.has_misfit && !self.doubts[mark.doubts..].iter().any(Doubt::is_open) => {
                self.rewind(call.operator, mark);
                Ok(Err(misfit))
            }
            other => other.map(Ok),
        }
    }
}

/// The result of a graph that runs exactly once. Its data, if known, stays known.
fn passed_on(value: Value, blank: &Value) -> Inferred {
    Inferred::known(Value { varies: value.varies || blank.varies, ..value })
}
