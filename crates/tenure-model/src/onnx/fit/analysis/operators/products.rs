//! Products of matrices, and the recurrent layers.

use std::collections::BTreeMap;

use super::axes::{Axis, Operands, Outputs, Place};
use super::kernel::{Kernel, ratio};
use crate::graph::{self, Dim};
use crate::onnx::fit::analysis::size::Size;
use crate::onnx::node::Node;

pub fn describe(node: &Operands) -> Option<Outputs> {
    match node.kind() {
        "MatMul" => product(node, 1),
        "FusedMatMul" if node.int("transBatchA", 0) | node.int("transBatchB", 0) == 0 => product(node, 1),
        "Gemm" | "FusedGemm" => {
            let transposed = |name| usize::from(node.int(name, 0) != 0);
            let places = [((0, transposed("transA")), 2), ((1, 1 - transposed("transB")), 1)];
            let axis = |(place, from_end)| {
                Some(node.along(node.size(place)?, node.aligned([2], from_end).into_iter().chain([place])))
            };
            places.into_iter().map(axis).collect()
        }
        "MatMulInteger" => quantised_product(node, 1, &[2]),
        "QLinearMatMul" => quantised_product(node, 3, &[1, 2, 6, 7]),
        "MatMulIntegerToFloat" => quantised_product(node, 1, &[2, 4]),
        // The first quantises by the range of all of its input, and the second's bias may have rows.
        "DynamicQuantizeMatMul" => Some(product(node, 1)?.first().into_iter().collect()),
        "QGemm" => Some(product(node, 3)?.first().into_iter().collect()),
        "MatMulNBits" => {
            let mut outputs = node.like_first(|_| true)?;
            *outputs.axes.last_mut()? = Axis::whole(node.maybe_int("N")?);
            Some(outputs)
        }
        "Einsum" => einsum(node),
        "RNN" | "GRU" | "LSTM" if node.int("layout", 0) == 0 => {
            let ([steps, batch, _], [directions, _, hidden]) = (node.sizes(0)?, node.sizes(2)?) else {
                return None;
            };
            let state = vec![directions.clone(), batch.clone(), hidden.clone()];
            let outputs: Outputs = [steps].into_iter().chain(&state).cloned().collect();
            Some(Outputs { others: vec![state; 2], ..outputs })
        }
        _ => None,
    }
}

/// The left matrix is the first input, and the right one is at `right`. A vector adds no axis.
fn product(node: &Operands, right: usize) -> Option<Outputs> {
    let rank = node.rank(0)?.max(node.rank(right)?);
    let mut places: Vec<_> = (3..=rank).rev().map(|from_end| node.aligned([0, right], from_end)).collect();
    for (position, name, usual) in [(0, "transA", 2), (right, "transB", 1)] {
        let from_end = if node.int(name, 0) == 0 { usual } else { 3 - usual };
        places.extend((node.rank(position)? > 1).then(|| node.aligned([position], from_end)));
    }
    Some(places.iter().map(|places| node.broadcast(places)).collect())
}

/// Only the left matrix is cut, and only if the inputs at `scalars`, which scale it, are single numbers.
fn quantised_product(node: &Operands, right: usize, scalars: &[usize]) -> Option<Outputs> {
    let is_scalar =
        |&at: &usize| node.sizes(at).is_none_or(|sizes| Size::product(sizes).constant() == Some(1));
    let matrices = node.shapes.iter().flatten().filter(|sizes| sizes.len() > 1).count();
    let is_plain = scalars.iter().all(is_scalar) && matrices == 2;
    let of_left = |axis: Axis| {
        let cuts_left = axis.cuttable.iter().flat_map(|it| &it.places).any(|&(position, _)| position == 0);
        axis.cuttable_if(is_plain && cuts_left)
    };
    Some(product(node, right)?.axes.into_iter().map(of_left).collect())
}

fn einsum(node: &Operands) -> Option<Outputs> {
    /// The axes of an ellipsis are numbered from its end, and come first in an implicit result.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Label {
        Unnamed(std::cmp::Reverse<usize>),
        Letter(u8),
    }
    let labels = |term: &str, unnamed: usize| -> Vec<Label> {
        let expand = |letter: u8| match letter {
            b'.' => (0..unnamed).rev().map(|at| Label::Unnamed(std::cmp::Reverse(at))).collect(),
            _ => vec![Label::Letter(letter)],
        };
        term.bytes().flat_map(expand).collect()
    };
    let equation = node.text("equation").replace(' ', "").replace("...", ".");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let mut places: BTreeMap<Label, Vec<Place>> = BTreeMap::new();
    for (position, term) in terms.split(',').enumerate() {
        let unnamed = (node.rank(position)? + 1).saturating_sub(term.len());
        for (axis, label) in labels(term, unnamed).into_iter().enumerate() {
            places.entry(label).or_default().push((position, axis));
        }
    }
    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let axis = |places: &Vec<Place>| {
        let is_diagonal = places.windows(2).any(|pair| pair[0].0 == pair[1].0);
        node.broadcast(places).cuttable_if(!is_diagonal)
    };
    match result {
        Some(result) => {
            let unnamed = places.keys().filter(|label| is_unnamed(label)).count();
            labels(result, unnamed).iter().map(|label| places.get(label).map(axis)).collect()
        }
        None => Some(
            places
                .iter()
                .filter(|(label, at)| is_unnamed(label) || at.len() == 1)
                .map(|it| axis(it.1))
                .collect(),
        ),
    }
}

pub fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
    let share = |position| Some(ratio(graph::product(node.shape(position).ok()?), graph::product(output)));
    let (packed, scratch) = match node.kind() {
        "QLinearMatMul" | "QGemm" => (3, vec![4.0]),
        "DynamicQuantizeMatMul" => (1, vec![share(0)? / 4.0]),
        kind if kind.contains("MatMul") || kind.contains("Gemm") => (1, Vec::new()),
        // It transposes both operands for a product of matrices, and then the result.
        "Einsum" => return Some(Kernel::default().with_scratch([share(0)?, share(1)?, 1.0])),
        // The gates of every step at once, and the results.
        "RNN" | "GRU" | "LSTM" => {
            return Some(Kernel { packed: Some(1), ..Kernel::default() }.with_scratch([4.0, 1.0]));
        }
        _ => return None,
    };
    let terms = node.dim(0, if node.int("transA", 0) == 0 { -1 } else { -2 }).ok()?;
    Some(Kernel { packed: Some(packed), scratch, ..Kernel::summing(output, terms) })
}
