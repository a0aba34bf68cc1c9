//! Operators whose sizes depend on data, and what is known of them all the same.

use super::family::{Family, rule};
use super::operands::{Operands, uncut};
use super::outputs::{Axis, Outputs};
use crate::graph::{Dim, MAX_RANK, product};
use crate::onnx::node::{Node, Outcome, Stop};
use crate::onnx::size::Size;
use crate::onnx::value::Shape;

pub const FAMILY: Family = Family {
    rules: &[
        rule("NonZero", |node| Ok(Outputs::whole([node.rank(0)?.max(1) as Dim, chosen(node, 0)?]))),
        rule("Compress", compress),
        rule("NonMaxSuppression Unique", |_| Err(Stop::DependsOnData)),
    ],
    kernel: |_, _| None,
};

/// Known only when the deciding input is a constant, as in old exporters' way to count from 0 to n.
fn chosen(node: &Node, position: usize) -> Outcome<Dim> {
    match node.data(position) {
        Ok(data) => Ok(data.iter().filter(|&&it| it != 0.0).count() as Dim),
        // Such an input is the data itself, not a setting.
        Err(Stop::DependsOnInputs(_)) => Err(Stop::DependsOnData),
        Err(stop) => Err(stop),
    }
}

fn compress(node: &Operands) -> Outcome<Outputs> {
    let count = chosen(node, 1)?;
    if node.attribute("axis").is_none() {
        return Ok(Outputs::whole([Size::product(node.sizes(0)?).minimum(count)]));
    }
    let mut outputs = uncut(node)?;
    outputs.axes[node.axis(0)?] = Axis::whole(count);
    Ok(outputs)
}

/// The largest that an output of an operator that selects by data can be.
pub fn worst_case(node: &Node, output: usize) -> Option<Shape> {
    let shape = node.shape(0).ok().filter(|_| node.is_standard())?;
    match (node.kind(), node.maybe_int("axis")) {
        ("Unique", Some(at)) if output > 0 => Some(vec![node.dim(0, at).ok()?]),
        ("NonZero", _) => Some(vec![shape.len().max(1) as Dim, product(shape)]),
        ("Unique" | "Compress", None) => Some(vec![product(shape)]),
        ("Unique" | "Compress" | "TopK" | "Slice" | "Split", _) => Some(shape.to_vec()),
        ("NonMaxSuppression", _) => {
            let &[batch, classes, boxes] = node.shape(1).ok()? else { return None };
            Some(vec![batch * classes * node.int_scalar(2).map_or(boxes, |most| most.clamp(0, boxes)), 3])
        }
        _ => None,
    }
}

/// The number of dimensions of an output whose sizes depend on data.
pub fn rank(node: &Node) -> Option<usize> {
    let (own, listed) = (node.shape(0).ok()?.len(), |input| usize::try_from(node.dim(input, 0).ok()?).ok());
    let rank = match Some(node.kind()).filter(|_| node.is_standard())? {
        "Range" => 1,
        "ConstantOfShape" => listed(0)?,
        "Reshape" => listed(1)?,
        "Expand" => listed(1)?.max(own),
        "OneHot" => own + 1,
        "Pad" | "Resize" | "Tile" | "Upsample" => own,
        _ => return None,
    };
    (rank <= MAX_RANK).then_some(rank)
}

/// For a node whose sizes cannot be told: the axes that never change, if its outputs have one rank in every run.
/// It has `operands` if its inputs' shapes are known.
pub fn fixed_axes(node: &Node, operands: Option<&Operands>) -> Option<&'static [usize]> {
    let has_one_rank = match (Some(node.kind()).filter(|_| node.is_standard())?, operands) {
        ("NonZero", Some(_)) => return Some(&[0]),
        ("NonMaxSuppression", _) => return Some(&[1]),
        ("Range" | "NonZero", _) | ("Compress" | "Unique", Some(_)) => true,
        ("Slice" | "Split" | "Pad" | "Tile" | "Resize" | "TopK" | "OneHot", Some(_)) => true,
        ("Reshape" | "Expand", Some(operands)) => operands.fixed(1).is_ok(),
        ("ConstantOfShape", Some(operands)) => operands.fixed(0).is_ok(),
        _ => false,
    };
    has_one_rank.then_some(&[])
}
