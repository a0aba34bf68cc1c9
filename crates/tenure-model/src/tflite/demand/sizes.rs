//! The sizes of TFLite Micro's structures. Each pair is for x86-64, and for 32-bit Arm with GCC,
//! whose enumerations take one byte.

use crate::Target;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub pointer: u64,
    /// The allocators and the planner themselves. The wheel's also count what they allocate.
    pub allocators: u64,
    pub subgraph: u64,
    pub tensor: u64,
    pub node: u64,
    /// During start-up: a request for scratch.
    pub request: u64,
    /// During start-up: the size and lifetime of a tensor or of scratch.
    pub lifetime: u64,
}

impl Sizes {
    pub fn of(target: Target) -> Self {
        let size = |pair| choose(pair, target);
        Self {
            pointer: size([8, 4]),
            allocators: size([448, 116]),
            subgraph: size([24, 8]),
            tensor: size([24, 12]),
            node: size([64, 32]),
            request: size([16, 12]),
            lifetime: size([32, 24]),
        }
    }
}

fn choose([wide, narrow]: [u16; 2], target: Target) -> u64 {
    (if target == Target::X86_64 { wide } else { narrow }).into()
}

/// What a kernel takes whatever its operands.
pub struct Entry {
    pub options: (u64, u64),
    pub data: u64,
    pub inspected: &'static str,
}

pub fn is_priced(kind: &str) -> bool {
    entry(kind, Target::X86_64).is_some()
}

pub fn entry(kind: &str, target: Target) -> Option<Entry> {
    let &(_, options, data, inspected) =
        KERNELS.iter().find(|row| row.0.split(' ').any(|name| name == kind))?;
    let options = choose(options, target);
    let alignment = match options {
        _ if options == 0 || !options.is_multiple_of(4) => 1,
        _ if matches!(kind, "VAR_HANDLE" | "FULLY_CONNECTED") => Sizes::of(target).pointer,
        _ => 4,
    };
    Some(Entry { options: (options, alignment), data: choose(data, target), inspected })
}

/// Kinds, their parsed options, their own data, and the operands that they [inspect](super::Demand::inspect).
const KERNELS: &[(&str, [u16; 2], [u16; 2], &str)] = &[
    ("CONV_2D DEPTHWISE_CONV_2D", [28, 28], [80, 60], "o01io"),
    ("FULLY_CONNECTED", [32, 5], [72, 72], "io"),
    ("ADD", [8, 2], [60, 60], "io"),
    ("SUB", [8, 2], [52, 52], "io"),
    ("MUL", [4, 1], [36, 36], "io"),
    ("DIV", [4, 1], [28, 28], "io"),
    ("AVERAGE_POOL_2D MAX_POOL_2D", [40, 40], [32, 36], "io"),
    ("L2_POOL_2D", [40, 40], [0, 0], "oi"),
    ("RESHAPE SQUEEZE", [36, 36], [0, 0], "0o"),
    ("PAD PADV2", [0, 0], [56, 56], "io"),
    ("MIRROR_PAD", [4, 1], [20, 20], "io"),
    ("CONCATENATION", [8, 8], [80, 24], "0oi"),
    ("STRIDED_SLICE", [24, 24], [84, 84], "io"),
    ("SOFTMAX", [4, 4], [80, 64], "io"),
    ("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL", [1, 1], [44, 44], "ioi"),
    ("QUANTIZE DEQUANTIZE", [0, 0], [32, 32], "io"),
    ("TRANSPOSE_CONV", [20, 16], [88, 76], "o21"),
    ("BATCH_MATMUL", [3, 3], [32, 36], "io"),
    ("SVDF", [12, 8], [36, 40], "io"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", [16, 16], [688, 912], "io"),
    ("RELU PRELU ABS RSQRT", [0, 0], [28, 28], "io"),
    ("RELU6", [0, 0], [8, 8], "i"),
    ("LEAKY_RELU", [4, 4], [24, 24], "io"),
    ("ELU", [0, 0], [256, 256], "io"),
    ("HARD_SWISH", [0, 0], [20, 20], "io"),
    ("LOGISTIC", [0, 0], [16, 16], "io"),
    ("TANH", [0, 0], [16, 16], "iio"),
    ("SQUARED_DIFFERENCE", [0, 0], [112, 112], "io"),
    ("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", [0, 0], [32, 32], "i"),
    ("SELECT_V2", [0, 0], [1, 1], "io"),
    ("L2_NORMALIZATION", [4, 1], [4, 4], "io"),
    ("SPACE_TO_BATCH_ND", [0, 0], [4, 4], "0o"),
    ("BATCH_TO_SPACE_ND", [0, 0], [0, 0], "0o"),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", [4, 4], [0, 0], "io"),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR CUMSUM", [2, 2], [0, 0], "io"),
    ("GATHER", [8, 8], [0, 0], "io"),
    ("CAST", [8, 2], [0, 0], "io"),
    ("ARG_MAX ARG_MIN SHAPE", [4, 1], [0, 0], ""),
    ("PACK UNPACK", [8, 8], [0, 0], ""),
    ("SPLIT", [4, 4], [0, 0], "0"),
    ("SPLIT_V", [4, 4], [0, 0], "2"),
    ("WHILE", [8, 8], [8, 8], ""),
    ("IF", [8, 8], [8, 8], "0"),
    ("CALL_ONCE", [4, 4], [8, 8], ""),
    ("VAR_HANDLE", [16, 8], [4, 4], ""),
    ("READ_VARIABLE", [0, 0], [0, 0], "0"),
    ("ASSIGN_VARIABLE", [0, 0], [4, 0], "1"),
    ("SLICE DYNAMIC_UPDATE_SLICE TRANSPOSE FILL EXPAND_DIMS REVERSE_V2 GATHER_ND", [0, 0], [0, 0], "io"),
    ("ADD_N EMBEDDING_LOOKUP LOG_SOFTMAX BROADCAST_ARGS BROADCAST_TO ZEROS_LIKE", [0, 0], [0, 0], "io"),
    ("CEIL ROUND FLOOR_DIV FLOOR_MOD EXP LOG SIN COS SQRT SQUARE LOGICAL_NOT", [0, 0], [0, 0], "io"),
    ("MAXIMUM MINIMUM NEG FLOOR LOGICAL_AND LOGICAL_OR", [0, 0], [0, 0], ""),
    ("SignalWindow SignalEnergy SignalFilterBankLog SignalPCAN CIRCULAR_BUFFER", [0, 0], [8, 8], "io"),
    ("SignalFftAutoScale SignalFilterBankSquareRoot", [0, 0], [0, 0], "io"),
    ("SignalRfft", [0, 0], [48, 32], "io"),
    ("SignalFilterBank", [0, 0], [64, 36], "io"),
    ("SignalFilterBankSpectralSubtraction", [0, 0], [56, 44], "io"),
    ("TFLite_Detection_PostProcess", [0, 0], [112, 112], "i"),
    ("ethos-u", [0, 0], [12, 12], "0"),
];
