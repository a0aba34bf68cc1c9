//! `Loop`, `Scan` and `SequenceMap`. Values that a loop carries pass through the node's outputs from
//! one turn to the next.

use std::ops::Range;

use super::control::Call;
use super::element::Element;
use super::node::{Outcome, Stop, axis};
use super::outputs::Inferred;
use super::value::{MAX_ITEMS_IN_SEQUENCE, Sequence, Shape, Value};
use super::walk::Walker;
use crate::error::Result;
use crate::graph::Dim;

/// Exporters give a `while` loop the largest integer as its limit.
const NO_LIMIT: Dim = i32::MAX as Dim;

/// How often a loop's body runs.
struct Turns {
    exactly: Outcome<Dim>,
    at_most: Option<Dim>,
}

impl<'a> Walker<'a> {
    pub fn repeat(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let carried = self.carried(call, 2..call.node.inputs.len())?;
        let mark = self.mark(call.operator);
        let (turns, results) = self.turn(call, &carried)?;
        let mut outputs = outputs(call, &carried, &results, &turns, |_| 0);

        // The body is planned for its last turn, when the sequences that it adds to are longest.
        let after = |turns: Dim| {
            let each = carried.iter().zip(&results).zip(&call.node.proto.outputs);
            let each = each.map(|((first, result), name)| match self.bindings.shape(name) {
                None => grown(first, result, turns),
                Some(_) => None,
            });
            each.collect::<Vec<_>>()
        };
        let Some(most) = turns.at_most else { return Ok(outputs) };
        let (before_last, planned, ends) = (after((most - 1).max(0)), after(most.max(1)), after(most));
        if ends.iter().all(Option::is_none) {
            return Ok(outputs);
        }
        self.rewind(call.operator, mark);
        let last: Vec<_> =
            before_last.into_iter().zip(&carried).map(|(it, first)| it.unwrap_or(first.clone())).collect();
        let (turns, results) = self.turn(call, &last)?;
        outputs = self::outputs(call, &last, &results, &turns, |_| 0);
        for (index, (planned, end)) in planned.into_iter().zip(ends).enumerate() {
            // If the last turn adds other items than the first, they grow too, and need a bound.
            if let (Some(planned), Some(end), Some(result)) = (planned, end, results.get(index))
                && planned.sequence == result.sequence
            {
                let is_bound = result.is_bound || turns.exactly.is_err();
                outputs[index] = Inferred::known(left(call, index + 2, Value { is_bound, ..end }));
            }
        }
        Ok(outputs)
    }

    /// Walks a `Loop`'s body once. The results lack the condition.
    fn turn(&mut self, call: &mut Call<'a, '_>, carried: &[Value]) -> Result<(Turns, Vec<Value>)> {
        let node = call.node;
        let number = call.fresh(&Value::new(Element::INT64, Shape::new()));
        // While the body runs, the condition is true.
        let condition = node.optional(1).map_or(Shape::new(), |condition| condition.shape.clone());
        let condition = Value::new(Element::BOOL, condition).with_data(Some(vec![1.0]));
        let results = self.subgraph(call, "body", [&[number, condition], carried].concat())?;
        let (goes_on, results) =
            results.split_first().ok_or_else(|| call.invalid("its body has no condition"))?;
        let is_true = |condition: &Value| condition.scalar() == Some(1.0);
        let limit = node.optional(0).map_or(Err(Stop::DependsOnData), |_| node.int_scalar(0));
        let limit = limit.map(|limit| limit.max(0));
        let runs_through = node.optional(1).is_none_or(is_true) && is_true(goes_on);
        let at_most = limit.as_ref().ok().copied().filter(|&limit| limit < NO_LIMIT);
        let exactly = if runs_through { limit } else { Err(Stop::DependsOnData) };
        Ok((Turns { exactly, at_most }, results.to_vec()))
    }

    pub fn scan(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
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
        let turns = Turns { exactly: Ok(turns), at_most: Some(turns) };
        Ok(outputs(call, &carried, &results, &turns, |index| nth(&output_axes, index)))
    }

    /// The body is planned for each sequence's largest item.
    pub fn map(&mut self, call: &mut Call<'a, '_>) -> Result<Vec<Inferred>> {
        let item = |input: &Value| match &input.sequence {
            None => call.fresh(input),
            Some(sequence) => Value {
                shape: sequence.largest_item().unwrap_or_default(),
                is_bound: !sequence.is_uniform() || !input.has_exact_items(),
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
            let mut first = call.fresh(call.checked(call.node.input(input))?);
            first.sequence.iter_mut().for_each(|sequence| sequence.may_be_shorter = true);
            let bound = call.node.proto.outputs.get(output).and_then(|name| self.bindings.shape(name));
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
            let value = left(call, index + 2, Value { varies, is_bound, ..result.clone() });
            let is_steady = first.shape == result.shape && first.item_count() == result.item_count();
            Inferred::new(value, is_steady.then(|| first.shape.clone()).ok_or(Stop::DependsOnData))
        }
        None => {
            let stacked = |turns: Dim| {
                let mut shape = result.shape.clone();
                shape.insert(axis(axis_of(index - carried.len()), shape.len() + 1)?, turns);
                Ok(shape)
            };
            let worst = turns.at_most.and_then(|turns| stacked(turns).ok());
            Inferred { worst, ..Inferred::new(call.fresh(result), turns.exactly.clone().and_then(stacked)) }
        }
    };
    results.iter().enumerate().map(output).collect()
}

/// A carried value once the loop has ended. A sequence's length is then as certain as that of this input.
fn left(call: &Call, input: usize, mut value: Value) -> Value {
    if let Some((sequence, first)) = value.sequence.as_mut().zip(call.node.optional(input)) {
        sequence.may_be_shorter = first.sequence.as_ref().is_some_and(|first| first.may_be_shorter);
    }
    call.fresh(&value)
}

/// A sequence after so many turns, if each adds what the first did.
fn grown(first: &Value, result: &Value, turns: Dim) -> Option<Value> {
    let (Sequence { items: old, .. }, Sequence { items: new, .. }) =
        (first.sequence.as_ref()?, result.sequence.as_ref()?);
    let added = new.strip_prefix(&old[..]).filter(|added| !added.is_empty())?;
    let count =
        usize::try_from(turns * added.len() as Dim).ok().filter(|&count| count <= MAX_ITEMS_IN_SEQUENCE)?;
    let items = old.iter().chain(added.iter().cycle().take(count)).cloned().collect();
    Value { element: result.element, varies: true, ..first.clone() }.holding::<String>(items).ok()
}
