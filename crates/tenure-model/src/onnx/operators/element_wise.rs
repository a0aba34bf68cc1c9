//! Operators whose every element comes from the same element of their inputs.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::family::{Family, MANY, rule};
use super::kernel::{Kernel, Layouts, Reuse};
use super::operands::{Operands, uncut};
use super::outputs::Outputs;
use crate::graph::Dim;
use crate::onnx::node::{Node, Outcome};

const UNARY: &str = "
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity IsNaN
    Log Log1p Mish Neg Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh";
const BINARY: &str = "
    Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Pow Sub Xor";

pub const FAMILY: Family = Family {
    rules: &[
        rule(UNARY, like_first).taking(1, ""),
        rule("Cast", like_first).taking(1, "round_mode saturate to"),
        rule("Celu Elu LeakyRelu Swish ThresholdedRelu", like_first).taking(1, "alpha"),
        rule("Clip", like_first).taking(3, ""),
        rule("Gelu", like_first).taking(1, "approximate"),
        rule("HardSigmoid", like_first).taking(1, "alpha beta"),
        rule("IsInf", like_first).taking(1, "detect_negative detect_positive"),
        rule("PRelu", like_first).taking(2, ""),
        rule("Selu", like_first).taking(1, "alpha gamma"),
        rule("Shrink", like_first).taking(1, "bias lambd"),
        rule("ms.BiasGelu ms.FastGelu ms.Gelu", like_first).taking(2, ""),
        rule("ms.QLinearLeakyRelu ms.QuickGelu", like_first).taking(5, "alpha"),
        rule("ms.QLinearSigmoid", like_first).taking(5, ""),
        rule(BINARY, broadcasting).taking(2, ""),
        rule("BitShift", broadcasting).taking(2, "direction"),
        rule("Max Mean Min Sum", broadcasting).taking(MANY, ""),
        rule("Mod", broadcasting).taking(2, "fmod"),
        rule("Where", broadcasting).taking(3, ""),
        rule("ms.QLinearAdd ms.QLinearMul", |node| shaped_by(node, &[0, 3])).taking(8, ""),
        rule("ms.QLinearWhere", |node| shaped_by(node, &[0, 1, 4])).taking(9, ""),
    ],
    kernel,
};

/// Those that also depend on a setting, or on an element's place.
pub const CONVERSIONS: Family = Family {
    rules: &[
        rule("CastLike", |node| node.like_first(|_| true)).taking(2, "round_mode saturate"),
        rule("Dropout", dropout).taking(3, "ratio seed"),
        rule("QuantizeLinear", quantiser).taking(3, "axis block_size output_dtype precision saturate"),
        rule("DequantizeLinear", quantiser).taking(3, "axis block_size output_dtype"),
        rule("ms.QuantizeLinear ms.DequantizeLinear", quantiser).taking(3, "axis"),
        rule("BitCast ImageScaler MemcpyFromHost MemcpyToHost RegexFullMatch", like_first),
        rule("ms.BiasAdd ms.MurmurHash3", like_first),
        rule("GeGLU SwiGLU StringConcat", broadcasting),
    ],
    kernel,
};

pub fn is_element_wise(kind: &str) -> bool {
    static KINDS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| FAMILY.rules.iter().flat_map(|rule| rule.names()).map(|name| name.1).collect());
    KINDS.contains(kind)
}

fn like_first(node: &Operands) -> Outcome<Outputs> {
    shaped_by(node, &[0])
}

fn broadcasting(node: &Operands) -> Outcome<Outputs> {
    match node.int("broadcast", 0) {
        0 => shaped_by(node, &Vec::from_iter(0..node.shapes.len())),
        // Before version 7 only the second input was stretched, along any axis.
        _ => like_first(node),
    }
}

/// The inputs at these positions broadcast to the output's shape, and the others to that.
fn shaped_by(node: &Operands, positions: &[usize]) -> Outcome<Outputs> {
    let rank = positions.iter().filter_map(|&it| node.rank(it).ok()).fold(node.rank(0)?, usize::max);
    let axis = |from_end| {
        let size = node.broadcast(&node.aligned(positions.iter().copied(), from_end))?;
        Ok(node.along(&size, node.aligned(0..node.shapes.len(), from_end)))
    };
    (1..=rank).rev().map(axis).collect()
}

fn dropout(node: &Operands) -> Outcome<Outputs> {
    let is_training = !node.lacks([2]) && !node.scalar(2).is_ok_and(|mode| mode == 0.0);
    Ok(node.like_first(|_| !is_training)?.twice())
}

fn quantiser(node: &Operands) -> Outcome<Outputs> {
    match node.fixed(1).as_deref() {
        _ if node.int("block_size", 0) != 0 => uncut(node),
        Ok([] | [1]) => node.like_first(|_| true),
        _ => node.like_first(|axis| node.axis(1).is_ok_and(|scaled| axis != scaled)),
    }
}

fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
    let broadcasts = node.inputs.iter().flatten().any(|input| input.varies && input.shape != output);
    let has_constant = node.inputs.iter().flatten().any(|input| !input.varies);
    let has_bytes = node.optional(0)?.element.bits() == Some(8);
    Some(match node.kind() {
        "Identity" | "Dropout" => Kernel::from(Reuse::View).with_layouts(Layouts::Kept),
        "Relu" | "Sigmoid" | "Tanh" | "HardSigmoid" => {
            Kernel::from(Reuse::InPlace).with_layouts(Layouts::Kept)
        }
        "LeakyRelu" | "Elu" | "Selu" | "Softplus" | "Softsign" | "Clip" => Reuse::InPlace.into(),
        "QuickGelu" | "HardSwish" => Kernel::default().with_layouts(Layouts::Kept),
        "Add" | "Sum" | "Mul" if !broadcasts && !has_constant => {
            Kernel::default().with_layouts(Layouts::Kept)
        }
        "BiasGelu" => Kernel::default().with_scratch([1.0]),
        // It picks from each side into a tensor of its own, and merges those.
        "Where" => Kernel::default().with_scratch([1.0, 1.0]),
        kind if has_bytes && is_element_wise(kind) => Kernel::default().with_layouts(Layouts::Kept),
        _ => return None,
    })
}
