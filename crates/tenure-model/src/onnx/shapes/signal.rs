//! Fourier transforms and their windows. A complex number is a last axis of size 2.

use super::with_dim;
use crate::onnx::node::{Node, Outcome};
use crate::onnx::value::Shape;

pub fn shape(node: &Node) -> Outcome<Shape> {
    match node.kind() {
        "DFT" => transform(node),
        "STFT" => {
            let (samples, step) = (node.dim(0, 1)?, node.int_scalar(1)?.max(1));
            let window = node.optional(2).map_or(Ok(samples), |_| node.dim(2, 0))?;
            let frame = node.int_scalar_or(3, window)?;
            let bins = if node.int("onesided", 1) == 0 { frame } else { frame / 2 + 1 };
            Ok(vec![node.dim(0, 0)?, (samples - frame) / step + 1, bins, 2])
        }
        "MelWeightMatrix" => Ok(vec![node.int_scalar(1)? / 2 + 1, node.int_scalar(0)?]),
        _ => Ok(vec![node.int_scalar(0)?]),
    }
}

fn transform(node: &Node) -> Outcome<Shape> {
    let at = if node.opset < 20 { node.int("axis", 1) } else { node.int_scalar_or(2, -2)? };
    let size = node.dim(0, at)?;
    let (length, parts) = match (node.int("onesided", 0), node.int("inverse", 0)) {
        (0, _) => (node.int_scalar_or(1, size)?, 2),
        (_, 0) => (node.int_scalar_or(1, size)? / 2 + 1, 2),
        _ => (node.int_scalar_or(1, 2 * (size - 1))?, 1),
    };
    with_dim(&with_dim(node.shape(0)?, at, length)?, -1, parts)
}
