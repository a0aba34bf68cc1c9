//! Loops whose shapes differ from turn to turn, or depend on the turn's number: a window that slides,
//! or a result that grows. Each turn is walked with its own numbers, to find every tensor's largest shape.

use super::control::Call;
use super::largest::Largest;
use super::node::{Node, Outcome, Stop};
use super::value::Value;
use super::walk::Walker;
use crate::graph::Dim;

/// The most work for all of a model's rehearsals, in the walker's units: about 300,000 nodes.
const MAX_WORK: usize = 1 << 27;
const MAX_TURNS: Dim = 1 << 12;
/// Exporters give a `while` loop the largest integer as its limit.
pub const NO_LIMIT: Dim = i32::MAX as Dim;

pub struct Rehearsal {
    pub body: Largest,
    /// The loop's own.
    pub outputs: Vec<Value>,
}

impl<'a> Walker<'a> {
    /// `None` if data decides a shape or when the loop ends, or if it has too many turns.
    pub fn rehearse(&mut self, call: &mut Call<'a, '_>) -> Option<Rehearsal> {
        let outer = std::mem::take(&mut self.largest);
        let rehearsal = self.each_turn(call);
        self.largest = outer;
        rehearsal
    }

    fn each_turn(&mut self, call: &mut Call<'a, '_>) -> Option<Rehearsal> {
        let node = call.node;
        let limit = limit(node).ok().filter(|&limit| limit < NO_LIMIT);
        let mut is_certain =
            node.optional(0).is_none_or(|limit| settled(limit).is_some()) || scanned_list(node).is_some();
        let mut goes_on = node.optional(1).map_or(Some(1.0), settled);
        let mut carried = node.inputs.iter().skip(2).cloned().collect::<Option<Vec<_>>>()?;
        let (mut body, mut ends, mut rows, mut turns) = (Largest::default(), carried.clone(), Vec::new(), 0);
        while limit.is_none_or(|limit| turns < limit) && goes_on != Some(0.0) {
            is_certain &= goes_on.is_some();
            if turns == MAX_TURNS || goes_on.is_none() && limit.is_none() {
                return None;
            }
            let results = self.one_turn(call, turns, &carried, &mut body)?;
            let (condition, results) = results.split_first()?;
            let (next, row) = results.split_at_checked(carried.len())?;
            // Without a first condition the standard ignores the body's, but ONNX Runtime obeys it.
            goes_on = settled(condition).filter(|&holds| holds != 0.0 || node.optional(1).is_some());
            ends = larger(&ends, next)?;
            rows = larger(if turns == 0 { row } else { &rows }, row)?;
            (carried, turns) = (next.to_vec(), turns + 1);
        }
        let stacked = rows.into_iter().map(|row| Value {
            shape: [&[turns], &row.shape[..]].concat(),
            is_bound: row.is_bound || !is_certain,
            ..row
        });
        let outputs = if is_certain { carried } else { ends }.into_iter().chain(stacked);
        (turns > 0).then(|| Rehearsal { body, outputs: outputs.map(|output| call.fresh(&output)).collect() })
    }

    /// The body's results. It leaves no trace but in `body`.
    fn one_turn(
        &mut self,
        call: &mut Call<'a, '_>,
        turn: Dim,
        carried: &[Value],
        body: &mut Largest,
    ) -> Option<Vec<Value>> {
        let (mark, spent) = (self.mark(call.operator), self.spent);
        if self.rehearsed > MAX_WORK {
            return None;
        }
        let results = self.turn(call, Some(turn), carried).ok().filter(|_| self.doubts.len() == mark.doubts);
        let mut made = self.names.iter().zip(&self.values).skip(mark.tensors);
        let added = made.try_for_each(|(name, value)| body.add(name, value));
        self.rewind(call.operator, mark);
        self.rehearsed += self.spent.work - spent.work;
        self.spent = spent;
        added.and(results)
    }
}

/// The known list that is all of a `Scan`'s input. Such a `Scan` is walked as a `Loop`.
pub fn scanned_list<'a>(node: &'a Node) -> Option<&'a Value> {
    let is_plain = node.kind() == "Scan" && node.inputs.len() == 1 && node.attributes.len() == 2;
    node.optional(0).filter(|list| is_plain && list.shape.len() == 1 && list.data.is_some() && !list.is_bound)
}

/// The most turns that a loop takes.
pub fn limit(node: &Node) -> Outcome<Dim> {
    match scanned_list(node) {
        Some(list) => Ok(list.shape[0]),
        None => node.optional(0).map_or(Err(Stop::DependsOnData), |_| node.int_scalar(0)),
    }
}

/// A scalar that is the same in every run.
fn settled(value: &Value) -> Option<f64> {
    value.scalar().filter(|_| !value.is_bound)
}

fn larger(first: &[Value], second: &[Value]) -> Option<Vec<Value>> {
    first.iter().zip(second).map(|(a, b)| a.or(b).ok()).collect()
}
