//! Operators that work across some axes, and treat each place along the others by itself.

use super::family::{Family, rule};
use super::kernel::{Kernel, Layouts, Reuse};
use super::operands::{Operands, uncut};
use super::outputs::{Axis, Outputs, Sizes};
use crate::graph::Dim;
use crate::onnx::node::{self, Node, Outcome};
use crate::onnx::size::Size;

const REDUCTIONS: &str = "
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare";

pub const FAMILY: Family = Family {
    rules: &[
        rule(REDUCTIONS, |node| reduction(node, &reduced_axes(node)?))
            .taking(2, "axes keepdims noop_with_empty_axes"),
        rule("ArgMax ArgMin", |node| reduction(node, &[node.axis(0)?]))
            .taking(1, "axis keepdims select_last_index"),
        rule("GlobalAveragePool GlobalMaxPool", global_pool).taking(1, ""),
        rule("GlobalLpPool", global_pool).taking(1, "p"),
        rule("ms.QLinearGlobalAveragePool", global_pool).taking(5, "channels_last"),
        rule("blocked.GlobalAveragePool blocked.GlobalMaxPool", global_pool),
        rule("TopK", top).taking(2, "axis largest sorted"),
        rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", loss),
        rule("BatchNormalization", batch_normalisation).taking(5, "epsilon momentum training_mode"),
        rule("InstanceNormalization", instance_normalisation).taking(3, "epsilon"),
        rule("GroupNormalization", |node| before(node, 1)).taking(3, "epsilon num_groups stash_type"),
        rule("ms.GroupNorm", |node| before(node, 1)).taking(3, "activation channels_last epsilon groups"),
        rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization", layer_normalisation)
            .taking(3, "axis epsilon stash_type"),
        rule("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", skip).taking(5, "epsilon"),
        rule("LpNormalization", |node| all_but(node, node.axis(-1)?)).taking(1, "axis p"),
        rule("LRN", |node| all_but(node, 1)).taking(1, "alpha beta bias size"),
        rule("Hardmax LogSoftmax Softmax", softmax).taking(1, "axis"),
        rule("ms.QLinearSoftmax", |node| before(node, node.axis(-1)?)).taking(5, "axis opset"),
        rule("CumProd CumSum", cumulative).taking(2, "exclusive reverse"),
        rule("Trilu", |node| before(node, node.rank(0)?.saturating_sub(2))).taking(2, "upper"),
        rule("DynamicQuantizeLinear", |node| Ok(uncut(node)?.with_others([vec![], vec![]]))).taking(1, ""),
        rule("MeanVarianceNormalization", uncut).taking(1, "axes epsilon"),
        rule("LogCumSumExp ms.BiasSoftmax ms.Trilu", uncut),
    ],
    kernel,
};

fn before(node: &Operands, end: usize) -> Outcome<Outputs> {
    node.like_first(|axis| axis < end)
}

fn all_but(node: &Operands, across: usize) -> Outcome<Outputs> {
    node.like_first(|axis| axis != across)
}

pub fn reduced_axes(node: &Node) -> Outcome<Vec<usize>> {
    let rank = node.shape(0)?.len();
    match node.list("axes", 1)?.unwrap_or_default() {
        list if list.is_empty() && node.int("noop_with_empty_axes", 0) == 0 => Ok((0..rank).collect()),
        list => node::axes(&list, rank),
    }
}

fn reduction(node: &Operands, reduced: &[usize]) -> Outcome<Outputs> {
    let axis = |at: usize| match reduced.contains(&at) {
        true => (node.int("keepdims", 1) != 0).then(|| Ok(Axis::whole(1))),
        false => Some(node.same(at)),
    };
    (0..node.rank(0)?).filter_map(axis).collect()
}

fn global_pool(node: &Operands) -> Outcome<Outputs> {
    let sides = node.rank(0)?.checked_sub(2).ok_or("its input has too few dimensions")?;
    let first = if node.int("channels_last", 0) == 0 { 2 } else { 1 };
    reduction(node, &Vec::from_iter(first..first + sides))
}

fn top(node: &Operands) -> Outcome<Outputs> {
    let count = node.maybe_int("k").map_or_else(|| node.number(1), |count| Ok(count.into()))?;
    let mut outputs = node.like_first(|_| true)?;
    outputs.axes[node.axis(-1)?] = Axis::whole(count);
    Ok(outputs.twice())
}

fn loss(node: &Operands) -> Outcome<Outputs> {
    let losses = if node.text("reduction") == "none" { node.sizes(1)? } else { &[] };
    Ok(Outputs::whole(losses).with_others([node.sizes(0)?.to_vec()]))
}

/// In training, its other outputs are statistics of the whole batch.
fn batch_normalisation(node: &Operands) -> Outcome<Outputs> {
    let is_training = node.int("training_mode", 0) != 0 || !node.has_one_output();
    Ok(all_but(node, 1)?.cuttable_if(!is_training).with_others(vec![node.sizes(3)?.to_vec(); 4]))
}

fn instance_normalisation(node: &Operands) -> Outcome<Outputs> {
    let (channels, mut outputs) = (node.size(0, 1)?, before(node, 1)?);
    outputs.axes[1] = node.along(channels, [(0, 1), (1, 0), (2, 0)]);
    Ok(outputs)
}

/// It works across the axes from `axis` on. The other outputs are its statistics.
fn layer_normalisation(node: &Operands) -> Outcome<Outputs> {
    let (input, first) = (node.sizes(0)?, node.axis(-1)?);
    let axis = |(at, size): (usize, &Size)| {
        node.along(size, node.aligned(0..node.shapes.len(), input.len() - at)).cuttable_if(at < first)
    };
    let mut statistics: Sizes = input.to_vec();
    statistics[first..].fill(1.into());
    Ok(Outputs::from_iter(input.iter().enumerate().map(axis)).with_others(vec![statistics; 2]))
}

/// Its last output is the sum that it normalises.
fn skip(node: &Operands) -> Outcome<Outputs> {
    let mut outputs = layer_normalisation(node)?;
    outputs.others.push(outputs.first());
    Ok(outputs)
}

fn softmax(node: &Operands) -> Outcome<Outputs> {
    // Until version 13 the axis began a run of them.
    if node.opset < 13 { before(node, node.axis(1).unwrap_or(0)) } else { all_but(node, node.axis(-1)?) }
}

fn cumulative(node: &Operands) -> Outcome<Outputs> {
    let across = node.int_scalar(1).and_then(|axis| node::axis(axis, node.rank(0)?));
    across.map_or_else(|_| uncut(node), |across| all_but(node, across))
}

fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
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
