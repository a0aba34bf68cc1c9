//! Operators that work across some axes, and treat each place along the others by itself.

use super::family::{Family, PLAIN, kind};
use crate::Target;
use crate::graph::{Dim, Scratch, product};
use crate::splitting::{Rule, Window};
use crate::tflite::demand::{Demand, INDEX_SCRATCH};
use crate::tflite::kernels::Kernel;
use crate::tflite::schema::{INT8_TYPE, INT16_TYPE};

/// Each of a 16-bit softmax's two tables.
const SOFTMAX_TABLE_BYTES: Dim = 2 * 513;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("MEAN", [1, 1], [44, 44], "ioi").typed(0, "fbh").split(3, 1, &[0]),
        kind("SUM", [1, 1], [44, 44], "ioi").typed(0, "fbh").split(2, 1, &[0]),
        kind("REDUCE_MAX REDUCE_MIN", [1, 1], [44, 44], "ioi").typed(0, "fb").split(3, 1, &[0]),
        kind("REDUCE_ALL", [1, 1], [44, 44], "ioi"),
        kind("ARG_MAX ARG_MIN", [4, 1], [0, 0], "").typed(0, "fb"),
        kind("CUMSUM", [2, 2], [0, 0], "io").typed(0, "fb"),
        kind("SOFTMAX", [4, 4], [80, 64], "io").typed(0, "fbh").split(4, 1, &[0]),
        kind("LOG_SOFTMAX", [0, 0], [0, 0], "io").typed(0, "fb").split(2, 0, &[0]),
        kind("L2_NORMALIZATION", [4, 1], [4, 4], "io").typed(0, "fb").split(2, 1, &[0]),
    ],
    demand,
    scratch,
    // It reads a whole row for its maximum and sum before it writes any of it.
    sharing: |kernel| kernel.in_place().filter(|_| kernel.kind == "SOFTMAX"),
    rules,
    ..PLAIN
};

fn sums(kernel: &Kernel) -> bool {
    matches!(kernel.kind, "MEAN" | "SUM")
}

fn reduces(kernel: &Kernel) -> bool {
    sums(kernel) || kernel.kind.starts_with("REDUCE_")
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    let (input, output) = (kernel.shape(0)?, kernel.output_shape()?);
    if !reduces(kernel) {
        return Some(kernel.axes_but(-1)?.map(Rule::same).collect());
    }
    let reduced: Vec<_> =
        kernel.constant(1)?.iter().map(|axis| axis.checked_rem_euclid(input.len() as Dim)).collect();
    let kept = (0..input.len()).filter(|&axis| !reduced.contains(&Some(axis as Dim)));
    let at = |place, axis| if input.len() == output.len() { axis } else { place };
    Some(
        kept.enumerate()
            .map(|(place, axis)| Rule::of_first(at(place, axis), axis, Window::POINTWISE))
            .collect(),
    )
}

fn scratch(kernel: &Kernel) -> Scratch {
    let count = kernel.output_shape().map_or(0, product) as u64;
    // A quantised sum is kept in 32 bits.
    let sums = if sums(kernel) && kernel.bits(0) < 32 { 4 * count.next_multiple_of(4) } else { 0 };
    if reduces(kernel) { Scratch::AtMost(sums + INDEX_SCRATCH) } else { Scratch::None }
}

fn demand(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    let (element, is_quantized) = (kernel.element(0)?, kernel.is_quantized());
    match kernel.kind {
        _ if reduces(kernel) => {
            if is_quantized && sums(kernel) {
                demand.borrow(&[4, product(kernel.output_shape()?)]);
            }
            demand.borrow(&[4, kernel.shape(0)?.len() as Dim]);
            demand.borrow(&[4, product(kernel.shape(1)?)]);
            demand.inspect(kernel, if element == INT8_TYPE { "o" } else { "" });
        }
        "CUMSUM" if is_quantized => demand.keep(&[36]),
        "LOG_SOFTMAX" if is_quantized => demand.keep(&[if target == Target::X86_64 { 40 } else { 28 }]),
        "SOFTMAX" if element == INT16_TYPE => (0..2).for_each(|_| demand.keep(&[SOFTMAX_TABLE_BYTES])),
        _ => {}
    }
    Some(())
}
