//! The element type of each operator's outputs.

use super::element::Element;
use super::node::{Node, Outcome};
use super::operators::{CLASSICAL_DOMAIN, classical_element};

/// The type of an output of an operator that has a rule.
pub fn of_output(node: &Node, output: usize) -> Outcome<Element> {
    if node.proto.domain == CLASSICAL_DOMAIN {
        return classical_element(node, output);
    }
    let like = |input| node.input(input).map(|value| value.element);
    let chosen = |name| node.maybe_int(name).filter(|&code| code != 0).map(|code| Element(code as i64));
    let like_or = |input, default| node.optional(input).map_or(default, |value| value.element);
    Ok(match (node.kind(), output) {
        ("Constant" | "ConstantOfShape", _) => node.stored_value().map_or(Element::FLOAT, |it| it.element),
        ("Cast" | "BitCast", _) => chosen("to").ok_or("it has no type to cast to")?,
        ("CastLike" | "Where", _) => like(1)?,
        ("OneHot", _) => like(2)?,
        (
            "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" | "IsInf"
            | "RegexFullMatch",
            _,
        ) => Element::BOOL,
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression", _)
        | ("TopK" | "MaxPool" | "Unique", 1..) => Element::INT64,
        ("Dropout", 1) if node.opset >= 10 => Element::BOOL,
        ("RandomNormal" | "RandomUniform", _) => chosen("dtype").unwrap_or(Element::FLOAT),
        ("RandomNormalLike" | "RandomUniformLike" | "Bernoulli" | "EyeLike", _) => {
            chosen("dtype").unwrap_or(like(0)?)
        }
        ("Multinomial", _) => chosen("dtype").unwrap_or(Element::INT32),
        ("HannWindow" | "HammingWindow" | "BlackmanWindow" | "MelWeightMatrix", _) => {
            chosen("output_datatype").unwrap_or(Element::FLOAT)
        }
        ("BatchNormalization", 1..) => like(3)?,
        ("LayerNormalization" | "SimplifiedLayerNormalization", 1..) => {
            chosen("stash_type").unwrap_or(Element::FLOAT)
        }
        ("SkipLayerNormalization" | "SkipSimplifiedLayerNormalization", 1 | 2) => Element::FLOAT,
        ("RMSNormalization", _) => like(1)?,
        ("Attention", 2) if node.is_standard() => like(2)?,
        ("EmbedLayerNormalization" | "QEmbedLayerNormalization", 1)
        | ("MatMulInteger" | "MatMulInteger16" | "ConvInteger" | "MurmurHash3", _) => Element::INT32,
        ("QEmbedLayerNormalization" | "TfIdfVectorizer", _) => Element::FLOAT,
        ("EmbedLayerNormalization" | "MatMulIntegerToFloat" | "GatherBlockQuantized", _) => like(2)?,
        ("QuantizeLinear", _) => like_or(2, chosen("output_dtype").unwrap_or(Element::UINT8)),
        ("DequantizeLinear", _) => chosen("output_dtype").unwrap_or(like(1)?),
        ("DynamicQuantizeLinear", 0 | 2) => Element::UINT8,
        ("QLinearConv" | "QLinearMatMul", _) => like(7)?,
        ("QLinearConcat" | "QLinearWhere", _) => like(1)?,
        ("QGemm", _) => like_or(8, Element::FLOAT),
        ("QAttention", _) => like(3)?,
        _ => like(0)?,
    })
}
