//! Whether everything that a file says about an operator is understood. Only such an operator is split,
//! since a newer schema may give a field or a version any meaning.

use crate::graph::Storage;
use crate::tflite::flatbuffer::Table;
use crate::tflite::kernels::{Kernel, Operand};
use crate::tflite::schema::{FLOAT32_TYPE, operator, operator_code, quantization, tensor};

/// Stands for all of an operator's inputs.
const ALL: &[usize] = &[];

/// The kinds, their newest version, how many fields their options have, and the inputs that may be
/// computed. The others are settings, such as paddings, and must be stored in the file.
const KINDS: [(&str, i32, usize, &[usize]); 38] = [
    ("ADD", 6, 2, ALL),
    ("SUB", 5, 2, ALL),
    ("MUL", 8, 1, ALL),
    ("DIV", 2, 1, ALL),
    ("PRELU ADD_N", 1, 0, ALL),
    ("SQUARED_DIFFERENCE FLOOR_MOD", 2, 0, ALL),
    ("FLOOR_DIV", 3, 0, ALL),
    ("MINIMUM MAXIMUM", 4, 0, ALL),
    ("ELU HARD_SWISH NEG SQUARE FLOOR CEIL ROUND", 1, 0, &[0]),
    ("SQRT EXP LOG SIN COS LOG_SOFTMAX", 2, 0, &[0]),
    ("RELU RELU6 LOGISTIC TANH RSQRT", 3, 0, &[0]),
    ("ABS", 5, 0, &[0]),
    ("LEAKY_RELU L2_NORMALIZATION", 2, 1, &[0]),
    ("SOFTMAX", 4, 1, &[0]),
    ("QUANTIZE", 6, 0, &[0]),
    ("DEQUANTIZE", 9, 0, &[0]),
    ("CAST", 9, 2, &[0]),
    ("CONV_2D", 8, 7, &[0, 1, 2]),
    ("DEPTHWISE_CONV_2D", 7, 7, &[0, 1, 2]),
    ("TRANSPOSE_CONV", 5, 5, &[1, 2, 3]),
    ("FULLY_CONNECTED", 14, 5, &[0, 1, 2]),
    ("BATCH_MATMUL", 4, 3, &[0, 1]),
    ("AVERAGE_POOL_2D MAX_POOL_2D", 3, 6, &[0]),
    ("L2_POOL_2D", 1, 6, &[0]),
    ("RESIZE_NEAREST_NEIGHBOR", 4, 2, &[0]),
    ("RESIZE_BILINEAR", 4, 4, &[0]),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH SQUEEZE SUM", 2, 1, &[0]),
    ("MEAN REDUCE_MAX REDUCE_MIN", 3, 1, &[0]),
    ("PAD PADV2", 6, 0, &[0]),
    ("MIRROR_PAD", 3, 1, &[0]),
    ("CONCATENATION", 7, 2, ALL),
    ("SPLIT", 5, 1, &[1]),
    ("SPLIT_V", 3, 1, &[0]),
    ("SLICE", 8, 0, &[0]),
    ("STRIDED_SLICE", 8, 6, &[0]),
    ("TRANSPOSE", 9, 0, &[0]),
    ("RESHAPE", 1, 1, &[0]),
    ("EXPAND_DIMS", 1, 0, &[0]),
];

pub fn is_understood(kernel: &Kernel) -> bool {
    let Some(&(_, newest, fields, computed)) = KINDS.iter().find(|row| kernel.is_one_of(row.0)) else {
        return false;
    };
    let is_given = |(at, input): (usize, &Option<&Operand>)| {
        computed == ALL || computed.contains(&at) || input.is_none_or(|input| !input.data.is_empty())
    };
    kernel.code.int(operator_code::VERSION, 1).is_ok_and(|version| version <= newest)
        && kernel.code.ends_before(operator_code::FIELD_COUNT)
        && kernel.options.is_none_or(|options| options.ends_before(fields))
        && has_only_options(kernel.table)
        && kernel.inputs.iter().enumerate().all(is_given)
        && kernel.inputs.iter().chain(&kernel.outputs).flatten().all(|it| is_plain(kernel, it))
        && has_usual_mode(kernel)
}

/// A copy of an operator gets its builtin options, and nothing else.
fn has_only_options(table: Table) -> bool {
    let lists = [operator::CUSTOM_OPTIONS, operator::MUTATING_INPUTS, operator::INTERMEDIATES];
    lists.into_iter().all(|field| table.bytes(field).is_ok_and(<[u8]>::is_empty))
        && table.long(operator::LARGE_OPTIONS_OFFSET) == Ok(0)
        && table.locate(operator::LATER_OPTIONS).is_none()
        && table.ends_before(operator::FIELD_COUNT)
}

fn is_plain(kernel: &Kernel, operand: &Operand) -> bool {
    let is_affine =
        |it: Table| it.locate(quantization::DETAILS).is_none() && it.ends_before(quantization::FIELD_COUNT);
    kernel.tensor(operand).storage != Storage::Variable
        && operand.table.locate(tensor::SPARSITY).is_none()
        && operand.table.ends_before(tensor::FIELD_COUNT)
        && operand.table.table(tensor::QUANTIZATION).is_ok_and(|it| it.is_none_or(is_affine))
}

/// Rules out the modes in which a piece does not give the same rows.
fn has_usual_mode(kernel: &Kernel) -> bool {
    // With integer weights, a float input is quantised by its own range, which a piece does not share.
    let is_hybrid =
        |input| kernel.element(input) == Some(FLOAT32_TYPE) && kernel.element(1) != Some(FLOAT32_TYPE);
    match kernel.kind {
        "CONV_2D" | "DEPTHWISE_CONV_2D" | "BATCH_MATMUL" => !is_hybrid(0),
        "TRANSPOSE_CONV" => !is_hybrid(2),
        // Its second option shuffles the weights.
        "FULLY_CONNECTED" => !is_hybrid(0) && !kernel.flag(1),
        // These masks move its settings to other axes.
        "STRIDED_SLICE" => (2..5).all(|mask| kernel.option(mask, 0) == Some(0)) && !kernel.flag(5),
        _ => true,
    }
}
