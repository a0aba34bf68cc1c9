//! Each operator's output shapes. A rule may return more shapes than the node has outputs.

mod algebra;
mod attention;
pub mod classical;
pub mod layout;
pub mod runtime;
mod signal;
mod spatial;

use super::node::{Node, Outcome, Stop, axes, axis};
use super::value::Shape;
use crate::graph::{Dim, MAX_RANK, product};

pub fn infer(node: &Node) -> Outcome<Vec<Shape>> {
    match node.proto.domain {
        "" => standard(node),
        classical::DOMAIN => classical::shapes(node),
        runtime::DOMAIN => runtime::contributed(node),
        runtime::BLOCKED_DOMAIN => runtime::blocked(node),
        _ => Err(Stop::UnknownOperator),
    }
}

fn standard(node: &Node) -> Outcome<Vec<Shape>> {
    let like = |input| node.shape(input).map(<[Dim]>::to_vec);
    let shape = match node.kind() {
        "Abs"
        | "Acos"
        | "Acosh"
        | "Asin"
        | "Asinh"
        | "Atan"
        | "Atanh"
        | "Bernoulli"
        | "BitCast"
        | "BitwiseNot"
        | "Cast"
        | "CastLike"
        | "Ceil"
        | "Celu"
        | "Clip"
        | "Cos"
        | "Cosh"
        | "CumProd"
        | "CumSum"
        | "DequantizeLinear"
        | "Dropout"
        | "Elu"
        | "Erf"
        | "Exp"
        | "Expm1"
        | "EyeLike"
        | "Floor"
        | "Gelu"
        | "GroupNormalization"
        | "HardSigmoid"
        | "HardSwish"
        | "Hardmax"
        | "Identity"
        | "ImageScaler"
        | "InstanceNormalization"
        | "IsInf"
        | "IsNaN"
        | "LRN"
        | "LeakyRelu"
        | "Log"
        | "Log1p"
        | "LogCumSumExp"
        | "LogSoftmax"
        | "LpNormalization"
        | "MeanVarianceNormalization"
        | "MemcpyFromHost"
        | "MemcpyToHost"
        | "Mish"
        | "Neg"
        | "Not"
        | "PRelu"
        | "QuantizeLinear"
        | "RMSNormalization"
        | "RandomNormalLike"
        | "RandomUniformLike"
        | "Reciprocal"
        | "RegexFullMatch"
        | "Relu"
        | "ReverseSequence"
        | "RotaryEmbedding"
        | "Round"
        | "Scatter"
        | "ScatterElements"
        | "ScatterND"
        | "Selu"
        | "Shrink"
        | "Sigmoid"
        | "Sign"
        | "Sin"
        | "Sinh"
        | "Softmax"
        | "Softplus"
        | "Softsign"
        | "Sqrt"
        | "Swish"
        | "Tan"
        | "Tanh"
        | "TensorScatter"
        | "ThresholdedRelu"
        | "Trilu" => like(0)?,
        "Add" | "Sub" | "Mul" | "Div" | "Pow" | "Mod" | "And" | "Or" | "Xor" | "BitShift" | "BitwiseAnd"
        | "BitwiseOr" | "BitwiseXor" | "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual"
        | "Min" | "Max" | "Mean" | "Sum" | "Where" | "GeGLU" | "SwiGLU" | "StringConcat" => match node
            .int("broadcast", 0)
        {
            0 => node.inputs.iter().flatten().try_fold(like(0)?, |all, one| broadcast(&all, &one.shape))?,
            // Before version 7 only the second input was stretched, along any axis.
            _ => like(0)?,
        },
        "ReduceL1" | "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" | "ReduceMax" | "ReduceMean"
        | "ReduceMin" | "ReduceProd" | "ReduceSum" | "ReduceSumSquare" => reduce(node, &reduced_axes(node)?)?,
        "ArgMax" | "ArgMin" => reduce(node, &[axis(node.int("axis", 0), node.shape(0)?.len())?])?,
        "TopK" => {
            let k = node.maybe_int("k").map_or_else(|| node.int_scalar(1), Ok)?;
            with_dim(node.shape(0)?, node.int("axis", -1), k)?
        }
        "NonZero" | "NonMaxSuppression" | "Unique" | "Compress" => return data_dependent(node),

        "TfIdfVectorizer" => {
            let last = node.ints("ngram_indexes").unwrap_or_default().into_iter().max();
            with_dim(node.shape(0)?, -1, last.ok_or("it has no ngram_indexes")? + 1)?
        }

        "Constant" => node.stored_value().ok_or("it has no value")?.shape,
        "ConstantOfShape" => node.int_data(0)?,
        "RandomNormal" | "RandomUniform" => node.ints("shape").ok_or("it has no shape")?,
        "Multinomial" => vec![node.dim(0, 0)?, node.int("sample_size", 1)],
        "Range" => {
            let count = ((node.scalar(1)? - node.scalar(0)?) / node.scalar(2)?).ceil();
            vec![Dim::from(count as i64).max(0)]
        }
        "Shape" => vec![layout::measured(node)?.len() as Dim],
        "Size" => Shape::new(),

        "Reshape" => layout::reshape(node)?,
        "Flatten" => layout::flatten(node)?,
        "Squeeze" => layout::squeeze(node)?,
        "Unsqueeze" => layout::unsqueeze(node)?,
        "Transpose" => {
            layout::permutation(node)?.iter().map(|&at| node.dim(0, at as Dim)).collect::<Outcome<_>>()?
        }
        "Expand" => broadcast(node.shape(0)?, &node.int_data(1)?)?,
        "Tile" => layout::tile(node)?,
        "Concat" => layout::concat(node, 0, 1)?,
        "Split" => return layout::split(node),
        "Slice" => layout::slice(node)?.iter().map(|run| run.count).collect(),
        "Pad" => layout::pad(node)?,
        "Gather" => layout::gather(node, node.int("axis", 0))?,
        "GatherElements" => like(1)?,
        "GatherND" => layout::gather_nd(node)?,
        "OneHot" => layout::one_hot(node)?,

        "Conv" | "ConvInteger" | "DeformConv" => spatial::convolution(node, 1)?,
        "QLinearConv" => spatial::convolution(node, 3)?,
        "ConvTranspose" => spatial::transposed_convolution(node)?,
        "MaxPool" | "AveragePool" | "LpPool" => spatial::pool(node)?,
        "GlobalMaxPool" | "GlobalAveragePool" | "GlobalLpPool" => spatial::global_pool(node)?,
        "CausalConvWithState" => {
            let history = (node.dim(1, 2)? - 1) * node.int("dilation", 1);
            return Ok(vec![like(0)?, with_dim(node.shape(0)?, 2, history)?]);
        }
        "MaxUnpool" => spatial::unpool(node)?,
        "Resize" | "Upsample" => spatial::resize(node)?,
        "DepthToSpace" | "SpaceToDepth" | "RoiAlign" | "MaxRoiPool" | "GridSample" | "AffineGrid"
        | "Col2Im" | "CenterCropPad" => spatial::rearrangement(node)?,

        "MatMul" | "MatMulInteger" => algebra::matmul(node.shape(0)?, node.shape(1)?)?,
        "QLinearMatMul" => algebra::matmul(node.shape(0)?, node.shape(3)?)?,
        "Gemm" => algebra::gemm(node, 1)?,
        "GroupedMatMul" => {
            [node.shape(2)?, &[node.dim(1, if node.int("transB", 0) == 0 { 2 } else { 1 })?]].concat()
        }
        "Einsum" => algebra::einsum(node)?,
        "Det" => node.shape(0)?.split_last_chunk::<2>().ok_or("its input is not a matrix")?.0.to_vec(),
        "RNN" | "GRU" | "LSTM" => return algebra::recurrent(node, node.dim(2, -1)?),
        "Attention" => return attention::standard(node),
        "DFT" | "STFT" | "MelWeightMatrix" | "HannWindow" | "HammingWindow" | "BlackmanWindow" => {
            signal::shape(node)?
        }

        "BatchNormalization" => return Ok(vec![like(0)?, like(3)?, like(3)?, like(3)?, like(3)?]),
        "LayerNormalization" | "SimplifiedLayerNormalization" => return layer_normalization(node),
        "DynamicQuantizeLinear" => return Ok(vec![like(0)?, Shape::new(), Shape::new()]),
        "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss" => {
            return Ok(vec![
                if node.text("reduction") == "none" { like(1)? } else { Shape::new() },
                like(0)?,
            ]);
        }
        _ => return Err(Stop::UnknownOperator),
    };
    // A second output here is a mask or indices.
    Ok(vec![shape.clone(), shape])
}

