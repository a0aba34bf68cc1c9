//! Products of matrices, and the recurrent layers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::family::{Family, MANY, rule};
use super::kernel::{Kernel, ratio};
use super::operands::{Operands, uncut};
use super::outputs::{Axis, Outputs, Place};
use crate::graph::{self, Dim, MAX_RANK};
use crate::onnx::node::{Node, Outcome};
use crate::onnx::size::Size;

const RECURRENT_ATTRIBUTES: &str = "
    activation_alpha activation_beta activations clip direction hidden_size input_forget layout
    linear_before_reset";

pub const FAMILY: Family = Family {
    rules: &[
        rule("MatMul", |node| product(node, 1, None)).taking(2, ""),
        rule("ms.FusedMatMul", |node| product(node, 1, None))
            .taking(2, "alpha transA transB transBatchA transBatchB"),
        rule("ms.TransposeMatMul ms.MatMulInteger16", |node| product(node, 1, None)),
        rule("Gemm", |node| product(node, 1, Some(2))).taking(3, "alpha beta transA transB"),
        rule("ms.FusedGemm", |node| product(node, 1, Some(2))).taking(
            3,
            "alpha beta transA transB activation activation_alpha activation_beta activation_gamma",
        ),
        rule("MatMulInteger", |node| quantised_product(node, 1, &[2])).taking(4, ""),
        rule("QLinearMatMul", |node| quantised_product(node, 3, &[1, 2, 6, 7])).taking(8, ""),
        rule("ms.MatMulIntegerToFloat", |node| quantised_product(node, 1, &[2, 4])).taking(7, ""),
        // It quantises by the range of all of its input.
        rule("ms.DynamicQuantizeMatMul", |node| Ok(product(node, 1, None)?.cuttable_if(false))).taking(5, ""),
        // Its bias may have rows.
        rule("ms.QGemm", |node| Ok(product(node, 3, None)?.cuttable_if(false)))
            .taking(9, "alpha transA transB"),
        rule("ms.MatMulNBits", packed_product).taking(6, "K N accuracy_level bits block_size"),
        rule("ms.MatMulBnb4", packed_product),
        rule("GroupedMatMul", grouped_product),
        rule("Einsum", einsum).taking(MANY, "equation"),
        rule("Det", determinant),
        rule("ms.CDist", |node| Ok(Outputs::whole([node.size(0, 0)?, node.size(1, 0)?]))),
        rule("ms.Inverse ms.MoE ms.QMoE", uncut),
        rule("GRU LSTM RNN", |node| recurrent(node, node.size(2, -1)?)).taking(8, RECURRENT_ATTRIBUTES),
        rule("ms.DynamicQuantizeLSTM", |node| recurrent(node, &node.count("hidden_size")?.into())),
    ],
    kernel,
};

/// An operand's axes as the product takes them: the batch's, the rows and the columns.
/// `side` is `A` or `B`, as in the attributes' names.
fn operand(node: &Operands, position: usize, side: char) -> Outcome<Vec<Place>> {
    let mut places: Vec<_> = (0..node.rank(position)?).map(|axis| (position, axis)).collect();
    if let ([batch_and_rows @ .., _], true) =
        (&mut places[..], node.int(&format!("transBatch{side}"), 0) != 0)
    {
        // The rows are stored before the batch's axes.
        batch_and_rows.rotate_left(batch_and_rows.len().min(1));
    }
    if let ([.., rows, columns], true) = (&mut places[..], node.int(&format!("trans{side}"), 0) != 0) {
        std::mem::swap(rows, columns);
    }
    Ok(places)
}

/// The left matrix is the first input, and the right one is at `right`. A vector adds no axis.
fn product(node: &Operands, right: usize, bias: Option<usize>) -> Outcome<Outputs> {
    let (a, b, mut left_places, mut right_places) =
        (node.shape(0)?, node.shape(right)?, operand(node, 0, 'A')?, operand(node, right, 'B')?);
    let (left_inner, rows) = (left_places.pop(), left_places.pop());
    let columns = if b.len() > 1 { right_places.pop() } else { None };
    if left_inner.zip(right_places.pop()).is_none_or(|(left, right)| a[left.1] != b[right.1]) {
        return Err(format!("it cannot multiply {a:?} by {b:?}").into());
    }
    let mut from_last: Vec<_> = columns.into_iter().chain(rows).map(|place| vec![place]).collect();
    while !(left_places.is_empty() && right_places.is_empty()) {
        from_last.push(left_places.pop().into_iter().chain(right_places.pop()).collect());
    }
    let axis = |(index, places): (usize, &Vec<Place>)| {
        let added = node.aligned(bias, index + 1);
        Ok(node.along(&node.broadcast(places)?, places.iter().copied().chain(added)))
    };
    let outputs = from_last.iter().enumerate().rev().map(axis).collect::<Outcome<Outputs>>()?;
    Ok(outputs.cuttable_if(node.int("transBatchA", 0) | node.int("transBatchB", 0) == 0))
}

