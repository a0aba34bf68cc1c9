//! Reads a loop's result, which leaves the loop as a *stack*: its pieces along a new first axis.
//!
//! A later loop takes its own pieces straight from the stack, so the result need not exist in another form.

use super::scopes::{Bounds, Scopes};
use crate::graph::Dim;
use crate::onnx::element::Element;
use crate::onnx::message;

pub struct Stack {
    name: String,
    /// Of the result.
    axis: usize,
    /// By row of the result: the piece that has it, and its row there.
    pieces: String,
    rows: String,
}

impl Stack {
    /// Each piece lies `step` rows after the one before, but for the last, which lies `lacking` rows from the start.
    pub fn new(scopes: &mut Scopes, name: String, axis: usize, [step, lacking]: &[String; 2]) -> Self {
        let (count, height) = (scopes.size(&name, 0), scopes.size(&name, axis + 1));
        let (last, total) = (scopes.linear(&count, 1, -1, 1), scopes.apply("Add", &[lacking, &height]));
        // If the runtime knew the result's shape, a branch that ends in it would allocate it at its start.
        let zero = scopes.unknown_zero();
        let zero = scopes.cast(&zero, Element::INT64);
        let total = scopes.apply("Add", &[&total, &zero]);
        let all = scopes.range(&total);
        let pieces = scopes.apply("Div", &[&all, step]);
        let pieces = scopes.minimum(&pieces, &last);
        let starts = scopes.apply("Mul", &[&pieces, step]);
        let starts = scopes.minimum(&starts, lacking);
        Self { rows: scopes.apply("Sub", &[&all, &starts]), name, axis, pieces }
    }

    /// Copies a part of the result, or all of it, a row at a time.
    pub fn gather(&self, scopes: &mut Scopes, bounds: &[Bounds], output: &str) {
        // The index of a row has a coordinate for each of the stack's axes, up to that of the rows.
        let coordinate = |scopes: &mut Scopes, list: &str, axis: usize, place: usize| {
            let mut list = list.to_owned();
            if let Some((_, ends)) = bounds.iter().find(|it| it.0 == axis) {
                let all = std::mem::replace(&mut list, scopes.fresh("Slice"));
                scopes.slice(&all, &[(0, ends.clone())], &list);
            }
            let column = scopes.reshape(&list, &[&[-1], &vec![1; self.axis - axis + 1][..]].concat());
            let unit = scopes.ints(&Vec::from_iter((0..self.axis + 2).map(|at| Dim::from(at == place))));
            scopes.apply("Mul", &[&column, &unit])
        };
        let mut terms = vec![
            coordinate(scopes, &self.pieces, self.axis, 0),
            coordinate(scopes, &self.rows, self.axis, self.axis + 1),
        ];
        for axis in 0..self.axis {
            let size = scopes.size(&self.name, axis + 1);
            let all = scopes.range(&size);
            terms.push(coordinate(scopes, &all, axis, axis + 1));
        }
        let indices = terms.into_iter().reduce(|a, b| scopes.apply("Add", &[&a, &b])).unwrap_or_default();
        let within: Vec<_> = bounds.iter().filter(|it| it.0 > self.axis).cloned().collect();
        if within.is_empty() {
            return scopes.push(message::node("GatherND", &[&self.name, &indices], &[output]));
        }
        let rows = scopes.apply("GatherND", &[&self.name, &indices]);
        scopes.slice(&rows, &within, output);
    }

    /// Copies all of a result whose rows are too short to have an index each. They have `rank` axes, and none is empty.
    pub fn interleave(&self, scopes: &mut Scopes, rank: usize, output: &str) {
        let (axis, moved) = (self.axis as Dim, scopes.fresh("Transpose"));
        let order: Vec<_> = (1..=axis).chain([0]).chain(axis + 1..axis + 2 + rank as Dim).collect();
        scopes.push(message::with_ints(message::node("Transpose", &[&self.name], &[&moved]), "perm", &order));
        let (count, height) = (scopes.size(&self.name, 0), scopes.size(&self.name, self.axis + 1));
        // A zero would repeat the old size, which does no harm only if another axis is empty too.
        let mut others = scopes.ints(&[1]);
        for axis in 1..=self.axis {
            let size = scopes.size(&self.name, axis);
            others = scopes.apply("Mul", &[&others, &size]);
        }
        let (rows, free) = (scopes.apply("Mul", &[&count, &height]), scopes.ints(&[-1]));
        let empty = scopes.if_positive(&others, &free, 0);
        let rows = scopes.if_equal(&rows, 0, &empty, &rows);
        // In a plain list of sizes, the runtime would turn the only computed one into -1.
        let unit = scopes.ints(&Vec::from_iter((0..=self.axis + rank).map(|at| Dim::from(at == self.axis))));
        let mut parts = vec![scopes.ints(&vec![0; self.axis + 1])];
        parts.extend((0..rank).map(|axis| scopes.size(&self.name, self.axis + 2 + axis)));
        let (rows, others) = (scopes.apply("Mul", &[&rows, &unit]), scopes.concat(&parts));
        let shape = scopes.apply("Add", &[&rows, &others]);
        let (merged, firsts) =
            (scopes.apply("Reshape", &[&moved, &shape]), scopes.apply("Mul", &[&self.pieces, &height]));
        let indices = scopes.apply("Add", &[&firsts, &self.rows]);
        scopes.push(message::with_int(
            message::node("Gather", &[merged, indices], &[output]),
            "axis",
            self.axis as i64,
        ));
    }
}