pub fn broadcast(a: &[Dim], b: &[Dim]) -> Outcome<Shape> {
    let (mut shape, short) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return Err(format!("the shapes {a:?} and {b:?} do not broadcast").into());
        }
    }
    Ok(shape)
}

fn with_dim(shape: &[Dim], at: Dim, size: Dim) -> Outcome<Shape> {
    let mut changed = shape.to_vec();
    changed[axis(at, shape.len())?] = size;
    Ok(changed)
}

pub fn reduced_axes(node: &Node) -> Outcome<Vec<usize>> {
    let rank = node.shape(0)?.len();
    match node.list("axes", 1)?.unwrap_or_default() {
        list if list.is_empty() && node.int("noop_with_empty_axes", 0) == 0 => Ok((0..rank).collect()),
        list => axes(&list, rank),
    }
}

fn reduce(node: &Node, reduced: &[usize]) -> Outcome<Shape> {
    let kept = (node.int("keepdims", 1) != 0).then_some(1);
    let size = |(at, &size): (usize, &Dim)| if reduced.contains(&at) { kept } else { Some(size) };
    Ok(node.shape(0)?.iter().enumerate().filter_map(size).collect())
}

fn layer_normalization(node: &Node) -> Outcome<Vec<Shape>> {
    let shape = node.shape(0)?;
    let mut statistics = shape.to_vec();
    statistics[axis(node.int("axis", -1), shape.len())?..].fill(1);
    Ok(vec![shape.to_vec(), statistics.clone(), statistics])
}

