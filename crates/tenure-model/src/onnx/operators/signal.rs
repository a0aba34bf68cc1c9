//! Fourier transforms and their windows. A complex number is a last axis of size 2.

use super::family::{Family, rule};
use super::operands::Operands;
use super::outputs::Outputs;
use crate::onnx::node::{Outcome, axis};

pub const FAMILY: Family = Family {
    rules: &[
        rule("DFT", transform),
        rule("STFT", short_time_transform),
        rule("MelWeightMatrix", |node| Ok(Outputs::whole([node.number(1)? / 2 + 1, node.number(0)?]))),
        rule("BlackmanWindow HammingWindow HannWindow", |node| Ok(Outputs::whole([node.number(0)?]))),
    ],
    kernel: |_, _| None,
};

fn transform(node: &Operands) -> Outcome<Outputs> {
    let mut sizes = node.sizes(0)?.to_vec();
    let at = if node.opset < 20 { node.int("axis", 1) } else { node.int_scalar_or(2, -2)? };
    let (at, last) = (axis(at, sizes.len())?, axis(-1, sizes.len())?);
    let (length, parts) = match (node.int("onesided", 0), node.int("inverse", 0)) {
        (0, _) => (node.number_or(1, &sizes[at])?, 2),
        (_, 0) => (node.number_or(1, &sizes[at])? / 2 + 1, 2),
        _ => (node.number_or(1, (&sizes[at] - 1) * 2)?, 1),
    };
    (sizes[at], sizes[last]) = (length, parts.into());
    Ok(Outputs::whole(sizes))
}

fn short_time_transform(node: &Operands) -> Outcome<Outputs> {
    let (samples, step) = (node.size(0, 1)?, node.number(1)?);
    let frame = node.number_or(3, if node.lacks([2]) { samples } else { node.size(2, 0)? })?;
    let bins = if node.int("onesided", 1) == 0 { frame.clone() } else { &frame / 2 + 1 };
    Ok(Outputs::whole([node.size(0, 0)?.clone(), (samples - frame) / step + 1, bins, 2.into()]))
}
