//! Along which axes each operator can run in pieces. Any other operator runs whole.

use super::windows;
use crate::graph::{Dim, product};
use crate::onnx::node::{self, Node};
use crate::splitting::{Rule, Window, broadcast_rules, reshape_rules};

const MICROSOFT: &str = "com.microsoft";

const ELEMENT_WISE: &str = "
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil
    Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity
    IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor";
const FUSED_ELEMENT_WISE: &str =
    "BiasGelu FastGelu Gelu QuickGelu QLinearAdd QLinearMul QLinearLeakyRelu QLinearSigmoid QLinearWhere";

pub fn is_element_wise(node: &Node) -> bool {
    let kinds = match node.proto.domain {
        "" => ELEMENT_WISE,
        MICROSOFT => FUSED_ELEMENT_WISE,
        _ => "",
    };
    kinds.split_ascii_whitespace().any(|kind| kind == node.kind())
}

/// `outputs` are the shapes of those that are not omitted.
pub fn of(node: &Node, outputs: &[&[Dim]]) -> Option<Vec<Rule>> {
    let (input, output) = (node.shape(0).ok()?, *outputs.first()?);
    let shapes: Vec<_> = node.inputs.iter().map(|input| Some(&input.as_ref()?.shape[..])).collect();
    let broadcast = || broadcast_rules(&shapes, output);
    let axis = |default| node::axis(node.int("axis", default), input.len()).ok();
    let first_but = |but: usize| (0..output.len()).filter(|&axis| axis != but).map(same).collect();
    let first_before = |end: usize| (0..end).map(same).collect();
    let broadcast_before = |end: usize| broadcast().into_iter().take(end).collect();
    if is_element_wise(node) {
        return Some(broadcast());
    }
    let domain = node.proto.domain;
    Some(match (domain, node.kind()) {
        ("", "Dropout") if node.optional(2).is_none() => broadcast(),
        ("", "CastLike") => first_before(output.len()),
        ("" | MICROSOFT, "QuantizeLinear" | "DequantizeLinear") => match node.shape(1).ok()? {
            [] | [1] => first_before(output.len()),
            [_] => first_but(axis(1)?),
            _ => return None,
        },
        ("", "BatchNormalization") if outputs.len() == 1 && node.int("training_mode", 0) == 0 => first_but(1),
        ("", "LRN") => first_but(1),
        ("", "LpNormalization") => first_but(axis(-1)?),
        ("", "InstanceNormalization") => {
            vec![same(0), Rule { inputs: vec![Some(1), Some(0), Some(0)], ..same(1) }]
        }
        ("", "GroupNormalization") => first_before(1),
        ("", "LayerNormalization" | "RMSNormalization" | "SimplifiedLayerNormalization") => {
            broadcast_before(axis(-1)?)
        }
        (MICROSOFT, "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization") => {
            broadcast_before(output.len().checked_sub(1)?)
        }
        // Until version 13 the axis began a run of them.
        ("", "Softmax" | "LogSoftmax" | "Hardmax") if node.opset < 13 => first_before(axis(1)?),
        ("", "Softmax" | "LogSoftmax" | "Hardmax") => first_but(axis(-1)?),
        ("", "CumSum") => first_but(node::axis(node.int_scalar(1).ok()?, input.len()).ok()?),
        ("", "ArgMax" | "ArgMin") => reduction(input, output, &[axis(0)?]),
        ("", kind) if kind.starts_with("Reduce") => {
            let axes = node.list("axes", 1).ok()?.filter(|axes| !axes.is_empty())?;
            reduction(input, output, &node::axes(&axes, input.len()).ok()?)
        }
        ("", "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool") => first_before(2),
        ("", "Trilu") => first_before(output.len().checked_sub(2)?),

        ("", "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze") => reshape_rules(input, output),
        ("", "Transpose") => {
            let order = node.ints("perm").unwrap_or_else(|| (0..input.len() as Dim).rev().collect());
            let order = node::axes(&order, input.len()).ok()?;
            order
                .into_iter()
                .enumerate()
                .map(|(axis, from)| Rule::of_first(axis, from, Window::POINTWISE))
                .collect()
        }
        ("", "Concat") => {
            let joined = axis(1)?;
            broadcast().into_iter().filter(|rule| rule.axis != joined).collect()
        }
        ("", "Split") => first_but(axis(0)?),
        ("", "Slice") => untouched_by_slice(node, input, output)?.into_iter().map(same).collect(),
        ("", "Expand") => broadcast_rules(&shapes[..1], output),
        ("", "Gather") => gather(axis(0)?, node.shape(1).ok()?.len(), output.len()),

        ("", "MatMul") => matrix_product(&shapes, output, 1, [false; 2])?,
        (MICROSOFT, "FusedMatMul") if node.int("transBatchA", 0) | node.int("transBatchB", 0) == 0 => {
            matrix_product(&shapes, output, 1, ["transA", "transB"].map(|name| node.int(name, 0) != 0))?
        }
        ("", "Gemm") | (MICROSOFT, "FusedGemm") => {
            let mut rules =
                matrix_product(&shapes, output, 1, ["transA", "transB"].map(|name| node.int(name, 0) != 0))?;
            let bias = broadcast_rules(&[shapes.get(2).copied().flatten()], output);
            rules.iter_mut().for_each(|rule| rule.inputs.push(bias[rule.axis].inputs[0]));
            rules
        }
        ("", "MatMulInteger") => quantised_product(&shapes, output, 1, &[2])?,
        ("", "QLinearMatMul") => quantised_product(&shapes, output, 3, &[1, 2, 6, 7])?,
        (MICROSOFT, "MatMulIntegerToFloat") => quantised_product(&shapes, output, 1, &[2, 4])?,
        (MICROSOFT, "MatMulNBits") => first_before(output.len().checked_sub(1)?),
        ("", "Einsum") => einsum(node.text("equation"), &shapes, output)?,

        ("", "Attention") if outputs.len() == 1 && shapes.iter().skip(4).all(Option::is_none) => {
            attention(&shapes, 3, node.int("is_causal", 0) != 0)?
        }
        (MICROSOFT, "MultiHeadAttention")
            if outputs.len() == 1 && shapes.iter().skip(6).all(Option::is_none) =>
        {
            let is_masked_by_query = shapes.get(4).copied().flatten().is_some_and(|mask| mask.len() > 2);
            let mut rules = attention(&shapes, 5, node.int("unidirectional", 0) != 0 || is_masked_by_query)?;
            rules[0].inputs[4] = by_sample(&shapes, &[4])?.inputs[4];
            rules
        }
        (MICROSOFT, "Attention") if outputs.len() == 1 && shapes.iter().skip(4).all(Option::is_none) => {
            vec![by_sample(&shapes, &[0, 3])?]
        }
        (MICROSOFT, "QAttention") if outputs.len() == 1 && node.optional(8).is_none() => {
            vec![by_sample(&shapes, &[0, 5])?]
        }
        (MICROSOFT, "EmbedLayerNormalization") => vec![by_sample(&shapes, &[0, 1, 7, 8])?],
        _ => windows::rules(node, input, outputs)?,
    })
}

