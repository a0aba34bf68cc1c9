//! Operators whose every element comes from the same element of their inputs.

use super::axes::{Operands, Outputs};
use super::kernel::{Kernel, Layouts, Reuse};
use crate::graph::Dim;
use crate::onnx::node::Node;

const ELEMENT_WISE: &str = "
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil
    Celu Clip Cos Cosh Div Elu Equal Erf Exp Expm1 Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu
    Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh
    ThresholdedRelu Where Xor
    BiasGelu FastGelu QuickGelu QLinearAdd QLinearMul QLinearLeakyRelu QLinearSigmoid QLinearWhere";

pub fn is_element_wise(kind: &str) -> bool {
    ELEMENT_WISE.split_ascii_whitespace().any(|known| known == kind)
}

pub fn describe(node: &Operands) -> Option<Outputs> {
    match node.kind() {
        kind if is_element_wise(kind) => {
            let inputs = || 0..node.shapes.len();
            let rank = inputs().filter_map(|position| node.rank(position)).max()?;
            Some((1..=rank).rev().map(|from_end| node.broadcast(&node.aligned(inputs(), from_end))).collect())
        }
        "CastLike" => node.like_first(|_| true),
        "Dropout" => {
            let is_training = !node.lacks([2]) && !node.scalar(2).is_ok_and(|mode| mode == 0.0);
            let outputs = node.like_first(|_| !is_training)?;
            Some(Outputs { others: vec![outputs.first()], ..outputs })
        }
        "QuantizeLinear" | "DequantizeLinear" => match node.fixed(1).as_deref() {
            _ if node.int("block_size", 0) != 0 => node.like_first(|_| false),
            Some([] | [1]) => node.like_first(|_| true),
            _ => node.like_first(|axis| node.axis(1).is_some_and(|scaled| axis != scaled)),
        },
        _ => None,
    }
}

pub fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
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
