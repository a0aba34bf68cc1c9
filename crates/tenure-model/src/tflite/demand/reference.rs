//! What the reference kernels take according to their operands.

use super::Demand;
use crate::graph::{Dim, product};
use crate::tflite::kernels::Kernel;
use crate::tflite::schema::{FLOAT32_TYPE, INT4_TYPE, INT8_TYPE, INT16_TYPE};

/// Each of a 16-bit softmax's two tables.
const SOFTMAX_TABLE_BYTES: Dim = 2 * 513;

pub fn add(demand: &mut Demand, kernel: &Kernel, pointer: Dim) -> Option<()> {
    let element = kernel.element(0);
    let is_quantized = matches!(element, Some(INT8_TYPE | INT16_TYPE));
    match kernel.kind {
        "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" => {
            match kernel.kind {
                "CONV_2D" => demand.keep_scales(*kernel.shape(1)?.first()?),
                "DEPTHWISE_CONV_2D" => demand.keep_scales(*kernel.shape(1)?.last()?),
                _ => dense_scales(demand, kernel)?,
            }
            // Narrow weights are unpacked.
            if kernel.element(1)? == INT4_TYPE {
                demand.borrow(kernel.shape(1)?);
            }
        }
        "TRANSPOSE_CONV" => {
            transposed_convolution(demand, kernel)?;
            if kernel.element(2)? == INT8_TYPE {
                demand.borrow(&[4, product(kernel.output_shape()?)]);
            }
        }
        "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL" => {
            if is_quantized && matches!(kernel.kind, "MEAN" | "SUM") {
                demand.borrow(&[4, product(kernel.output_shape()?)]);
            }
            demand.borrow(&[4, kernel.shape(0)?.len() as Dim]);
            demand.borrow(&[4, product(kernel.shape(1)?)]);
            demand.inspect(kernel, if element == Some(INT8_TYPE) { "o" } else { "" });
        }
        "MIRROR_PAD" => demand.scratch.extend([4 * kernel.shape(0)?.len() as u64; 2]),
        "ADD_N" => {
            demand.prepared.extend(is_quantized.then_some(40));
            demand.borrow(&[pointer, kernel.inputs.len() as Dim]);
        }
        "CUMSUM" => demand.prepared.extend(is_quantized.then_some(36)),
        "LOG_SOFTMAX" if is_quantized => demand.keep(&[if pointer == 8 { 40 } else { 28 }]),
        "SOFTMAX" if element == Some(INT16_TYPE) => (0..2).for_each(|_| demand.keep(&[SOFTMAX_TABLE_BYTES])),
        "GATHER" | "GATHER_ND" | "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH" | "L2_POOL_2D" => {
            demand.keep_shape(kernel.output_shape()?);
        }
        "EMBEDDING_LOOKUP" => {
            demand.keep(&[2, pointer]);
            demand.keep_shape(kernel.output_shape()?);
        }
        "BATCH_MATMUL" => {
            demand.prepared.extend(is_quantized.then_some(28));
            // Operands are transposed into lasting copies, unless they are laid out as the kernel wants.
            for index in [0, 1].into_iter().filter(|&index| kernel.flag(index) == (index == 0)) {
                let tensor = kernel.tensor(kernel.input(index)?);
                demand.keep(&[3, pointer]);
                demand.keep_shape(&tensor.shape);
                demand.keep(&[tensor.bytes().into()]);
            }
            demand.keep_shape(kernel.output_shape()?);
        }
        "SVDF" => {
            let (batches, filters) = (*kernel.shape(0)?.first()?, *kernel.shape(1)?.first()?);
            demand.borrow(&[4, batches, filters]);
            if is_quantized {
                demand.borrow(&[4, batches, filters.checked_div(kernel.option(0, 0)?)?]);
            }
        }
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => gates(demand, kernel, 4)?,
        _ => {}
    }
    Some(())
}

/// A dense layer keeps scales only if its weights have several.
pub fn dense_scales(demand: &mut Demand, kernel: &Kernel) -> Option<()> {
    let scales = kernel.input(1)?.scales();
    if scales > 1 && kernel.element(0)? != FLOAT32_TYPE {
        demand.keep_scales(scales.into());
    }
    Some(())
}

/// All but the scratch for 8 bits, in which the kernels differ.
pub fn transposed_convolution(demand: &mut Demand, kernel: &Kernel) -> Option<()> {
    demand.keep_scales(*kernel.shape(1)?.first()?);
    if kernel.element(2)? != FLOAT32_TYPE {
        demand.inspect(kernel, "213o");
    }
    if kernel.element(2)? == INT16_TYPE {
        demand.borrow(&[8, product(kernel.output_shape()?)]);
        if kernel.element(3) == Some(INT16_TYPE) {
            demand.borrow(&[8, product(kernel.shape(3)?)]);
        }
    }
    Some(())
}

/// An LSTM's scratch: buffers as large as its cell's state.
pub fn gates(demand: &mut Demand, kernel: &Kernel, count: usize) -> Option<()> {
    const CELL_STATE: usize = 19;
    let bytes = kernel.tensor(kernel.input(CELL_STATE)?).bytes();
    (0..count).for_each(|_| demand.borrow(&[bytes.into()]));
    Some(())
}