pub fn same(axis: usize) -> Rule {
    Rule::of_first(axis, axis, Window::POINTWISE)
}

fn reduction(input: &[Dim], output: &[Dim], reduced: &[usize]) -> Vec<Rule> {
    let kept = (0..input.len()).filter(|axis| !reduced.contains(axis)).enumerate();
    let at = |place, axis| if input.len() == output.len() { axis } else { place };
    kept.map(|(place, axis)| Rule::of_first(at(place, axis), axis, Window::POINTWISE)).collect()
}

fn untouched_by_slice(node: &Node, input: &[Dim], output: &[Dim]) -> Option<Vec<usize>> {
    let ends = node.list("ends", 2).ok().flatten();
    let all = || Some((0..*node.shape(1).ok()?.first()?).collect());
    let axes = node::axes(&node.list("axes", 3).ok()?.or_else(all)?, input.len()).ok()?;
    let is_untouched = |&axis: &usize| {
        axes.iter().position(|&listed| listed == axis).is_none_or(|at| {
            let is_open =
                ends.as_ref().and_then(|ends| ends.get(at)).is_some_and(|&end| end >= i32::MAX.into());
            is_open && input[axis] == output[axis]
        })
    };
    Some((0..input.len()).filter(is_untouched).collect())
}

fn gather(axis: usize, index_rank: usize, rank: usize) -> Vec<Rule> {
    let inputs = |at: usize| match at.checked_sub(axis) {
        None => vec![Some(at)],
        Some(within) if within < index_rank => vec![None, Some(within)],
        Some(_) => vec![Some(at + 1 - index_rank)],
    };
    (0..rank).map(|at| Rule { inputs: inputs(at), ..same(at) }).collect()
}

