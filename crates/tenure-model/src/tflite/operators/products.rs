//! Products of matrices, and the recurrent layers.

use super::family::{Cost, Family, PLAIN, kind};
use crate::Target;
use crate::graph::{Dim, Scratch, product};
use crate::splitting::{Rule, Window, broadcast_rules, reshape_rules};
use crate::tflite::demand::Demand;
use crate::tflite::kernels::Kernel;
use crate::tflite::schema::{FLOAT32_TYPE, INT4_TYPE, INT8_TYPE, INT16_TYPE};
use crate::tflite::sizes::Sizes;

/// An LSTM's input.
const CELL_STATE: usize = 19;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("FULLY_CONNECTED", [32, 5], [72, 72], "io").typed(0, "fbh").split(14, 5, &[0, 1, 2]),
        kind("BATCH_MATMUL", [3, 3], [32, 36], "io").typed(0, "fbh").split(4, 3, &[0, 1]),
        kind("SVDF", [12, 8], [36, 40], "io").typed(0, "fb"),
        kind("UNIDIRECTIONAL_SEQUENCE_LSTM", [16, 16], [688, 912], "io").typed(0, "fbh"),
    ],
    has_weights: true,
    demand,
    scratch,
    outgrows_output,
    rules,
    cost,
    ..PLAIN
};

fn batches(matrices: &[Dim]) -> Option<&[Dim]> {
    matrices.get(..matrices.len().checked_sub(2)?)
}

fn outgrows_output(kernel: &Kernel) -> Option<bool> {
    let [left, right, output] =
        [kernel.shape(0)?, kernel.shape(1)?, kernel.output_shape()?].map(|it| batches(it).map_or(1, product));
    Some(kernel.kind == "BATCH_MATMUL" && output < left.max(right))
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    let (input, weights, output) = (kernel.shape(0)?, kernel.shape(1)?, kernel.output_shape()?);
    match kernel.kind {
        // Its second option shuffles the weights.
        "FULLY_CONNECTED" if input.last() == weights.last() && !kernel.flag(1) => {
            Some(reshape_rules(input.split_last()?.1, output.split_last()?.1))
        }
        "BATCH_MATMUL" => {
            let [left, right, all] = [input, weights, output].map(batches);
            let rows =
                Rule::of_first(all?.len(), left?.len() + usize::from(kernel.flag(0)), Window::POINTWISE);
            Some([broadcast_rules(&[left, right], all?), vec![rows]].concat())
        }
        _ => None,
    }
}

fn cost(kernel: &Kernel) -> Option<Cost> {
    let terms = match kernel.kind {
        "FULLY_CONNECTED" => product(kernel.shape(1)?.get(1..)?),
        "BATCH_MATMUL" => *kernel.shape(0)?.iter().nth_back(kernel.flag(0).into())?,
        _ => return None,
    };
    Some(Cost::computing(kernel, product(kernel.output_shape()?) as f64 * terms as f64, 1.0))
}

fn scratch(kernel: &Kernel) -> Scratch {
    match kernel.kind {
        "FULLY_CONNECTED" => kernel.scratch_for_weights(),
        "BATCH_MATMUL" => Scratch::None,
        _ => Scratch::Unknown,
    }
}

fn demand(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    match kernel.kind {
        "FULLY_CONNECTED" => dense(demand, kernel, target),
        "BATCH_MATMUL" => batched(demand, kernel, target),
        "SVDF" => filters(demand, kernel, target),
        _ => gates(demand, kernel, target),
    }
}

/// Whether the kernel keeps or borrows the sums of its weights' rows.
fn sums_rows(kernel: &Kernel, target: Target) -> bool {
    target == Target::CortexM55 && kernel.element(0) == Some(INT8_TYPE)
}

fn dense(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    let (element, weights, output) = (kernel.element(0)?, kernel.input(1)?, kernel.output_shape()?);
    // It keeps scales only if its weights have several.
    if weights.scales() > 1 && element != FLOAT32_TYPE {
        demand.keep_scales(weights.scales().into());
    }
    match (target, element, weights.element) {
        // Narrow weights are unpacked.
        (Target::X86_64, _, INT4_TYPE) => demand.borrow(kernel.shape(1)?),
        (Target::X86_64, ..) | (.., INT4_TYPE) => {}
        // It runs as a convolution, which needs scales for each channel.
        (_, INT8_TYPE, _) if output.len() > 2 && kernel.shape(1)?.last()? % 4 == 0 => {
            demand.borrow_any(if weights.scales() > 1 { 0 } else { 8 * output.last()? });
        }
        _ if sums_rows(kernel, target) => {
            let is_fixed =
                !weights.data.is_empty() && kernel.input(2).is_none_or(|bias| !bias.data.is_empty());
            let sums = [4, *output.last()?];
            if is_fixed { demand.keep(&sums) } else { demand.borrow(&sums) }
        }
        _ => {}
    }
    Some(())
}

fn batched(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    demand.prepared.extend(kernel.is_quantized().then_some(28));
    // Operands are transposed into lasting copies, unless they are laid out as the kernel wants.
    for index in [0, 1].into_iter().filter(|&index| kernel.flag(index) == (index == 0)) {
        let tensor = kernel.tensor(kernel.input(index)?);
        demand.keep(&[3, Sizes::of(target).pointer.into()]);
        demand.keep_shape(&tensor.shape);
        demand.keep(&[tensor.bytes().into()]);
    }
    demand.keep_shape(kernel.output_shape()?);
    if sums_rows(kernel, target) {
        demand.borrow_any(4 * kernel.output_shape()?.last()?);
    }
    Some(())
}

fn filters(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    let (batches, filters) = (*kernel.shape(0)?.first()?, *kernel.shape(1)?.first()?);
    if sums_rows(kernel, target) {
        demand.keep(&[4, filters]);
    }
    demand.borrow(&[4, batches, filters]);
    if kernel.is_quantized() {
        demand.borrow(&[4, batches, filters.checked_div(kernel.option(0, 0)?)?]);
    }
    Some(())
}

/// An LSTM's scratch is buffers as large as its cell's state.
fn gates(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    let is_cmsis = target != Target::X86_64 && kernel.is_quantized();
    if is_cmsis {
        // The sums of each row of its eight matrices.
        let sums = [if kernel.element(0)? == INT16_TYPE { 8 } else { 4 }, *kernel.output_shape()?.last()?];
        (0..8).for_each(|_| demand.keep(&sums));
    }
    let bytes = kernel.tensor(kernel.input(CELL_STATE)?).bytes();
    (0..if is_cmsis { 3 } else { 4 }).for_each(|_| demand.borrow(&[bytes.into()]));
    Some(())
}
