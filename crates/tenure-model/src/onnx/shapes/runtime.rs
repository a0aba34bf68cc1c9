//! ONNX Runtime's own operators, which its optimiser and quantiser put in models.

use super::{algebra, attention, broadcast, layer_normalization, layout, spatial, standard, with_dim};
use crate::graph::Dim;
use crate::onnx::node::{Node, Outcome, Stop, axis};
use crate::onnx::proto::GraphProto;
use crate::onnx::value::Shape;

pub const DOMAIN: &str = "com.microsoft";
/// Images whose channels are padded to blocks of 8 or 16. The shapes are stated as usual.
pub const BLOCKED_DOMAIN: &str = "com.microsoft.nchwc";

pub fn contributed(node: &Node) -> Outcome<Vec<Shape>> {
    Ok(vec![match node.kind() {
        "Gelu" | "FastGelu" | "QuickGelu" | "BiasGelu" | "BiasAdd" | "BiasSoftmax" | "GroupNorm"
        | "RotaryEmbedding" | "QuantizeLinear" | "DequantizeLinear" | "QLinearSigmoid"
        | "QLinearLeakyRelu" | "QLinearSoftmax" | "Inverse" | "MoE" | "QMoE" | "MurmurHash3" => {
            node.shape(0)?.to_vec()
        }
        "GatherND" | "GridSample" | "Pad" | "Trilu" => return standard(node),
        "QLinearAdd" | "QLinearMul" => broadcast(node.shape(0)?, node.shape(3)?)?,
        "QLinearWhere" => broadcast(node.shape(0)?, &broadcast(node.shape(1)?, node.shape(4)?)?)?,
        "QLinearConcat" => layout::concat(node, 2, 3)?,
        "GatherBlockQuantized" => {
            // Bytes may each hold several elements of the last axis.
            let packed =
                node.input(0)?.element.bits().map_or(1, |bits| bits as Dim / node.int("bits", 4).max(1));
            let shape = layout::gather(node, node.int("gather_axis", 0))?;
            with_dim(&shape, -1, shape.last().unwrap_or(&1) * packed)?
        }
        "ExpandDims" => {
            let mut shape = node.shape(0)?.to_vec();
            shape.insert(axis(node.int_scalar(1)?, shape.len() + 1)?, 1);
            shape
        }
        "FusedConv" => spatial::convolution(node, 1)?,
        "QLinearConv" => in_any_layout(node, |node| spatial::convolution(node, 3))?,
        "QLinearAveragePool" | "NhwcMaxPool" | "MaxpoolWithMask" => in_any_layout(node, spatial::pool)?,
        "QLinearGlobalAveragePool" => in_any_layout(node, spatial::global_pool)?,
        "QGemm" => algebra::gemm(node, 3)?,
        "FusedGemm" | "FusedMatMul" | "TransposeMatMul" => algebra::gemm(node, 1)?,
        "DynamicQuantizeMatMul" | "MatMulIntegerToFloat" | "MatMulInteger16" => {
            algebra::matmul(node.shape(0)?, node.shape(1)?)?
        }
        "MatMulNBits" | "MatMulBnb4" => with_dim(node.shape(0)?, -1, node.count("N")?)?,
        "CDist" => vec![node.dim(0, 0)?, node.dim(1, 0)?],
        "DynamicQuantizeLSTM" => return algebra::recurrent(node, node.count("hidden_size")?),
        "Attention" | "QAttention" => return attention::projected(node),
        "MultiHeadAttention" => return attention::multi_head(node),
        "GroupQueryAttention" => return attention::grouped(node),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => {
            let mut shapes = layer_normalization(node)?;
            shapes.push(node.shape(0)?.to_vec());
            return Ok(shapes);
        }
        "EmbedLayerNormalization" | "QEmbedLayerNormalization" => {
            let [batch, length] = node.dims(0)?;
            let embedded = vec![batch, length, node.dim(2, -1)?];
            return Ok(vec![embedded.clone(), vec![batch], embedded]);
        }
        _ => return Err(Stop::UnknownOperator),
    }])
}

/// `ReorderInput` gets its channels unpadded: see [`pad_channels`].
pub fn blocked(node: &Node) -> Outcome<Vec<Shape>> {
    let channels_last = usize::from(node.int("channels_last", 0) != 0);
    Ok(vec![match node.kind() {
        "Conv" | "MaxPool" | "AveragePool" | "GlobalMaxPool" | "GlobalAveragePool" => return standard(node),
        "ReorderInput" => {
            let mut shape = node.dims::<4>(0)?;
            shape[1..].rotate_right(channels_last);
            shape.to_vec()
        }
        "ReorderOutput" => {
            let mut shape = with_dim(&node.dims::<4>(0)?, 1, node.count("channels")?)?;
            shape[1..].rotate_left(channels_last);
            shape
        }
        "Upsample" => {
            let scales = node.ints("scales").filter(|scales| scales.len() == 4).ok_or("it needs 4 scales")?;
            node.dims::<4>(0)?.iter().zip(scales).map(|(size, scale)| size * scale).collect()
        }
        _ => return Err(Stop::UnknownOperator),
    }])
}

/// Pads the channels of a `ReorderInput`'s output. The file does not state the block of the processor
/// that it was saved for, but a convolution that reads the output has weights padded alike, and
/// for other readers the optimiser takes only whole blocks.
pub fn pad_channels(
    graph: &GraphProto,
    output: &str,
    shape: &mut [Dim],
    channels_of: impl Fn(&str) -> Option<Dim>,
) {
    let convolutions = graph.nodes.iter().filter(|it| it.domain == BLOCKED_DOMAIN && it.kind == "Conv");
    for reader in convolutions.filter(|it| it.inputs.first() == Some(&output)) {
        let group = reader.attributes.iter().find(|it| it.name == "group").and_then(|it| it.ints.first());
        let each = reader.inputs.get(1).and_then(|weights| channels_of(weights)).unwrap_or(0);
        if let Some(channels) = shape.get_mut(1) {
            *channels = (each * Dim::from(*group.unwrap_or(&1))).max(*channels);
        }
    }
}

/// Applies a rule for images to a node whose images may have their channels last.
fn in_any_layout(node: &Node, rule: impl Fn(&Node) -> Outcome<Shape>) -> Outcome<Shape> {
    if node.int("channels_last", 0) == 0 && !node.kind().starts_with("Nhwc") {
        return rule(node);
    }
    node.dim(0, 1)?;
    let mut inputs = node.inputs.clone();
    if let Some(image) = &mut inputs[0] {
        image.shape[1..].rotate_right(1);
    }
    let mut shape = rule(&node.with_inputs(inputs))?;
    shape[1..].rotate_left(1);
    Ok(shape)
}
