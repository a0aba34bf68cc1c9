//! Operators whose every element comes from the same element of their inputs.

use super::family::{ALL, Family, PLAIN, kind};
use crate::Target;
use crate::graph::{Scratch, Sharing, product};
use crate::splitting::{Rule, broadcast_rules};
use crate::tflite::demand::Demand;
use crate::tflite::kernels::Kernel;
use crate::tflite::sizes::Sizes;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("ADD", [8, 2], [60, 60], "io").typed(0, "fbhi").split(6, 2, ALL),
        kind("SUB", [8, 2], [52, 52], "io").typed(0, "fbhi").split(5, 2, ALL),
        kind("MUL", [4, 1], [36, 36], "io").typed(0, "fbhi").split(8, 1, ALL),
        kind("DIV", [4, 1], [28, 28], "io").typed(0, "fbi").split(2, 1, ALL),
        kind("ADD_N", [0, 0], [0, 0], "io").typed(0, "fb").split(1, 0, ALL),
        kind("FLOOR_DIV", [0, 0], [0, 0], "io").typed(0, "f").split(3, 0, ALL),
        kind("FLOOR_MOD", [0, 0], [0, 0], "io").typed(0, "f").split(2, 0, ALL),
        kind("MAXIMUM MINIMUM", [0, 0], [0, 0], "").typed(0, "fbhil").split(4, 0, ALL),
        kind("SQUARED_DIFFERENCE", [0, 0], [112, 112], "io").typed(0, "fbhi").split(2, 0, ALL),
        kind("PRELU", [0, 0], [28, 28], "io").typed(0, "fbh").split(1, 0, ALL),
        kind("RELU RSQRT", [0, 0], [28, 28], "io").typed(0, "fbh").split(3, 0, &[0]),
        kind("RELU6", [0, 0], [8, 8], "i").typed(0, "fbh").split(3, 0, &[0]),
        kind("LEAKY_RELU", [4, 4], [24, 24], "io").typed(0, "fbh").split(2, 1, &[0]),
        kind("ELU", [0, 0], [256, 256], "io").typed(0, "fb").split(1, 0, &[0]),
        kind("HARD_SWISH", [0, 0], [20, 20], "io").typed(0, "fb").split(1, 0, &[0]),
        kind("LOGISTIC", [0, 0], [16, 16], "io").typed(0, "fbh").split(3, 0, &[0]),
        kind("TANH", [0, 0], [16, 16], "iio").typed(0, "fbh").split(3, 0, &[0]),
        kind("ABS", [0, 0], [28, 28], "io").typed(0, "fbh").split(5, 0, &[0]),
        kind("NEG FLOOR", [0, 0], [0, 0], "").typed(0, "f").split(1, 0, &[0]),
        kind("CEIL ROUND SQUARE", [0, 0], [0, 0], "io").typed(0, "f").split(1, 0, &[0]),
        kind("EXP LOG SIN COS SQRT", [0, 0], [0, 0], "io").typed(0, "f").split(2, 0, &[0]),
        kind("QUANTIZE", [0, 0], [32, 32], "io").typed(0, "fbhiu").split(6, 0, &[0]),
        kind("DEQUANTIZE", [0, 0], [32, 32], "io").typed(0, "bhu").split(9, 0, &[0]),
        kind("CAST", [8, 2], [0, 0], "io").typed(0, "fbhi?U").split(9, 2, &[0]),
        kind("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER_EQUAL", [0, 0], [32, 32], "i").typed(0, "fbil?"),
        kind("GREATER", [0, 0], [32, 32], "i").typed(0, "fbhil?"),
        kind("SELECT_V2", [0, 0], [1, 1], "io").typed(1, "fbh"),
        kind("LOGICAL_AND LOGICAL_OR", [0, 0], [0, 0], ""),
        kind("LOGICAL_NOT", [0, 0], [0, 0], "io"),
        kind("ZEROS_LIKE", [0, 0], [0, 0], "io").typed(0, "fbil"),
    ],
    demand,
    scratch,
    sharing,
    rules,
    ..PLAIN
};

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    let inputs: Vec<_> = (0..kernel.inputs.len()).map(|at| kernel.shape(at)).collect();
    Some(broadcast_rules(&inputs, kernel.output_shape()?))
}

fn sharing(kernel: &Kernel) -> Option<Sharing> {
    let (input, output) = (kernel.tensor(kernel.input(0)?), kernel.tensor(kernel.output()?));
    match kernel.kind {
        "ADD" | "SUB" | "MUL" | "DIV" | "MINIMUM" | "MAXIMUM" | "SQUARED_DIFFERENCE" | "PRELU" | "RELU"
        | "RELU6" | "LEAKY_RELU" | "ELU" | "LOGISTIC" | "TANH" | "HARD_SWISH" | "ABS" | "NEG" | "SQUARE"
        | "SQRT" | "RSQRT" | "EXP" | "LOG" | "SIN" | "COS" | "FLOOR" | "CEIL" | "ROUND" => kernel.in_place(),
        "QUANTIZE" if input.bits == output.bits => kernel.in_place(),
        // Each element is read and then written, so only a wider output gains on its input. One side must
        // be bytes, or a compiler may assume that the two never overlap and reorder the loop.
        "QUANTIZE" | "DEQUANTIZE"
            if input.bits.min(output.bits) == 8 && product(&input.shape) == product(&output.shape) =>
        {
            kernel.overlap(output.bytes().saturating_sub(input.bytes()))
        }
        _ => None,
    }
}

fn scratch(kernel: &Kernel) -> Scratch {
    let pointers = (8 * kernel.inputs.len() as u64).next_multiple_of(16);
    if kernel.kind == "ADD_N" { Scratch::AtMost(pointers) } else { Scratch::None }
}

fn demand(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    if kernel.kind == "ADD_N" {
        demand.prepared.extend(kernel.is_quantized().then_some(40));
        demand.scratch.push(Sizes::of(target).pointer * kernel.inputs.len() as u64);
    }
    Some(())
}
