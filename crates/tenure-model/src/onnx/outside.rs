//! Inputs and outputs that the caller keeps from one run to the next, such as a decoder's cache.

use super::flags::shell_word;
use crate::Error;
use crate::error::Result;
use crate::graph::{Graph, Storage, TensorId};

/// Takes the main graph's inputs and outputs that match a pattern out of the arena.
pub fn leave_outside(mut graph: Graph, patterns: &[String]) -> Result<Graph> {
    let (inputs, outputs) = (graph.subgraphs[0].inputs.clone(), graph.subgraphs[0].outputs.clone());
    for pattern in patterns {
        let named = matching(&graph, &[&inputs[..], &outputs[..]].concat(), pattern);
        if named.is_empty() {
            return Err(Error::bad_input(format!(
                "--outside {} matches no input or output",
                shell_word(pattern)
            )));
        }
        for tensor in named {
            graph.tensors[tensor].storage = Storage::Variable;
        }
    }
    let in_arena = |tensors: &[TensorId], pattern: &str| {
        matching(&graph, tensors, pattern).iter().any(|&it| graph.tensors[it].storage == Storage::Arena)
    };
    if in_arena(&inputs, "past*") && in_arena(&outputs, "present*") {
        graph.warnings.push(
            "the present outputs may lie over any past input, so copy them out of the arena before the \
             next run, or leave both out of it with: --outside 'past*' --outside 'present*'"
                .into(),
        );
    }
    Ok(graph)
}

fn matching(graph: &Graph, tensors: &[TensorId], pattern: &str) -> Vec<TensorId> {
    tensors.iter().copied().filter(|&tensor| matches(&graph.tensors[tensor].name, pattern)).collect()
}

/// A `*` stands for any text.
fn matches(name: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return name == pattern };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}
