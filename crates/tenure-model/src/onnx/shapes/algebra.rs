//! Products of matrices, and the recurrent layers.

use std::collections::BTreeMap;

use super::broadcast;
use crate::graph::Dim;
use crate::onnx::node::{Node, Outcome, Stop};
use crate::onnx::value::Shape;

pub fn matmul(a: &[Dim], b: &[Dim]) -> Outcome<Shape> {
    let mismatch = || Stop::from(format!("it cannot multiply {a:?} by {b:?}"));
    // A vector is a matrix whose added axis is dropped again.
    let (a_batch, rows, a_inner) = match *a {
        [ref batch @ .., rows, inner] => (batch, Some(rows), inner),
        [inner] => (&[][..], None, inner),
        [] => return Err(mismatch()),
    };
    let (b_batch, b_inner, columns) = match *b {
        [ref batch @ .., inner, columns] => (batch, inner, Some(columns)),
        [inner] => (&[][..], inner, None),
        [] => return Err(mismatch()),
    };
    if a_inner != b_inner {
        return Err(mismatch());
    }
    Ok(broadcast(a_batch, b_batch)?.into_iter().chain(rows).chain(columns).collect())
}

/// `side` is `A` or `B`, as in the attributes' names.
fn operand(node: &Node, input: usize, side: char) -> Outcome<Shape> {
    let mut shape = node.shape(input)?.to_vec();
    if let ([outer @ .., _, _], 1) = (&shape[..], node.int(&format!("transBatch{side}"), 0)) {
        // The rows are stored before the batch's axes.
        let rows = outer.len();
        shape[..=rows].rotate_left(1);
    }
    if let ([.., rows, columns], 1) = (&mut shape[..], node.int(&format!("trans{side}"), 0)) {
        std::mem::swap(rows, columns);
    }
    Ok(shape)
}

pub fn gemm(node: &Node, second: usize) -> Outcome<Shape> {
    matmul(&operand(node, 0, 'A')?, &operand(node, second, 'B')?)
}

pub fn einsum(node: &Node) -> Outcome<Shape> {
    let equation = node.text("equation").replace(' ', "").replace("...", ".");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    // By letter: its size, and how often it occurs.
    let mut letters: BTreeMap<u8, (Dim, usize)> = BTreeMap::new();
    let mut batch = Shape::new();
    for (input, term) in terms.split(',').enumerate() {
        let mut sizes = node.shape(input)?;
        let unnamed = (sizes.len() + 1).saturating_sub(term.len());
        for letter in term.bytes() {
            let taken = sizes.split_off(..if letter == b'.' { unnamed } else { 1 });
            match (letter, taken.ok_or("its equation does not suit its inputs")?) {
                (b'.', taken) => batch = broadcast(&batch, taken)?,
                (_, taken) => {
                    let (size, count) = letters.entry(letter).or_insert((1, 0));
                    (*size, *count) = (broadcast(&[*size], taken)?[0], *count + 1);
                }
            }
        }
    }
    let unrepeated = letters.iter().filter(|(_, (_, count))| *count == 1).map(|(&letter, _)| letter);
    let result =
        result.map_or_else(|| [b'.'].into_iter().chain(unrepeated).collect(), |it| it.as_bytes().to_vec());
    let mut shape = Shape::new();
    for letter in result {
        match letter {
            b'.' => shape.append(&mut batch),
            _ => shape.push(letters.get(&letter).ok_or("its equation's result has a new letter")?.0),
        }
    }
    Ok(shape)
}

/// Every step's output, and the last states.
pub fn recurrent(node: &Node, hidden: Dim) -> Outcome<Vec<Shape>> {
    let ([outer, inner, _], directions) = (node.dims(0)?, node.dim(1, 0)?);
    let (sequence, state) = match node.int("layout", 0) {
        0 => (vec![outer, directions, inner, hidden], vec![directions, inner, hidden]),
        _ => (vec![outer, inner, directions, hidden], vec![outer, directions, hidden]),
    };
    Ok(vec![sequence, state.clone(), state])
}
