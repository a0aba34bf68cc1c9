//! Operators that move or pick elements.

use super::with_dim;
use crate::graph::{Dim, product};
use crate::onnx::node::{Node, Outcome, axes, axis};
use crate::onnx::value::Shape;

/// The indices that a slice takes along one axis.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: Dim,
    pub step: Dim,
    pub count: Dim,
}

/// The dimensions that a `Shape` node gives.
pub fn measured<'a>(node: &'a Node) -> Outcome<&'a [Dim]> {
    let shape = node.shape(0)?;
    let rank = shape.len() as Dim;
    let clamp = |at: Dim| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    Ok(shape.get(clamp(node.int("start", 0))..clamp(node.int("end", rank))).unwrap_or_default())
}

pub fn reshape(node: &Node) -> Outcome<Shape> {
    let (input, wanted) = (node.shape(0)?, node.required_list("shape", 1)?);
    let mut shape = wanted.clone();
    if node.int("allowzero", 0) == 0 {
        shape.iter_mut().zip(input).filter(|(size, _)| **size == 0).for_each(|(size, old)| *size = *old);
    }
    if let Some(free) = shape.iter().position(|&size| size == -1) {
        // Empty axes cancel, so that an empty tensor keeps its other sizes.
        let solid = |shape: &[Dim]| product(&shape.iter().map(|&size| size.max(1)).collect::<Shape>());
        shape[free] = if shape.contains(&0) { solid(input) } else { product(input) } / solid(&shape);
    }
    if product(&shape) != product(input) {
        return Err(format!("it cannot reshape {input:?} to {wanted:?}").into());
    }
    Ok(shape)
}

pub fn flatten(node: &Node) -> Outcome<Shape> {
    let (shape, at) = (node.shape(0)?, node.int("axis", 1));
    let (outer, inner) = shape.split_at(axis(at, shape.len() + usize::from(at >= 0))?);
    Ok(vec![product(outer), product(inner)])
}

pub fn squeeze(node: &Node) -> Outcome<Shape> {
    let shape = node.shape(0)?;
    let listed = axes(&node.list("axes", 1)?.unwrap_or_default(), shape.len())?;
    if listed.iter().any(|&at| shape[at] != 1) {
        return Err("it squeezes an axis whose size is not 1".into());
    }
    let stays = |&(at, &size): &(usize, &Dim)| size != 1 || !(listed.is_empty() || listed.contains(&at));
    Ok(shape.iter().enumerate().filter(stays).map(|(_, &size)| size).collect())
}

pub fn unsqueeze(node: &Node) -> Outcome<Shape> {
    let (shape, listed) = (node.shape(0)?, node.required_list("axes", 1)?);
    let rank = shape.len() + listed.len();
    let (new, mut old) = (axes(&listed, rank)?, shape.iter().copied());
    let sizes = (0..rank).map(|at| if new.contains(&at) { Some(1) } else { old.next() });
    Ok(sizes.collect::<Option<_>>().ok_or("it repeats an axis")?)
}

/// For each axis of a `Transpose`'s output, the input's.
pub fn permutation(node: &Node) -> Outcome<Vec<usize>> {
    let rank = node.shape(0)?.len();
    let order = node.ints("perm").map_or(Ok((0..rank).rev().collect()), |listed| axes(&listed, rank))?;
    if order.len() != rank || !(0..rank).all(|at| order.contains(&at)) {
        return Err("its permutation does not name each axis once".into());
    }
    Ok(order)
}

pub fn tile(node: &Node) -> Outcome<Shape> {
    let (shape, repeats) = (node.shape(0)?, node.int_data(1)?);
    if repeats.len() != shape.len() {
        return Err("it needs one count for each axis".into());
    }
    Ok(shape.iter().zip(repeats).map(|(size, times)| size * times).collect())
}

