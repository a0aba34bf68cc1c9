//! Operators that need all of a channel, with their statistics taken in a first pass.
//!
//! That pass reduces each row by itself, so it can be split, and the rows' figures are then combined. It may
//! compute its input again from a smaller tensor, so that the input never has to be whole.

use std::collections::{BTreeSet, HashMap};

use super::editor::Editor;
use crate::graph::{Dim, TensorId};
use crate::onnx::fit::analysis::Source;
use crate::onnx::message;
use crate::onnx::node::Node;
use crate::onnx::operators::is_element_wise;
use crate::onnx::operators::reduced_axes;

/// The most convolutions that are computed twice for one operator.
const MOST_REPEATED: usize = 2;
/// Before this opset, a group's channels share one scale.
const CHANNEL_SCALES_OPSET: i64 = 21;

pub fn takes(node: &Node) -> bool {
    last_averaged(node).is_some() || matches!(node.kind(), "InstanceNormalization" | "GroupNormalization")
}

/// The last axis of an average over several.
fn last_averaged(node: &Node) -> Option<usize> {
    let axes = match node.kind() {
        "GlobalAveragePool" => (2..node.shape(0).ok()?.len()).collect(),
        "ReduceMean" => reduced_axes(node).ok()?,
        _ => return None,
    };
    axes.iter().max().copied().filter(|_| axes.len() > 1)
}

pub fn take_first(editor: &mut Editor, index: usize, recomputes: bool) -> Option<()> {
    let (source, node) = (editor.source, editor.source.node(index));
    let Some(axis) = last_averaged(&node) else {
        return Norm::of(source, index).map(|norm| normalise(editor, &norm, recomputes));
    };
    let reads = &source.operators()[index].reads;
    reads[1..].iter().all(|&axes| source.facts.tensors[axes].is_constant).then_some(())?;
    let input = first_pass(editor, reads[0], recomputes && source.readers[reads[0]].len() > 1);
    let rows = editor.mean(&input, &[axis as Dim]);
    editor.repeat(index, &[&[&*rows], &node.proto.inputs[1..]].concat(), true);
    Some(())
}

/// A normalisation of groups of channels.
struct Norm {
    input: TensorId,
    output: TensorId,
    scale_and_bias: [TensorId; 2],
    has_channel_scales: bool,
    groups: Dim,
    epsilon: f64,
    /// The reshapes around an InstanceNormalization, by which exporters make the groups.
    reshapes: Vec<usize>,
}

impl Norm {
    fn of(source: &Source, index: usize) -> Option<Self> {
        let (operators, node) = (source.operators(), source.node(index));
        let (&[input, scale, bias], &[output]) = (&operators[index].reads[..], &operators[index].writes[..])
        else {
            return None;
        };
        let channels = source.sizes(input).get(1)?.constant()?;
        let mut norm = Self {
            input,
            output,
            scale_and_bias: [scale, bias],
            has_channel_scales: node.kind() == "GroupNormalization" && node.opset >= CHANNEL_SCALES_OPSET,
            groups: node.int("num_groups", channels),
            epsilon: node.attribute("epsilon").map_or(1e-5, |it| it.floats.first().copied().unwrap_or(0.0)),
            reshapes: Vec::new(),
        };
        if let &[Some(after)] = &source.readers[output][..]
            && let Some(before) = operators.iter().position(|it| it.writes == [input])
            && [before, after].iter().all(|&it| operators[it].kind == "Reshape")
            && let (old, new) = (operators[before].reads[0], operators[after].writes[0])
            && node.kind() == "InstanceNormalization"
            && source.readers[input].len() == 1
            && source.sizes(old) == source.sizes(new)
            && source.sizes(old).first() == source.sizes(input).first()
            && operators.iter().all(|it| !it.measures.contains(&input) && !it.measures.contains(&output))
        {
            (norm.input, norm.output, norm.reshapes) = (old, new, vec![before, after]);
        }
        let [_, channels, _, ..] = source.sizes(norm.input) else { return None };
        (norm.groups > 0 && channels.constant()? % norm.groups == 0).then_some(norm)
    }
}

/// The means and the variances of equal parts.
struct Moments(String, String);

