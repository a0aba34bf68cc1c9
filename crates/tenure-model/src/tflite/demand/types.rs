//! The types that TFLite Micro's kernels take. With any other, a model does not load or does not run.

use crate::tflite::kernels::Kernel;
use crate::tflite::schema::{FLOAT32_TYPE, tensor};

/// Letters for the schema's types, in its order: float32, int32, uint8, int64, bool, int16, int8 and uint32.
const LETTERS: &[u8] = b"f-iul-?h-b-----U";

/// Kinds, the input that holds their data, and its types. Other kinds are taken to accept any.
const KINDS: &[(&str, usize, &str)] = &[
    ("CEIL FLOOR ROUND FLOOR_DIV FLOOR_MOD EXP LOG SIN COS SQRT SQUARE NEG L2_POOL_2D", 0, "f"),
    ("ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND DEPTH_TO_SPACE SPACE_TO_DEPTH", 0, "fb"),
    ("CUMSUM ELU GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD", 0, "fb"),
    ("REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SVDF", 0, "fb"),
    ("EMBEDDING_LOOKUP", 1, "fb"),
    ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED BATCH_MATMUL UNIDIRECTIONAL_SEQUENCE_LSTM", 0, "fbh"),
    ("AVERAGE_POOL_2D MAX_POOL_2D RELU RELU6 LEAKY_RELU PRELU LOGISTIC TANH SOFTMAX ABS RSQRT", 0, "fbh"),
    ("MEAN SUM TRANSPOSE EXPAND_DIMS RESIZE_NEAREST_NEIGHBOR", 0, "fbh"),
    ("SELECT_V2", 1, "fbh"),
    ("TRANSPOSE_CONV", 2, "fbh"),
    ("DIV", 0, "fbi"),
    ("ZEROS_LIKE", 0, "fbil"),
    ("ADD SUB MUL SQUARED_DIFFERENCE PAD PADV2 SPLIT_V UNPACK DYNAMIC_UPDATE_SLICE", 0, "fbhi"),
    ("SPLIT", 1, "fbhi"),
    ("FILL", 1, "fbi"),
    ("SLICE STRIDED_SLICE", 0, "fbhi?"),
    ("MAXIMUM MINIMUM PACK", 0, "fbhil"),
    ("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER_EQUAL", 0, "fbil?"),
    ("CONCATENATION GREATER", 0, "fbhil?"),
    ("REVERSE_V2", 0, "fbhil?u"),
    ("CAST", 0, "fbhi?U"),
    ("QUANTIZE", 0, "fbhiu"),
    ("DEQUANTIZE", 0, "bhu"),
];

pub fn are_supported(kernel: &Kernel) -> bool {
    let Some(&(_, data, letters)) = KINDS.iter().find(|row| kernel.is_one_of(row.0)) else { return true };
    let element = kernel.element(data);
    let has_weights = kernel.is_one_of(
        "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL SVDF UNIDIRECTIONAL_SEQUENCE_LSTM",
    );
    let is_hybrid = has_weights && element == Some(FLOAT32_TYPE) && kernel.element(1) != element;
    let letter = element.and_then(|element| LETTERS.get(usize::from(element)));
    letter.is_some_and(|letter| letters.as_bytes().contains(letter))
        && !is_hybrid
        && kernel.inputs.iter().flatten().all(|input| input.table.locate(tensor::SPARSITY).is_none())
}
