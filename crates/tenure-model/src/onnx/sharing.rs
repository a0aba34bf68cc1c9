//! Which standard operators can share bytes with their inputs. Any other shares nothing.

use super::node::Node;
use super::operators::slice_runs;
use crate::graph::{Dim, Graph, Sharing, TensorId};

/// `inputs` and `outputs` are by position, with `None` for an omitted one.
pub fn of(
    graph: &Graph,
    node: &Node,
    inputs: &[Option<TensorId>],
    outputs: &[Option<TensorId>],
    is_bound: bool,
) -> Option<Sharing> {
    let (first, output) = ((*inputs.first()?)?, (*outputs.first()?).filter(|_| node.is_standard())?);
    let all = |tensors: &[Option<TensorId>]| tensors.iter().copied().collect::<Option<Vec<_>>>();
    Some(match node.kind() {
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Identity" => graph.view(first, output),
        // Unless it is training, it drops nothing.
        "Dropout" if node.optional(2).is_none_or(|training| training.scalar() == Some(0.0)) => {
            graph.view(first, output)
        }
        "Cast" if node.int("to", 0) == node.optional(0)?.element.0.into() => graph.view(first, output),
        // The normalisations and softmaxes read a whole row for its statistics before they write any of it.
        "Abs" | "Ceil" | "Clip" | "Cos" | "Elu" | "Erf" | "Exp" | "Floor" | "Gelu" | "HardSigmoid"
        | "HardSwish" | "LeakyRelu" | "Log" | "Neg" | "Not" | "PRelu" | "Reciprocal" | "Relu" | "Round"
        | "Sigmoid" | "Sin" | "Softplus" | "Sqrt" | "Tanh" | "Softmax" | "LogSoftmax"
        | "BatchNormalization" | "LayerNormalization" => graph.in_place(&[first], output),
        // Below a bound, an input may turn out to be broadcast, and a part may lie at another offset.
        _ if is_bound => return None,
        // Its input's width may be a bound too.
        "Cast" => graph.in_place(&[first], output),
        "Add" | "Sub" | "Mul" | "Div" | "Pow" | "And" | "Or" | "Xor" | "Where" => {
            graph.in_place(&all(inputs)?, output)
        }
        // A kernel may take the inputs in turn, and so write before it reads the third.
        "Sum" | "Max" | "Min" if inputs.len() <= 2 => graph.in_place(&all(inputs)?, output),
        "Concat" => graph.concatenation(&all(inputs)?, node.int("axis", 1), output),
        "Split" => graph.split(first, node.int("axis", 0), &all(outputs)?),
        "Slice" => {
            let bits = Some(graph.tensors[first].bits).filter(|bits| bits % 8 == 0)?;
            let offset = contiguous_start(node)? as u64 * (bits / 8);
            Sharing::Views { source: first, parts: vec![(output, offset)] }
        }
        _ => return None,
    })
}

/// The index of a slice's first element, if the others follow it with no gap.
fn contiguous_start(node: &Node) -> Option<Dim> {
    let (mut first, mut last, mut total) = (0, 0, 1);
    for (size, run) in node.shape(0).ok()?.iter().zip(slice_runs(&node.into()).ok()?) {
        let (start, count) = (run.start.fitted(), run.count.fitted());
        if count == 0 || (count > 1 && run.step != 1) {
            return None;
        }
        (first, last, total) = (first * size + start, last * size + start + count - 1, total * count);
    }
    (last - first + 1 == total).then_some(first)
}