impl Moments {
    /// The variance is that within the parts, and that between them. Nothing large is subtracted, so none is lost.
    fn over(editor: &mut Editor, means: &str, variances: Option<&str>, axes: &[Dim]) -> Self {
        let mean = editor.mean(means, axes);
        let deviations = editor.apply("Sub", &[means, &mean]);
        let between = editor.apply("Mul", &[&deviations, &deviations]);
        let squares = variances.map_or(between.clone(), |within| editor.apply("Add", &[&between, within]));
        Self(mean, editor.mean(&squares, axes))
    }
}

fn normalise(editor: &mut Editor, norm: &Norm, recomputes: bool) {
    let (source, groups) = (editor.source, norm.groups);
    let (rank, channels) = (source.shape(norm.input).len(), source.shape(norm.input)[1]);
    let input = first_pass(editor, norm.input, recomputes);
    let mut moments = Moments::over(editor, &input, None, &[rank as Dim - 1]);
    if rank > 3 {
        moments = Moments::over(editor, &moments.0, Some(&moments.1), &Vec::from_iter(2..rank as Dim - 1));
    }
    let [means, variances] =
        [moments.0, moments.1].map(|it| editor.reshape(&it, &[0, groups, channels / groups]));
    let Moments(mean, variance) = Moments::over(editor, &means, Some(&variances), &[2]);

    let width = if norm.has_channel_scales { channels / groups } else { 1 };
    let [scale, bias] = norm.scale_and_bias.map(|it| editor.reshape(source.name(it), &[groups, width]));
    let epsilon = editor.floats(&[norm.epsilon]);
    let variance = editor.apply("Add", &[&variance, &epsilon]);
    let deviation = editor.apply("Sqrt", &[&variance]);
    let factor = editor.apply("Div", &[&scale, &deviation]);
    let shift = editor.apply("Mul", &[&mean, &factor]);
    let shift = editor.apply("Sub", &[&bias, &shift]);
    let [factor, shift] = [factor, shift].map(|it| {
        let by_channel = editor.ints(&[1, groups, channels / groups]);
        let by_channel = editor.apply("Expand", &[&it, &by_channel]);
        editor.reshape(&by_channel, &[&[0, channels], &vec![1; rank - 2][..]].concat())
    });
    let scaled = editor.apply("Mul", &[source.name(norm.input), &factor]);
    editor.push(message::node("Add", &[scaled, shift], &[source.name(norm.output)]));
    editor.dropped.extend(&norm.reshapes);
}

/// The name under which the first pass reads a tensor.
fn first_pass(editor: &mut Editor, tensor: TensorId, recomputes: bool) -> String {
    let (source, mut names) = (editor.source, HashMap::new());
    let name = |names: &HashMap<_, String>, tensor| {
        names.get(&tensor).cloned().unwrap_or_else(|| source.name(tensor).into())
    };
    for index in if recomputes { makers(source, tensor) } else { Vec::new() } {
        let inputs: Vec<_> = source
            .inputs(index)
            .into_iter()
            .map(|it| it.map_or(String::new(), |it| name(&names, it)))
            .collect();
        names.insert(source.operators()[index].writes[0], editor.repeat(index, &inputs, false));
        editor.delayed.insert(index);
    }
    name(&names, tensor)
}

/// The operators that make a tensor from the fewest bytes, if those are at most half of its own.
fn makers(source: &Source, tensor: TensorId) -> Vec<usize> {
    let (mut needed, mut found, mut convolutions) = (BTreeSet::from([tensor]), Vec::new(), 0);
    let mut best = (source.graph.bytes(tensor) / 2 + 1, 0);
    for (index, operator) in source.operators().iter().enumerate().rev() {
        if !operator.writes.iter().any(|output| needed.remove(output)) {
            continue;
        }
        let kind = &*operator.kind;
        convolutions += usize::from(kind.starts_with("Conv"));
        let is_local = is_element_wise(kind)
            || matches!(
                kind,
                "Conv" | "ConvTranspose" | "BatchNormalization" | "Pad" | "Resize" | "Unsqueeze"
            );
        if !is_local
            || operator.stateful
            || source.proto(index).outputs.len() > 1
            || convolutions > MOST_REPEATED
        {
            break;
        }
        found.push(index);
        needed.extend(operator.reads.iter().filter(|&&read| source.facts.tensors[read].is_active));
        best = best.min((needed.iter().map(|&it| source.graph.bytes(it)).sum(), found.len()));
    }
    found[..best.1].iter().rev().copied().collect()
}