/// Only the left matrix is cut, and only if the inputs at `scalars`, which scale it, are single numbers.
fn quantised_product(node: &Operands, right: usize, scalars: &[usize]) -> Outcome<Outputs> {
    let is_scalar =
        |&at: &usize| node.sizes(at).ok().is_none_or(|sizes| Size::product(sizes).constant() == Some(1));
    let matrices = node.shapes.iter().flatten().filter(|sizes| sizes.len() > 1).count();
    let is_plain = scalars.iter().all(is_scalar) && matrices == 2;
    let of_left = |axis: Axis| {
        let cuts_left = axis.cuttable.iter().flat_map(|it| &it.places).any(|&(position, _)| position == 0);
        axis.cuttable_if(is_plain && cuts_left)
    };
    Ok(product(node, right, None)?.axes.into_iter().map(of_left).collect())
}

/// Its weights have a few bits each, and an attribute states their columns.
fn packed_product(node: &Operands) -> Outcome<Outputs> {
    let mut outputs = node.like_first(|_| true)?;
    *outputs.axes.last_mut().ok_or("its input is a scalar")? = Axis::whole(node.count("N")?);
    Ok(outputs)
}

fn grouped_product(node: &Operands) -> Outcome<Outputs> {
    let columns = node.size(1, if node.int("transB", 0) == 0 { 2 } else { 1 })?;
    Ok(Outputs::whole(node.sizes(2)?.iter().chain([columns])))
}

fn determinant(node: &Operands) -> Outcome<Outputs> {
    Ok(Outputs::whole(node.sizes(0)?.split_last_chunk::<2>().ok_or("its input is not a matrix")?.0))
}

/// The axes of an ellipsis are numbered from its end, and come first in an implicit result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Unnamed(Reverse<usize>),
    Letter(u8),
}

/// A dot stands for an ellipsis of so many axes. It stops where no tensor could have more.
fn labels(term: &str, unnamed: usize) -> Vec<Label> {
    let expand = |letter: u8| match letter {
        b'.' => (0..unnamed).rev().map(|at| Label::Unnamed(Reverse(at))).collect(),
        _ => vec![Label::Letter(letter)],
    };
    term.bytes().flat_map(expand).take(MAX_RANK + 1).collect()
}

fn einsum(node: &Operands) -> Outcome<Outputs> {
    let equation = node.text("equation").replace(' ', "").replace("...", ".");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let mut places: BTreeMap<Label, Vec<Place>> = BTreeMap::new();
    for (position, term) in terms.split(',').enumerate() {
        let rank = node.rank(position)?;
        let labels = labels(term, (rank + 1).saturating_sub(term.len()));
        if labels.len() != rank {
            return Err("its equation does not suit its inputs".into());
        }
        for (axis, label) in labels.into_iter().enumerate() {
            places.entry(label).or_default().push((position, axis));
        }
    }
    // Those that are summed over must match too.
    places.values().try_for_each(|places| node.broadcast(places).map(drop))?;
    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let result = match result {
        Some(result) => labels(result, places.keys().filter(|label| is_unnamed(label)).count()),
        None => places.iter().filter(|it| is_unnamed(it.0) || it.1.len() == 1).map(|it| *it.0).collect(),
    };
    let axis = |label| {
        let places = places.get(label).ok_or("its equation's result has a new letter")?;
        let is_diagonal = places.windows(2).any(|pair| pair[0].0 == pair[1].0);
        Ok(node.along(&node.broadcast(places)?, places.iter().copied()).cuttable_if(!is_diagonal))
    };
    result.iter().map(axis).collect()
}

/// Every step's output, and the last states.
fn recurrent(node: &Operands, hidden: &Size) -> Outcome<Outputs> {
    let ([outer, inner, _], directions) = (node.sized(0)?, node.size(1, 0)?);
    let (sequence, state) = match node.int("layout", 0) {
        0 => ([outer, directions, inner, hidden], [directions, inner, hidden]),
        _ => ([outer, inner, directions, hidden], [outer, directions, hidden]),
    };
    Ok(Outputs::whole(sequence).with_others(vec![state.map(Size::clone).to_vec(); 2]))
}

fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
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
