//! Fused attention, and the embedding that goes with it. A cache is laid out as batch, heads, length
//! and head size. An operator that reads or writes one runs whole.

use super::axes::{Axis, Operands, Outputs, Shape};
use super::kernel::{Kernel, ratio};
use crate::graph::{Dim, product};
use crate::onnx::fit::analysis::size::Size;
use crate::onnx::node::Node;

pub fn describe(node: &Operands) -> Option<Outputs> {
    let (batch, length) = (node.size((0, 0))?, node.size((0, 1))?);
    let by_sample = |positions: &[usize]| node.along(batch, positions.iter().map(|&position| (position, 0)));
    match node.kind() {
        "Attention" if node.is_standard() => {
            let has_window =
                ["left_window_size", "right_window_size"].iter().any(|it| node.int(it, -1) != -1);
            let heads = ["q_num_heads", "kv_num_heads"];
            attention(node, heads, &[0, 1, 2], 3, has_window || node.int("is_causal", 0) != 0)
        }
        "MultiHeadAttention" if node.rank(0)? == 3 => {
            let is_positional =
                node.int("unidirectional", 0) != 0 || node.rank(4).is_some_and(|rank| rank > 2);
            attention(node, ["num_heads"; 2], &[0, 1, 2, 4], 5, is_positional)
        }
        "Attention" | "QAttention" => {
            let (mask, cache) = if node.kind() == "Attention" { (3, 4..7) } else { (5, 8..9) };
            let stated = node.ints("qkv_hidden_sizes").and_then(|sizes| sizes.get(2).copied());
            let hidden = stated.map_or(node.size((1, 1))? / 3, Size::from);
            let batch = by_sample(&[0, mask]).cuttable_if(node.lacks(cache));
            Some([batch, Axis::whole(length), Axis::whole(hidden)].into_iter().collect())
        }
        "GroupQueryAttention" => {
            let (heads, cache_heads) = (node.count("num_heads").ok()?, node.count("kv_num_heads").ok()?);
            let packed = if node.lacks([1]) { heads + 2 * cache_heads } else { heads };
            Some([batch.clone(), length.clone(), node.size((0, 2))? / packed * heads].into_iter().collect())
        }
        "EmbedLayerNormalization" => {
            let axes = [by_sample(&[0, 1, 7, 8]), Axis::whole(length), Axis::whole(node.size((2, 1))?)];
            let outputs: Outputs = axes.into_iter().collect();
            Some(Outputs { others: vec![vec![batch.clone()], outputs.first()], ..outputs })
        }
        _ => None,
    }
}

/// By sample, and by query unless the queries' positions matter. The inputs at `batched` have the batch
/// first. The one at `bias` is added to the scores, and those after it are the cache.
fn attention(
    node: &Operands,
    heads: [&str; 2],
    batched: &[usize],
    bias: usize,
    is_positional: bool,
) -> Option<Outputs> {
    let in_heads = |position: usize, heads: &str| match node.sizes(position)? {
        [batch, length, hidden] => {
            let heads = node.count(heads).ok()?;
            Some([batch.clone(), heads.into(), length.clone(), hidden / heads])
        }
        sizes => <&[Size; 4]>::try_from(sizes).ok().cloned(),
    };
    let ([batch, query_heads, length, _], key, value) =
        (in_heads(0, heads[0])?, in_heads(1, heads[1])?, in_heads(2, heads[1])?);
    let is_plain = node.lacks(bias + 1..node.shapes.len()) && node.has_one_output();
    let samples = batched.iter().map(|&position| (position, 0)).chain(node.aligned([bias], 4));
    let samples = node.along(&batch, samples).cuttable_if(is_plain);
    let queries = node.along(&length, node.aligned([0, bias], 2)).cuttable_if(is_plain && !is_positional);
    let axes = match node.rank(0)? {
        3 => vec![samples, queries, Axis::whole(query_heads * &value[3])],
        _ => vec![samples, Axis::whole(query_heads), queries, Axis::whole(&value[3])],
    };
    let total = node.size((bias + 1, 2)).map_or(key[2].clone(), |past| past + &key[2]);
    let cache = |[batch, heads, _, size]: [Size; 4]| -> Shape { vec![batch, heads, total.clone(), size] };
    Some(Outputs { others: vec![cache(key), cache(value)], ..Outputs::from_iter(axes) })
}

pub fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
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
