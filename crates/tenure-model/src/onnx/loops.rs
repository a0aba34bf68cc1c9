//! `Loop`, `Scan` and `SequenceMap`. Values that a loop carries pass through the node's outputs from
//! one turn to the next.

use std::ops::Range;

use super::control::Call;
use super::element::Element;
use super::node::{Outcome, Stop, axis};
use super::outputs::Inferred;
use super::proto::ValueInfo;
use super::rehearsal::{NO_LIMIT, Rehearsal, limit, scanned_list};
use super::value::{Shape, Value};
use super::walk::Walker;
use crate::error::Result;
use crate::graph::Dim;

/// How often a loop's body runs.
struct Turns {
    exactly: Outcome<Dim>,
    at_most: Option<Dim>,
}

impl<'a> Walker<'a> {
    pub fn repeat(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let (mark, names) = (self.mark(call.operator), &call.node.proto.outputs);
        let outputs = self.any_turn(call);
        let is_given = |name: &str| self.bindings.shape(name).is_some();
        let is_open =
            |(output, name): (&Inferred, &&str)| output.stop.is_some() && !name.is_empty() && !is_given(name);
        let has_doubts = self.doubts.len() > mark.doubts;
        if !has_doubts && !outputs.as_ref().is_ok_and(|outputs| outputs.iter().zip(names).any(is_open)) {
            return outputs;
        }
        self.rewind(call.operator, mark);
        let Some(Rehearsal { body, outputs }) = self.rehearse(call) else { return self.any_turn(call) };
        let outer = std::mem::replace(&mut self.largest, body);
        let walked = self.any_turn(call);
        self.largest = outer;
        walked?;
        let output = |(value, name): (Value, &&str)| {
            let is_bound = value.is_bound || self.bindings.shape(name).is_some();
            Inferred::known(Value { is_bound, ..value })
        };
        Ok(outputs.into_iter().zip(names).map(output).collect())
    }

    /// Walks a `Loop`'s body once for all its turns, and returns the loop's outputs.
    fn any_turn(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let node = call.node;
        let carried = self.carried(call, 2..node.inputs.len())?;
        let results = self.turn(call, None, &carried)?;
        let (goes_on, results) =
            results.split_first().ok_or_else(|| call.invalid("its body has no condition"))?;
        let is_true = |condition: &Value| condition.scalar() == Some(1.0);
        let limit = limit(node).map(|limit| limit.max(0));
        let runs_through = node.optional(1).is_none_or(is_true) && is_true(goes_on);
        let at_most = limit.as_ref().ok().copied().filter(|&limit| limit < NO_LIMIT);
        let exactly = if runs_through { limit } else { Err(Stop::DependsOnData) };
        Ok(outputs(call, &carried, results, &Turns { exactly, at_most }, |_| 0))
    }

    /// Walks a `Loop`'s body. Its results start with the condition.
    pub fn turn(
        &mut self,
        call: &mut Call<'a, '_>,
        number: Option<Dim>,
        carried: &[Value],
    ) -> Result<Vec<Value>> {
        if let Some(list) = scanned_list(call.node) {
            let item = call.fresh(&Value::new(list.element, Shape::new()));
            let item = item.with_data(number.and_then(|turn| Some(vec![list.at([turn])?])));
            let goes_on = Value::new(Element::BOOL, Shape::new()).with_data(Some(vec![1.0]));
            return Ok([vec![goes_on], self.subgraph(call, "body", vec![item])?].concat());
        }
        let number =
            call.fresh(&Value::new(Element::INT64, Shape::new())).with_data(number.map(|it| vec![it as f64]));
        // While the body runs, the condition is true.
        let condition = call.node.optional(1).map_or(Shape::new(), |condition| condition.shape.clone());
        let condition = Value::new(Element::BOOL, condition).with_data(Some(vec![1.0]));
        self.subgraph(call, "body", [&[number, condition], carried].concat())
    }

    pub fn scan(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let node = call.node;
        if scanned_list(node).is_some() {
            return self.repeat(call);
        }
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
        let turns = Turns { exactly: Ok(turns), at_most: Some(turns) };
        Ok(outputs(call, &carried, &results, &turns, |index| nth(&output_axes, index)))
    }

    /// The body is planned for each sequence's largest item.
    pub fn map(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let item = |input: &Value| match &input.sequence {
            None => call.fresh(input),
            Some(sequence) => Value {
                shape: sequence.largest_item().unwrap_or_default(),
                is_bound: !sequence.is_uniform() || input.is_bound,
                sequence: None,
                ..call.fresh(input)
            },
        };
        let inputs = call.node.inputs.iter().flatten().map(item).collect();
        let count = call.checked(call.node.input(0))?.item_count();
        let results = self.subgraph(call, "body", inputs)?;
        let output = |result: &Value| {
            let items = vec![result.shape[..].into(); count];
            call.checked(call.fresh(result).holding(items)).map(Inferred::known)
        };
        results.iter().map(output).collect()
    }

    /// The values that a loop starts from. One that grows is planned at the bound given for its last value.
    fn carried(&self, call: &Call<'a, '_>, inputs: Range<usize>) -> Result<Vec<Value>> {
        let carry = |(output, input): (usize, usize)| {
            let first = call.fresh(call.checked(call.node.input(input))?);
            let bound = call.node.proto.outputs.get(output).and_then(|name| {
                let chosen =
                    |info: &&&ValueInfo| info.shape.iter().flatten().any(|it| self.bindings.is_bound(it));
                self.bindings
                    .shape(name)
                    .or_else(|| self.bindings.resolve(call.scope.declared.get(name).filter(chosen)?))
            });
            match bound.filter(|bound| *bound != first.shape) {
                Some(shape) => {
                    let bounded = Value { varies: true, is_bound: true, ..first }.stated(shape);
                    bounded.map_err(|fault| call.invalid(&format!("its output {output} {fault}")))
                }
                None => Ok(first),
            }
        };
        inputs.enumerate().map(carry).collect()
    }
}

/// The carried values, which must keep their shapes, and then the others stacked along the axes given.
fn outputs(
    call: &Call,
    carried: &[Value],
    results: &[Value],
    turns: &Turns,
    axis_of: impl Fn(usize) -> Dim,
) -> Vec<Inferred> {
    let output = |(index, result): (usize, &Value)| match carried.get(index) {
        Some(first) => {
            let (varies, is_bound) = (first.varies || result.varies, first.is_bound || result.is_bound);
            let value = call.fresh(&Value { varies, is_bound, ..result.clone() });
            let is_steady = first.shape == result.shape && first.sequence == result.sequence;
            Inferred::new(value, is_steady.then(|| first.shape.clone()).ok_or(Stop::DependsOnData))
        }
        None => {
            let stacked = |turns: Dim| {
                let mut shape = result.shape.clone();
                shape.insert(axis(axis_of(index - carried.len()), shape.len() + 1)?, turns);
                Ok(shape)
            };
            let worst = turns.at_most.and_then(|turns| stacked(turns).ok());
            let data = result.data.clone().filter(|_| matches!(turns.exactly, Ok(1)));
            let value = Value { data, ..call.fresh(result) };
            Inferred { worst, ..Inferred::new(value, turns.exactly.clone().and_then(stacked)) }
        }
    };
    results.iter().enumerate().map(output).collect()
}
