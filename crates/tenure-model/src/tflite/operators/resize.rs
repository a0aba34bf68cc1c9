//! Operators that enlarge an image, or trade its sides for channels or batches.

use super::family::{Family, PLAIN, kind};
use super::window::image_rules;
use crate::Target;
use crate::graph::product;
use crate::splitting::{Rule, Window};
use crate::tflite::demand::Demand;
use crate::tflite::kernels::Kernel;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("RESIZE_BILINEAR", [2, 2], [0, 0], "io").typed(0, "fb").split(4, 4, &[0]),
        kind("RESIZE_NEAREST_NEIGHBOR", [2, 2], [0, 0], "io").typed(0, "fbh").split(4, 2, &[0]),
        kind("DEPTH_TO_SPACE SPACE_TO_DEPTH", [4, 4], [0, 0], "io").typed(0, "fb").split(2, 1, &[0]),
        kind("SPACE_TO_BATCH_ND", [0, 0], [4, 4], "0o").typed(0, "fb"),
        kind("BATCH_TO_SPACE_ND", [0, 0], [0, 0], "0o").typed(0, "fb"),
    ],
    demand,
    outgrows_output,
    rules,
    ..PLAIN
};

fn outgrows_output(kernel: &Kernel) -> Option<bool> {
    let works_it_out = matches!(kernel.kind, "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH" | "SPACE_TO_BATCH_ND");
    Some(works_it_out && product(kernel.output_shape()?) < product(kernel.shape(0)?))
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    Some(match kernel.kind {
        "DEPTH_TO_SPACE" => image_rules([Some(Window::ratio(1, kernel.option(0, 0)?)); 2]),
        "SPACE_TO_DEPTH" => image_rules([Some(Window::ratio(kernel.option(0, 0)?, 1)); 2]),
        _ => [image_rules([1, 2].map(|axis| enlargement(kernel, axis))), vec![Rule::same(3)]].concat(),
    })
}

/// Only a power of two gives exactly the same coordinates in a piece.
fn enlargement(kernel: &Kernel, axis: usize) -> Option<Window> {
    let (&input, &output) = (kernel.shape(0)?.get(axis)?, kernel.output_shape()?.get(axis)?);
    let (factor, is_bilinear) = (output.checked_div(input)?, kernel.kind == "RESIZE_BILINEAR");
    let aligns_corners = kernel.flag(if is_bilinear { 2 } else { 0 });
    let window = Window::spreading(factor, [if is_bilinear { factor } else { 0 }; 2]);
    (factor * input == output && factor.count_ones() == 1 && !aligns_corners).then_some(window)
}

fn demand(demand: &mut Demand, kernel: &Kernel, _target: Target) -> Option<()> {
    if matches!(kernel.kind, "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH") {
        demand.keep_shape(kernel.output_shape()?);
    }
    Some(())
}
