//! Fused attention. A cache is laid out as batch, heads, length and head size.

use crate::graph::Dim;
use crate::onnx::node::{Node, Outcome, Stop};
use crate::onnx::value::Shape;

/// An input as a cache is laid out. It may have its heads in its last axis instead.
fn in_heads(node: &Node, input: usize, heads: &str) -> Outcome<[Dim; 4]> {
    match *node.shape(input)? {
        [batch, length, hidden] => node.count(heads).map(|heads| [batch, heads, length, hidden / heads]),
        _ => node.dims(input),
    }
}

fn past_length(node: &Node, input: usize) -> Outcome<Dim> {
    node.optional(input).map_or(Ok(0), |_| node.dim(input, -2))
}

/// The output with its heads in its last axis, the two caches, and the scores.
fn outputs(query: [Dim; 4], key: [Dim; 4], value: [Dim; 4], total: Dim) -> Vec<Shape> {
    let [batch, heads, length, _] = query;
    let cache = |[batch, heads, _, size]: [Dim; 4]| vec![batch, heads, total, size];
    vec![vec![batch, length, heads * value[3]], cache(key), cache(value), vec![batch, heads, length, total]]
}

pub fn standard(node: &Node) -> Outcome<Vec<Shape>> {
    let query = in_heads(node, 0, "q_num_heads")?;
    let (key, value) = (in_heads(node, 1, "kv_num_heads")?, in_heads(node, 2, "kv_num_heads")?);
    let mut shapes = outputs(query, key, value, past_length(node, 4)? + key[2]);
    if node.shape(0)?.len() == 4 {
        shapes[0] = [&query[..3], &value[3..]].concat();
    }
    Ok(shapes)
}

pub fn multi_head(node: &Node) -> Outcome<Vec<Shape>> {
    // Packed inputs and a cache that is updated in place follow other rules.
    if node.optional(2).is_none() || node.optional(8).is_some() {
        return Err(Stop::UnknownOperator);
    }
    let [query, key, value] = [0, 1, 2].map(|input| in_heads(node, input, "num_heads"));
    let key = key?;
    Ok(outputs(query?, key, value?, past_length(node, 6)? + key[2]))
}

pub fn grouped(node: &Node) -> Outcome<Vec<Shape>> {
    let [batch, length, hidden] = node.dims(0)?;
    let (heads, cache_heads) = (node.count("num_heads")?, node.count("kv_num_heads")?);
    let is_packed = node.optional(1).is_none();
    let size = hidden / if is_packed { heads + 2 * cache_heads } else { heads };
    // The total is data, but cannot be more than the past and the new tokens together.
    let past = past_length(node, 3)?;
    let total = node.int_scalar(6).map_or(past + length, |total| total.max(past));
    let cache = [batch, cache_heads, length, size];
    Ok(outputs([batch, heads, length, size], cache, cache, total))
}

/// Attention that makes its own queries, keys and values, and keeps both caches in one tensor.
pub fn projected(node: &Node) -> Outcome<Vec<Shape>> {
    let ([batch, length, _], heads) = (node.dims(0)?, node.count("num_heads")?);
    let hidden = node.ints("qkv_hidden_sizes").and_then(|sizes| sizes.get(2).copied());
    let hidden = hidden.unwrap_or(node.dim(1, 1)? / 3);
    let past = past_length(node, if node.kind() == "QAttention" { 8 } else { 4 })?;
    let total = if node.int("past_present_share_buffer", 0) == 0 { past + length } else { past };
    Ok(vec![vec![batch, length, hidden], vec![2, batch, heads, total, hidden / heads]])
}