/// The largest that an output of an operator that selects by data can be.
pub fn worst_case(node: &Node, output: usize) -> Option<Shape> {
    let shape = node.shape(0).ok().filter(|_| node.is_standard())?;
    match (node.kind(), node.maybe_int("axis")) {
        ("Unique", Some(at)) if output > 0 => Some(vec![node.dim(0, at).ok()?]),
        ("NonZero", _) => Some(vec![shape.len().max(1) as Dim, product(shape)]),
        ("Unique" | "Compress", None) => Some(vec![product(shape)]),
        ("Unique" | "Compress" | "TopK" | "Slice" | "Split", _) => Some(shape.to_vec()),
        ("NonMaxSuppression", _) => {
            let [batch, classes, boxes] = node.dims(1).ok()?;
            Some(vec![batch * classes * node.int_scalar(2).map_or(boxes, |most| most.clamp(0, boxes)), 3])
        }
        _ => None,
    }
}

/// The number of dimensions of an output whose sizes depend on data.
pub fn rank(node: &Node) -> Option<usize> {
    let (own, listed) = (node.shape(0).ok()?.len(), |input| usize::try_from(node.dim(input, 0).ok()?).ok());
    let rank = match Some(node.kind()).filter(|_| node.is_standard())? {
        "Range" => 1,
        "ConstantOfShape" => listed(0)?,
        "Reshape" => listed(1)?,
        "Expand" => listed(1)?.max(own),
        "OneHot" => own + 1,
        "Pad" | "Resize" | "Tile" | "Upsample" => own,
        _ => return None,
    };
    (rank <= MAX_RANK).then_some(rank)
}

/// Known only when the deciding input is a constant, as in old exporters' way to count from 0 to n.
fn data_dependent(node: &Node) -> Outcome<Vec<Shape>> {
    let nonzero = |input| match node.data(input) {
        Ok(data) => Ok(data.iter().filter(|&&it| it != 0.0).count() as Dim),
        // Such an input is the data itself, not a setting.
        Err(Stop::DependsOnInputs(_)) => Err(Stop::DependsOnData),
        Err(stop) => Err(stop),
    };
    Ok(vec![match (node.kind(), node.maybe_int("axis")) {
        ("NonZero", _) => vec![node.shape(0)?.len().max(1) as Dim, nonzero(0)?],
        ("Compress", Some(at)) => with_dim(node.shape(0)?, at, nonzero(1)?)?,
        ("Compress", None) => vec![nonzero(1)?.min(product(node.shape(0)?))],
        _ => return Err(Stop::DependsOnData),
    }])
}
