//! Fused attention, and the embeddings that go with it. A cache is laid out as batch, heads, length
//! and head size. An operator that reads or writes one runs whole.

use super::family::{Family, rule};
use super::kernel::{Kernel, ratio};
use super::operands::{Operands, uncut};
use super::outputs::{Axis, Outputs, Sizes};
use crate::graph::{Dim, product};
use crate::onnx::node::{Node, Outcome, Stop};
use crate::onnx::size::Size;

const STANDARD_ATTRIBUTES: &str = "
    is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap
    softmax_precision";
const PROJECTED_ATTRIBUTES: &str = "
    do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale
    unidirectional";
const GROUPED_ATTRIBUTES: &str =
    "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap";

pub const FAMILY: Family = Family {
    rules: &[
        rule("Attention", standard).taking(7, STANDARD_ATTRIBUTES),
        rule("ms.MultiHeadAttention", multi_head)
            .taking(8, "mask_filter_value num_heads scale unidirectional"),
        rule("ms.Attention", |node| projected(node, 3, 4)).taking(9, PROJECTED_ATTRIBUTES),
        rule("ms.QAttention", |node| projected(node, 5, 8)).taking(9, PROJECTED_ATTRIBUTES),
        rule("ms.GroupQueryAttention", grouped).taking(12, GROUPED_ATTRIBUTES),
        rule("ms.EmbedLayerNormalization", embedding).taking(9, "epsilon mask_index_type"),
        rule("ms.QEmbedLayerNormalization", embedding),
        rule("RotaryEmbedding", uncut).taking(4, "interleaved num_heads rotary_embedding_dim"),
        rule("ms.RotaryEmbedding", uncut)
            .taking(4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
    ],
    kernel,
};

fn standard(node: &Operands) -> Outcome<Outputs> {
    let has_window = ["left_window_size", "right_window_size"].iter().any(|it| node.int(it, -1) != -1);
    let is_positional = has_window || node.int("is_causal", 0) != 0;
    attention(node, ["q_num_heads", "kv_num_heads"], &[0, 1, 2], 3, is_positional)
}

fn multi_head(node: &Operands) -> Outcome<Outputs> {
    // Packed inputs and a cache that is updated in place follow other rules.
    if node.lacks([2]) || !node.lacks([8]) {
        return Err(Stop::UnknownOperator);
    }
    node.sized::<3>(0)?;
    let is_positional = node.int("unidirectional", 0) != 0 || node.rank(4).is_ok_and(|rank| rank > 2);
    attention(node, ["num_heads"; 2], &[0, 1, 2, 4], 5, is_positional)
}

/// An input as a cache is laid out. It may have its heads in its last axis instead.
fn in_heads(node: &Operands, position: usize, heads: &str) -> Outcome<[Size; 4]> {
    match node.sizes(position)? {
        [batch, length, hidden] => {
            node.count(heads).map(|heads| [batch.clone(), heads.into(), length.clone(), hidden / heads])
        }
        _ => node.sized(position).cloned(),
    }
}

fn past_length(node: &Operands, position: usize) -> Outcome<Size> {
    if node.lacks([position]) { Ok(0.into()) } else { node.size(position, -2).cloned() }
}

/// By sample, and by query unless the queries' positions matter. The inputs at `batched` have the batch
/// first. The one at `bias` is added to the scores, and those after it are the cache.
/// The other outputs are the two caches and the scores.
fn attention(
    node: &Operands,
    heads: [&str; 2],
    batched: &[usize],
    bias: usize,
    is_positional: bool,
) -> Outcome<Outputs> {
    let ([batch, query_heads, length, _], key, value) =
        (in_heads(node, 0, heads[0])?, in_heads(node, 1, heads[1])?, in_heads(node, 2, heads[1])?);
    let samples = batched.iter().map(|&position| (position, 0)).chain(node.aligned([bias], 4));
    let samples = node.along(&batch, samples);
    let queries = node.along(&length, node.aligned([0, bias], 2)).cuttable_if(!is_positional);
    let axes = match node.rank(0)? {
        3 => vec![samples, queries, Axis::whole(&query_heads * &value[3])],
        _ => vec![samples, Axis::whole(&query_heads), queries, Axis::whole(&value[3])],
    };
    let total = past_length(node, bias + 1)? + &key[2];
    let cache = |[batch, heads, _, size]: [Size; 4]| -> Sizes { vec![batch, heads, total.clone(), size] };
    let others = [cache(key), cache(value), vec![batch, query_heads, length, total.clone()]];
    let is_plain = node.lacks(bias + 1..node.shapes.len()) && node.has_one_output();
    Ok(Outputs::from_iter(axes).cuttable_if(is_plain).with_others(others))
}

/// It makes its own queries, keys and values, and keeps both caches in one tensor.
fn projected(node: &Operands, mask: usize, past: usize) -> Outcome<Outputs> {
    let ([batch, length, _], heads) = (node.sized(0)?, node.count("num_heads")?);
    let stated = node.ints("qkv_hidden_sizes").and_then(|sizes| sizes.get(2).copied());
    let hidden = stated.map_or(node.size(1, 1)? / 3, Size::from);
    let added = if node.int("past_present_share_buffer", 0) == 0 { length.clone() } else { 0.into() };
    let cache =
        vec![2.into(), batch.clone(), heads.into(), past_length(node, past)? + added, &hidden / heads];
    let is_plain = node.lacks(past..node.shapes.len()) && node.has_one_output();
    let samples = node.along(batch, [(0, 0), (mask, 0)]).cuttable_if(is_plain);
    Ok(Outputs {
        bounds: vec![cache],
        ..Outputs::from_iter([samples, Axis::whole(length), Axis::whole(hidden)])
    })
}

fn grouped(node: &Operands) -> Outcome<Outputs> {
    let [batch, length, hidden] = node.sized(0)?;
    let (heads, cache_heads) = (node.count("num_heads")?, node.count("kv_num_heads")?);
    let size = hidden / if node.lacks([1]) { heads + 2 * cache_heads } else { heads };
    // The total is data, but cannot be more than the past and the new tokens together.
    let past = past_length(node, 3)?;
    let total = node.number(6).map_or(&past + length, |total| total.maximum(&past));
    let cache = vec![batch.clone(), cache_heads.into(), total.clone(), size.clone()];
    let bounds = vec![cache.clone(), cache, vec![batch.clone(), heads.into(), length.clone(), total]];
    Ok(Outputs { bounds, ..Outputs::whole([batch, length, &(size * heads)]) })
}

fn embedding(node: &Operands) -> Outcome<Outputs> {
    let [batch, length] = node.sized(0)?;
    let samples = node.along(batch, [0, 1, 7, 8].map(|position| (position, 0)));
    let outputs = Outputs::from_iter([samples, Axis::whole(length), Axis::whole(node.size(2, -1)?)]);
    Ok(Outputs { others: vec![vec![batch.clone()], outputs.first()], ..outputs })
}

fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
    let queries = node.shape(0).ok().filter(|_| node.kind().ends_with("Attention"))?;
    let has_weights = node.shape(1).is_ok_and(|shape| shape.len() == 2);
    let (keys, (&width, rows)) = (node.dim(usize::from(!has_weights), -2).ok()?, queries.split_last()?);
    let heads =
        if queries.len() == 4 { 1 } else { node.maybe_int("num_heads").or(node.maybe_int("q_num_heads"))? };
    let scores = ratio(product(&[product(rows), heads, keys]), product(output));
    let kernel = Kernel::summing(output, 2 * keys + if has_weights { 3 * width } else { 0 });
    // The queries, keys and values by head, the scores, and the result by head.
    Some(Kernel { packed: has_weights.then_some(1), ..kernel }.with_scratch([3.0, scores, 1.0]))
}
