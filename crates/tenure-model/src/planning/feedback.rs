//! Outputs that the caller may copy back to inputs between runs: a decoder's cache, or a recurrent state.
//!
//! If an output lay over an input, filling that input would destroy it, perhaps before it is copied. No
//! format says which tensors are such state, and names do not tell, so their shapes do.

use std::collections::HashSet;

use crate::Options;
use crate::graph::{Dim, Graph, Storage, Tensor, TensorId, product};

/// Keeps the inputs apart from the outputs, if any of them may be state.
pub fn guard(mut graph: Graph, options: &Options) -> Graph {
    graph.keeps_inputs = !options.overwrite_inputs && may_have_state(&graph);
    graph
}

fn may_have_state(graph: &Graph) -> bool {
    let in_arena = |ends: &[TensorId]| {
        let tensors = ends.iter().map(|&end| &graph.tensors[end]);
        tensors.filter(|tensor| tensor.storage == Storage::Arena).collect::<Vec<_>>()
    };
    let (inputs, outputs) = (in_arena(&graph.subgraphs[0].inputs), in_arena(&graph.subgraphs[0].outputs));
    // With one of each, there is no second copy for the first to spoil.
    if inputs.len() <= 1 && outputs.len() <= 1 {
        return false;
    }
    // A cache grows by what another input brings.
    let may_grow = inputs.len() > 1;
    let taken: HashSet<_> = inputs.iter().flat_map(|input| likenesses(input, may_grow)).collect();
    outputs.iter().flat_map(|output| likenesses(output, may_grow)).any(|likeness| taken.contains(&likeness))
}

/// What state keeps from run to run, beside the width of its elements.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    /// A scalar, such as a score or a loss, is like no tensor that has axes.
    Scalar,
    Elements(Dim),
    /// Its shape but for this axis.
    AllBut(usize, Vec<Dim>),
}

fn likenesses(tensor: &Tensor, may_grow: bool) -> impl Iterator<Item = (u64, Likeness)> {
    let Tensor { shape, bits, .. } = tensor;
    let all_but = |axis: usize| Likeness::AllBut(axis, [&shape[..axis], &shape[axis + 1..]].concat());
    let grown = (0..shape.len()).filter(move |_| may_grow).map(all_but);
    let whole = if shape.is_empty() { Likeness::Scalar } else { Likeness::Elements(product(shape)) };
    grown.chain([whole]).map(|likeness| (*bits, likeness))
}