/// The parts are every `step`-th input from `first`.
pub fn concat(node: &Node, first: usize, step: usize) -> Outcome<Shape> {
    let parts = || node.inputs.iter().skip(first).step_by(step).flatten().map(|part| &part.shape);
    // Exporters start from an empty tensor whose other sizes need not match.
    let mut shape = parts().find(|part| product(part) > 0).map_or(node.shape(first)?, |part| part).to_vec();
    let at = axis(node.int("axis", 1), shape.len())?;
    let mut total = 0;
    for part in parts() {
        let matches =
            part.len() == shape.len() && (0..shape.len()).all(|it| it == at || part[it] == shape[it]);
        if !matches && product(part) > 0 {
            return Err(format!("it cannot join {shape:?} and {part:?} along axis {at}").into());
        }
        total += if matches { part[at] } else { 0 };
    }
    shape[at] = total;
    Ok(shape)
}

pub fn split(node: &Node) -> Outcome<Vec<Shape>> {
    let (at, count) = (node.int("axis", 0), node.proto.outputs.len().max(1) as Dim);
    let total = node.dim(0, at)?;
    let sizes = node.list("split", 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        let each = (total + count - 1) / count;
        (0..count).map(|part| (total - part * each).clamp(0, each)).collect()
    });
    if sizes.len() as Dim != count || sizes.iter().sum::<Dim>() != total {
        return Err(format!("it cannot split {total} into {count} parts of the sizes given").into());
    }
    sizes.into_iter().map(|size| with_dim(node.shape(0)?, at, size)).collect()
}

pub fn slice(node: &Node) -> Outcome<Vec<Run>> {
    let shape = node.shape(0)?;
    let (starts, ends) = (node.required_list("starts", 1)?, node.required_list("ends", 2)?);
    let listed = node.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as Dim).collect());
    let steps = node.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [&ends, &listed, &steps].iter().any(|list| list.len() != starts.len()) || steps.contains(&0) {
        return Err("its starts, ends, axes and steps differ in number, or a step is 0".into());
    }
    let mut runs: Vec<_> = shape.iter().map(|&count| Run { start: 0, step: 1, count }).collect();
    for (index, at) in axes(&listed, shape.len())?.into_iter().enumerate() {
        let (size, step) = (shape[at], steps[index]);
        let [start, end] = [starts[index], ends[index]].map(|it| if it < 0 { it + size } else { it });
        let (start, end) = match step {
            1.. => (start.clamp(0, size), end.clamp(0, size)),
            _ => (start.max(0).min(size - 1), end.clamp(-1, size - 1)),
        };
        runs[at] = Run { start, step, count: ((end - start + step - step.signum()) / step).max(0) };
    }
    Ok(runs)
}

/// What a `Pad` adds before and after each axis.
pub fn padding(node: &Node) -> Outcome<Vec<[Dim; 2]>> {
    let rank = node.shape(0)?.len();
    let pads = node.ints("paddings").map_or_else(|| node.required_list("pads", 1), Ok)?;
    let listed = node.list("axes", 3)?.map_or(Ok((0..rank).collect()), |listed| axes(&listed, rank))?;
    if pads.len() != 2 * listed.len() {
        return Err("it needs two pads for each axis".into());
    }
    let mut padding = vec![[0, 0]; rank];
    for (index, &at) in listed.iter().enumerate() {
        padding[at] = [pads[index], pads[listed.len() + index]];
    }
    Ok(padding)
}

pub fn pad(node: &Node) -> Outcome<Shape> {
    Ok(node
        .shape(0)?
        .iter()
        .zip(padding(node)?)
        .map(|(size, [before, after])| before + size + after)
        .collect())
}

pub fn gather(node: &Node, at: Dim) -> Outcome<Shape> {
    let shape = node.shape(0)?;
    let at = axis(at, shape.len())?;
    Ok([&shape[..at], node.shape(1)?, &shape[at + 1..]].concat())
}

pub fn gather_nd(node: &Node) -> Outcome<Shape> {
    let (depth, outer) = node.shape(1)?.split_last().ok_or("its indices are a scalar")?;
    let first = usize::try_from(node.int("batch_dims", 0) + depth).unwrap_or(usize::MAX);
    Ok([outer, node.shape(0)?.get(first..).ok_or("its indices are deeper than its data")?].concat())
}

pub fn one_hot(node: &Node) -> Outcome<Shape> {
    let mut shape = node.shape(0)?.to_vec();
    shape.insert(axis(node.int("axis", -1), shape.len() + 1)?, node.int_scalar(1)?);
    Ok(shape)
}
