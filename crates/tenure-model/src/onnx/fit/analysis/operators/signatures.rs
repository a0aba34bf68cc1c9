//! The inputs and attributes that the descriptions allow for.
//!
//! Any other could change what an operator does, as an attention's window does. So a node that has one,
//! such as from a later opset, runs whole.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::onnx::node::Node;

/// Each line has operators, the most inputs that they take, and their attributes.
const STANDARD: &str = "
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity: 1
    IsNaN Log Log1p Mish Neg Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh: 1
    DynamicQuantizeLinear GlobalAveragePool GlobalMaxPool Size: 1
    Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Pow: 2
    PRelu Sub Xor Expand MatMul Tile: 2
    Clip Where: 3
    Max Mean Min Sum: 9999
    ArgMax ArgMin: 1 axis keepdims select_last_index
    Attention: 7 is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision \
        left_window_size right_window_size
    AveragePool: 1 auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad
    BatchNormalization: 5 epsilon momentum training_mode
    BitShift: 2 direction
    Cast: 1 round_mode saturate to
    CastLike: 2 round_mode saturate
    Celu Elu LeakyRelu Swish ThresholdedRelu: 1 alpha
    Concat: 9999 axis
    ConstantOfShape: 1 value
    Conv ConvInteger QLinearConv: 9 auto_pad dilations group kernel_shape pads strides
    ConvTranspose: 3 auto_pad dilations group kernel_shape pads strides output_padding output_shape
    CumProd CumSum: 2 exclusive reverse
    DepthToSpace SpaceToDepth: 1 blocksize mode
    DequantizeLinear: 3 axis block_size output_dtype
    Dropout: 3 ratio seed
    Einsum: 9999 equation
    EyeLike: 1 dtype k
    Flatten Hardmax LogSoftmax Softmax: 1 axis
    Gather GatherElements: 2 axis
    GatherND: 2 batch_dims
    Gelu: 1 approximate
    Gemm: 3 alpha beta transA transB
    GlobalLpPool: 1 p
    GridSample: 2 align_corners mode padding_mode
    GroupNormalization: 3 epsilon num_groups stash_type
    GRU LSTM RNN: 8 activation_alpha activation_beta activations clip direction hidden_size layout \
        input_forget linear_before_reset
    HardSigmoid: 1 alpha beta
    InstanceNormalization: 3 epsilon
    IsInf: 1 detect_negative detect_positive
    LayerNormalization RMSNormalization SimplifiedLayerNormalization: 3 axis epsilon stash_type
    LpNormalization: 1 axis p
    LpPool: 1 auto_pad ceil_mode dilations kernel_shape pads strides p
    LRN: 1 alpha beta bias size
    MatMulInteger: 4
    MaxPool: 1 auto_pad ceil_mode dilations kernel_shape pads strides storage_order
    MeanVarianceNormalization: 1 axes epsilon
    Mod: 2 fmod
    OneHot: 3 axis
    Pad: 4 mode
    QLinearMatMul: 8
    QuantizeLinear: 3 axis block_size output_dtype precision saturate
    RandomNormalLike RandomUniformLike: 1 dtype high low mean scale seed
    Range: 3 stash_type
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax: 2 axes keepdims noop_with_empty_axes
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare: 2 axes keepdims noop_with_empty_axes
    Reshape: 2 allowzero
    Resize: 4 antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside \
        extrapolation_value keep_aspect_ratio_policy mode nearest_mode
    ReverseSequence: 2 batch_axis time_axis
    RotaryEmbedding: 4 interleaved num_heads rotary_embedding_dim
    ScatterElements ScatterND: 3 axis reduction
    Selu: 1 alpha gamma
    Shape: 1 end start
    Shrink: 1 bias lambd
    Slice: 5
    Split: 2 axis num_outputs split
    Squeeze Unsqueeze: 2 axes
    TensorScatter: 3 axis mode
    TopK: 2 axis largest sorted
    Transpose: 1 perm
    Trilu: 2 upper";

const MICROSOFT: &str = "
    Attention QAttention: 9 do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes \
        rotary_embedding_dim scale unidirectional
    BiasGelu FastGelu Gelu: 2
    DequantizeLinear QuantizeLinear: 3 axis
    DynamicQuantizeMatMul: 5
    EmbedLayerNormalization: 9 epsilon mask_index_type
    FusedConv: 4 auto_pad dilations group kernel_shape pads strides activation activation_params
    FusedGemm: 3 alpha beta transA transB activation activation_alpha activation_beta activation_gamma
    FusedMatMul: 2 alpha transA transB transBatchA transBatchB
    GroupNorm: 3 activation channels_last epsilon groups
    GroupQueryAttention: 12 do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale \
        smooth_softmax softcap
    MatMulIntegerToFloat: 7
    MatMulNBits: 6 K N accuracy_level bits block_size
    MultiHeadAttention: 8 mask_filter_value num_heads scale unidirectional
    NhwcMaxPool: 1 auto_pad ceil_mode dilations kernel_shape pads strides
    QGemm: 9 alpha transA transB
    QLinearAdd QLinearMul QLinearSigmoid QLinearWhere: 9
    QLinearAveragePool: 5 auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides
    QLinearConcat: 9999 axis
    QLinearConv: 9 auto_pad dilations group kernel_shape pads strides channels_last
    QLinearGlobalAveragePool: 5 channels_last
    QLinearLeakyRelu QuickGelu: 5 alpha
    QLinearSoftmax: 5 axis opset
    RotaryEmbedding: 4 interleaved is_packed_batching num_heads rotary_embedding_dim scale
    SkipLayerNormalization SkipSimplifiedLayerNormalization: 5 epsilon";

/// By domain and kind: the most inputs, and the attributes.
type Signatures = HashMap<(&'static str, &'static str), (usize, Vec<&'static str>)>;

static SIGNATURES: LazyLock<Signatures> = LazyLock::new(|| {
    let mut signatures = Signatures::new();
    for (domain, table) in [("", STANDARD), (crate::onnx::shapes::runtime::DOMAIN, MICROSOFT)] {
        for (kinds, rest) in table.lines().filter_map(|line| line.split_once(':')) {
            let mut words = rest.split_ascii_whitespace();
            let signature = (words.next().and_then(|count| count.parse().ok()).unwrap_or(0), words.collect());
            signatures.extend(kinds.split_ascii_whitespace().map(|kind| ((domain, kind), signature.clone())));
        }
    }
    signatures
});

/// `None` if the operator has no description.
pub fn is_understood(node: &Node) -> Option<bool> {
    let (inputs, attributes) = SIGNATURES.get(&(node.proto.domain, node.kind()))?;
    let has_other_inputs = node.inputs.iter().skip(*inputs).any(Option::is_some);
    Some(!has_other_inputs && node.attributes.iter().all(|(name, _)| attributes.contains(name)))
}
