//! The numbers that TFLite's schema gives to fields, operators and types.

pub mod model {
    pub const VERSION: usize = 0;
    pub const OPERATOR_CODES: usize = 1;
    pub const SUBGRAPHS: usize = 2;
    pub const DESCRIPTION: usize = 3;
    pub const BUFFERS: usize = 4;
    pub const METADATA: usize = 6;
    pub const SIGNATURES: usize = 7;
    /// All but the version are references.
    pub const FIELD_COUNT: usize = 10;
}

pub mod subgraph {
    pub const TENSORS: usize = 0;
    pub const INPUTS: usize = 1;
    pub const OUTPUTS: usize = 2;
    pub const OPERATORS: usize = 3;
    pub const NAME: usize = 4;
}

pub mod tensor {
    pub const SHAPE: usize = 0;
    pub const TYPE: usize = 1;
    pub const BUFFER: usize = 2;
    pub const NAME: usize = 3;
    pub const QUANTIZATION: usize = 4;
    pub const IS_VARIABLE: usize = 5;
    pub const SPARSITY: usize = 6;
    pub const SHAPE_SIGNATURE: usize = 7;
    pub const EXTERNAL_BUFFER: usize = 10;
    pub const FIELD_COUNT: usize = 11;
}

pub mod quantization {
    pub const SCALE: usize = 2;
    pub const ZERO_POINT: usize = 3;
    pub const DETAILS: usize = 5;
    pub const FIELD_COUNT: usize = 7;
}

pub mod sparsity {
    pub const TRAVERSAL_ORDER: usize = 0;
    pub const BLOCK_MAP: usize = 1;
    pub const DIMENSIONS: usize = 2;
    pub const FIELD_COUNT: usize = 3;
}

/// Of a sparse tensor.
pub mod dimension {
    pub const FORMAT: usize = 0;
    pub const DENSE_SIZE: usize = 1;
    pub const SEGMENTS: usize = 3;
    pub const INDICES: usize = 5;
}

pub mod operator {
    pub const CODE_INDEX: usize = 0;
    pub const INPUTS: usize = 1;
    pub const OUTPUTS: usize = 2;
    pub const OPTIONS_TYPE: usize = 3;
    pub const OPTIONS: usize = 4;
    pub const CUSTOM_OPTIONS: usize = 5;
    pub const MUTATING_INPUTS: usize = 7;
    pub const INTERMEDIATES: usize = 8;
    /// From the start of the file.
    pub const LARGE_OPTIONS_OFFSET: usize = 9;
    /// Of the kinds that the first union has no room for.
    pub const LATER_OPTIONS: usize = 12;
    pub const FIELD_COUNT: usize = 14;
}

/// The kinds of an operator's options.
pub mod options {
    pub const CONCATENATION: u32 = 10;
    pub const ADD: u32 = 11;
    pub const WHILE: u32 = 93;
}

pub mod operator_code {
    pub const OLD_BUILTIN: usize = 0;
    pub const CUSTOM: usize = 1;
    pub const VERSION: usize = 2;
    pub const BUILTIN: usize = 3;
    pub const FIELD_COUNT: usize = 4;
}

pub mod buffer {
    pub const DATA: usize = 0;
    /// From the start of the file. 0 and 1 mean none.
    pub const OFFSET: usize = 1;
    pub const SIZE: usize = 2;
}

pub mod metadata {
    pub const NAME: usize = 0;
    pub const BUFFER: usize = 1;
}

pub mod signature {
    pub const INPUTS: usize = 0;
    pub const OUTPUTS: usize = 1;
    pub const KEY: usize = 2;
    /// Of an input or output.
    pub const TENSOR_NAME: usize = 0;
}

pub const FLOAT32_TYPE: u8 = 0;
pub const FLOAT16_TYPE: u8 = 1;
pub const INT32_TYPE: u8 = 2;
pub const BOOL_TYPE: u8 = 6;
pub const INT16_TYPE: u8 = 7;
pub const INT8_TYPE: u8 = 9;
pub const RESOURCE_TYPE: u8 = 13;
pub const INT4_TYPE: u8 = 17;

/// An element's size, unless it has no fixed one.
pub fn element_bits(tensor_type: u8) -> Option<u64> {
    Some(match tensor_type {
        19 => 2,
        17 | 20 => 4,
        3 | 6 | 9 | 21 | 22 => 8,
        1 | 7 | 16 | 18 => 16,
        0 | 2 | 15 | RESOURCE_TYPE => 32,
        4 | 8 | 10 | 12 => 64,
        11 => 128,
        _ => return None,
    })
}

pub fn builtin_name(code: i32) -> Option<&'static str> {
    BUILTINS.split_ascii_whitespace().nth(code.try_into().ok()?)
}

pub fn builtin_code(name: &str) -> Option<u32> {
    BUILTINS.split_ascii_whitespace().position(|builtin| builtin == name).map(|code| code as u32)
}

/// In the order of their codes. The later ones are StableHLO's, which TFLite Micro does not run.
const BUILTINS: &str = "
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP
    FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX
    SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD
    UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX
    DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER
    GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL
    NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT
    LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2
    ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY
    SEGMENT_SUM BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT";