/// The left matrix is the first input, and the right one is at `position`.
fn matrix_product(
    shapes: &[Option<&[Dim]>],
    output: &[Dim],
    position: usize,
    transposed: [bool; 2],
) -> Option<Vec<Rule>> {
    let [left, right, batches] =
        [shapes[0]?, (*shapes.get(position)?)?, output].map(|shape| shape.get(..shape.len().checked_sub(2)?));
    let (left, right, batches) = (left?, right?, batches?);
    let placed = |axis: usize, left: Option<usize>, right: Option<usize>| {
        let mut inputs = vec![None; position + 1];
        (inputs[0], inputs[position]) = (left, right);
        Rule { inputs, ..same(axis) }
    };
    let shared = broadcast_rules(&[Some(left), Some(right)], batches);
    let rows = placed(batches.len(), Some(left.len() + usize::from(transposed[0])), None);
    let columns = placed(batches.len() + 1, None, Some(right.len() + usize::from(!transposed[1])));
    Some(
        shared
            .iter()
            .map(|rule| placed(rule.axis, rule.inputs[0], rule.inputs[1]))
            .chain([rows, columns])
            .collect(),
    )
}

/// Only the left matrix is cut, and only if the inputs at `scalars`, which scale it, are single numbers.
fn quantised_product(
    shapes: &[Option<&[Dim]>],
    output: &[Dim],
    position: usize,
    scalars: &[usize],
) -> Option<Vec<Rule>> {
    let is_scalar = |&at: &usize| shapes.get(at).copied().flatten().is_none_or(|shape| product(shape) == 1);
    let is_plain =
        scalars.iter().all(is_scalar) && shapes.iter().flatten().filter(|shape| shape.len() > 1).count() == 2;
    let rules = matrix_product(shapes, output, position, [false; 2]).filter(|_| is_plain)?;
    Some(rules.into_iter().filter(|rule| rule.inputs[0].is_some()).collect())
}

fn einsum(equation: &str, shapes: &[Option<&[Dim]>], output: &[Dim]) -> Option<Vec<Rule>> {
    let equation = equation.replace(' ', "");
    let (terms, result) = equation.split_once("->").filter(|_| !equation.contains('.'))?;
    let rule = |(axis, label): (usize, char)| {
        let place = |(term, shape): (&str, &Option<&[Dim]>)| match term.find(label) {
            found if found != term.rfind(label) => None,
            found => Some(found.filter(|&at| shape.and_then(|shape| shape.get(at)) == output.get(axis))),
        };
        Some(Rule { inputs: terms.split(',').zip(shapes).map(place).collect::<Option<_>>()?, ..same(axis) })
    };
    Some(result.char_indices().filter_map(rule).collect())
}

/// By batch, and by query unless the queries' positions matter. The input at `bias` is added to the scores.
fn attention(shapes: &[Option<&[Dim]>], bias: usize, is_positional: bool) -> Option<Vec<Rule>> {
    let (queries, keys) = (shapes[0]?, shapes.get(1).copied().flatten());
    let axis = queries.len().checked_sub(2)?;
    let with_bias = |mut rule: Rule, from_end: usize| {
        let matching =
            |shape: &[Dim]| shape.len().checked_sub(from_end).filter(|&at| shape[at] == queries[rule.axis]);
        let own = shapes.get(bias).copied().flatten().and_then(matching);
        rule.inputs.resize(bias + 1, None);
        rule.inputs[bias] = own;
        rule
    };
    let by_query = (keys.is_some() && !is_positional).then(|| with_bias(same(axis), 2));
    Some([with_bias(by_sample(shapes, &[0, 1, 2])?, 4)].into_iter().chain(by_query).collect())
}

/// The inputs at these positions, if present, have the batch first.
fn by_sample(shapes: &[Option<&[Dim]>], positions: &[usize]) -> Option<Rule> {
    let mut inputs = vec![None; positions.iter().max()? + 1];
    for (&at, shape) in positions.iter().filter_map(|at| Some((at, (*shapes.get(*at)?)?))) {
        inputs[at] = Some((shape.first() == shapes[0]?.first()).then_some(0)?);
    }
    Some(Rule { inputs, ..same(0) })
}
