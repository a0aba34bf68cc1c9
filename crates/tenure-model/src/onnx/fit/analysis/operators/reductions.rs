//! Operators that work across some axes, and treat each place along the others by itself.

use super::axes::{Axis, Operands, Outputs, Shape};
use super::kernel::{Kernel, Layouts, Reuse};
use crate::graph::Dim;
use crate::onnx::fit::analysis::size::Size;
use crate::onnx::node::{self, Node};
use crate::onnx::shapes::reduced_axes;

pub fn describe(node: &Operands) -> Option<Outputs> {
    let input = node.sizes(0)?;
    let rank = input.len();
    let all_but = |across: usize| node.like_first(|axis| axis != across);
    let before = |end: usize| node.like_first(|axis| axis < end);
    match node.kind() {
        "BatchNormalization" => node.like_first(|axis| axis != 1 && node.int("training_mode", 0) == 0),
        "LRN" => all_but(1),
        "LpNormalization" => all_but(node.axis(-1)?),
        "InstanceNormalization" => {
            let mut outputs = before(1)?;
            *outputs.axes.get_mut(1)? = node.along(input.get(1)?, [(0, 1), (1, 0), (2, 0)]);
            Some(outputs)
        }
        "GroupNormalization" | "GroupNorm" => before(1),
        "LayerNormalization" | "RMSNormalization" | "SimplifiedLayerNormalization" => {
            normalisation(node, node.axis(-1)?)
        }
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => {
            let mut outputs = normalisation(node, rank.checked_sub(1)?)?;
            outputs.others.push(input.to_vec());
            Some(outputs)
        }
        // Until version 13 the axis began a run of them.
        "Softmax" | "LogSoftmax" | "Hardmax" if node.opset < 13 => before(node.axis(1)?),
        "Softmax" | "LogSoftmax" | "Hardmax" => all_but(node.axis(-1)?),
        "QLinearSoftmax" => before(node.axis(-1)?),
        "CumSum" | "CumProd" => {
            let across = node.int_scalar(1).and_then(|axis| node::axis(axis, rank));
            node.like_first(|axis| across.as_ref().is_ok_and(|&across| axis != across))
        }
        "Trilu" => before(rank.checked_sub(2)?),
        "ArgMax" | "ArgMin" => reduction(node, &[node.axis(0)?]),
        kind if kind.starts_with("Reduce") => reduction(node, &reduced_axes(node).ok()?),
        "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" | "QLinearGlobalAveragePool" => {
            let first = if node.int("channels_last", 0) == 0 { 2 } else { 1 };
            reduction(node, &Vec::from_iter(first..first + rank.checked_sub(2)?))
        }
        "TopK" => {
            let mut outputs = all_but(node.axis(-1)?)?;
            outputs.axes[node.axis(-1)?] = Axis::whole(node.numbers(1)?.first()?);
            Some(Outputs { others: vec![outputs.first()], ..outputs })
        }
        "DynamicQuantizeLinear" => Some(Outputs { others: vec![Shape::new(); 2], ..before(0)? }),
        "EyeLike"
        | "MeanVarianceNormalization"
        | "RandomNormalLike"
        | "RandomUniformLike"
        | "ReverseSequence"
        | "RotaryEmbedding"
        | "ScatterElements"
        | "ScatterND"
        | "TensorScatter" => before(0),
        _ => None,
    }
}

/// It works across the axes from `first`. The other outputs are its statistics.
fn normalisation(node: &Operands, first: usize) -> Option<Outputs> {
    let input = node.sizes(0)?;
    let axis = |(at, size): (usize, &Size)| {
        node.along(size, node.aligned(0..node.shapes.len(), input.len() - at)).cuttable_if(at < first)
    };
    let mut statistics = input.to_vec();
    statistics[first..].fill(1.into());
    Some(Outputs { others: vec![statistics; 2], ..input.iter().enumerate().map(axis).collect() })
}

fn reduction(node: &Operands, reduced: &[usize]) -> Option<Outputs> {
    let axis = |at: usize| match reduced.contains(&at) {
        true => (node.int("keepdims", 1) != 0).then(|| Axis::whole(1)),
        false => node.same(at),
    };
    Some((0..node.rank(0)?).filter_map(axis).collect())
}

pub fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
    match node.kind() {
        "Softmax" | "LogSoftmax" => {
            // Any axis but the last is moved there, and back.
            let is_last =
                node.opset < 13 || node::axis(node.int("axis", -1), output.len()).ok()? + 1 == output.len();
            Some(Kernel::from(Reuse::InPlace).with_scratch(if is_last { &[][..] } else { &[1.0; 2] }))
        }
        "BatchNormalization" | "GlobalAveragePool" | "GlobalMaxPool" | "QLinearGlobalAveragePool" => {
            Some(Kernel::default().with_layouts(Layouts::Kept))
        }
        _ => None,
    }
}
