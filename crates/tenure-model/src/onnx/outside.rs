//! Inputs and outputs that the caller keeps from one run to the next, such as a decoder's cache.

use super::flags::shell_word;
use crate::Error;
use crate::error::Result;
use crate::graph::{Graph, Storage};

/// Takes the main graph's inputs and outputs that match a pattern out of the arena.
pub fn leave_outside(mut graph: Graph, patterns: &[String]) -> Result<Graph> {
    let ends = [&graph.subgraphs[0].inputs[..], &graph.subgraphs[0].outputs].concat();
    for pattern in patterns {
        let named: Vec<_> = ends.iter().filter(|&&end| matches(&graph.tensors[end].name, pattern)).collect();
        if named.is_empty() {
            return Err(Error::bad_input(format!(
                "--outside {} matches no input or output",
                shell_word(pattern)
            )));
        }
        for &tensor in named {
            graph.tensors[tensor].storage = Storage::Variable;
        }
    }
    Ok(graph)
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
