//! Operators that move or pick elements.

use super::axes::{Axis, Operands, Outputs, Shape};
use super::kernel::{BLOCK, Kernel, Layouts, Reuse};
use crate::graph::Dim;
use crate::onnx::fit::analysis::size::Size;
use crate::onnx::node::{self, Node};
use crate::onnx::shapes::layout;
use crate::splitting::{Window, reshape_rules};

/// Runtimes take a slice's bound from here on to mean the end.
const FAR: Dim = i32::MAX as Dim;

pub fn describe(node: &Operands) -> Option<Outputs> {
    let input = node.sizes(0)?;
    match node.kind() {
        "Reshape" => Some(Outputs {
            conditions: repeated_sizes(node, input)?,
            ..reshaped(input, &reshape_sizes(node, input)?)
        }),
        "Flatten" => {
            let at = node.int("axis", 1);
            let (outer, inner) = input.split_at(node::axis(at, input.len() + usize::from(at >= 0)).ok()?);
            Some(reshaped(input, &[outer, inner].map(Size::product)))
        }
        "Squeeze" => {
            let dropped = match node.list("axes", 1).ok()? {
                Some(listed) if listed.is_empty() => return None,
                Some(listed) => node::axes(&listed, input.len()).ok()?,
                None => node.fixed(0)?.iter().enumerate().filter(|it| *it.1 == 1).map(|it| it.0).collect(),
            };
            (0..input.len()).filter(|axis| !dropped.contains(axis)).map(|axis| node.same(axis)).collect()
        }
        "Unsqueeze" => {
            let listed = node.list("axes", 1).ok()??;
            let (rank, mut old) = (input.len() + listed.len(), 0..);
            let new = node::axes(&listed, rank).ok()?;
            (0..rank)
                .map(|at| if new.contains(&at) { Some(Axis::whole(1)) } else { node.same(old.next()?) })
                .collect()
        }
        "Transpose" => layout::permutation(node).ok()?.into_iter().map(|axis| node.same(axis)).collect(),
        "Concat" => concatenation(node, (0..node.shapes.len()).collect()),
        "QLinearConcat" => concatenation(node, (2..node.shapes.len()).step_by(3).collect()),
        "Split" => split(node, input),
        "Slice" => slice(node, input),
        "Expand" => {
            let wanted = node.numbers(1)?;
            let axis = |from_end: usize| {
                let sizes =
                    [input, wanted].into_iter().filter_map(|it| it.get(it.len().checked_sub(from_end)?));
                node.along(&Size::broadcast(sizes), node.aligned([0], from_end))
            };
            Some((1..=input.len().max(wanted.len())).rev().map(axis).collect())
        }
        "Tile" => {
            let axis = |(at, times): (usize, &Size)| match times.constant() {
                Some(1) => node.same(at),
                _ => Some(Axis::whole(input.get(at)? * times)),
            };
            node.numbers(1)?.iter().enumerate().map(axis).collect()
        }
        "Gather" => {
            let (at, indices) = (node.axis(0)?, node.sizes(1)?);
            let picked = indices.iter().enumerate().map(|(axis, size)| Some(node.along(size, [(1, axis)])));
            let same = |axis| node.same(axis);
            (0..at).map(same).chain(picked).chain((at + 1..input.len()).map(same)).collect()
        }
        "GatherElements" => Some(node.sizes(1)?.iter().cloned().collect()),
        "GatherND" => {
            let (depth, outer) = node.sizes(1)?.split_last()?;
            let inner = input.get(usize::try_from(node.int("batch_dims", 0) + depth.constant()?).ok()?..)?;
            Some(outer.iter().chain(inner).cloned().collect())
        }
        "OneHot" => {
            let mut sizes = input.to_vec();
            sizes.insert(
                node::axis(node.int("axis", -1), input.len() + 1).ok()?,
                node.numbers(1)?.first()?.clone(),
            );
            Some(sizes.into_iter().collect())
        }
        "ConstantOfShape" => Some(node.numbers(0)?.iter().cloned().collect()),
        "Range" => {
            let [first, end, step] = [0, 1, 2].map(|position| node.numbers(position)?.first());
            Some([count(first?, end?, step?.constant()?)].into_iter().collect())
        }
        "Shape" => Some([Size::from(layout::measured(node).ok()?.len() as Dim)].into_iter().collect()),
        "Size" => Some(Shape::new().into_iter().collect()),
        _ => None,
    }
}

fn reshape_sizes(node: &Operands, input: &[Size]) -> Option<Shape> {
    let total = Size::product(input);
    let stated = |(at, size): (usize, &Size)| match input.get(at) {
        // A zero repeats the input's size. If only an empty input gives a zero, no element depends on that.
        Some(old) if node.int("allowzero", 0) == 0 && !size.is_factor_of(&total) => size.if_zero(old, size),
        _ => size.clone(),
    };
    let stated: Shape = node.numbers(1)?.iter().enumerate().map(stated).collect();
    let is_free = |size: &Size| size.constant() == Some(-1);
    let inferred = |(at, size): (usize, &Size)| {
        let others = stated.iter().enumerate().filter(|&(other, _)| other != at).map(|it| it.1);
        match stated.iter().any(is_free) && !is_free(size) {
            true => size.clone(),
            false => size.if_negative(&total / Size::product(others), size),
        }
    };
    Some(stated.iter().enumerate().map(inferred).collect())
}

/// What [`reshape_sizes`] leaves out: the sizes that a computed zero repeats in an empty input. A -1 beside
/// them lets the reshape succeed, and padding could then make elements from its result.
fn repeated_sizes(node: &Operands, input: &[Size]) -> Option<Vec<Size>> {
    let (stated, total) = (node.numbers(1)?, Size::product(input));
    let may_succeed = node.int("allowzero", 0) == 0 && stated.iter().any(|size| size.constant() == Some(-1));
    let left_out =
        |(size, old): &(&Size, &Size)| may_succeed && size.is_factor_of(&total) && !size.is_factor_of(old);
    Some(stated.iter().zip(input).filter(left_out).map(|(size, old)| size.if_zero(old, 0)).collect())
}

/// Two axes match in a run in which as many elements lie outside each. Axes that match only by a
/// coincidence of the fitted sizes are left out, since the model would run whole at all others.
fn reshaped(input: &[Size], output: &[Size]) -> Outputs {
    let fitted = |sizes: &[Size]| sizes.iter().map(Size::fitted).collect::<Vec<_>>();
    let mut outputs: Outputs = output.iter().cloned().collect();
    for rule in reshape_rules(&fitted(input), &fitted(output)) {
        let Some(from) = rule.input(0) else { continue };
        let (old, new) = (&input[from], &output[rule.axis]);
        let outside = [&input[..from], &output[..rule.axis]].map(Size::product);
        let axis = if old.degree() == new.degree() {
            Axis::through(new.clone(), from, rule.window)
                .provided(old * rule.window.spread - new * rule.window.stride)
        } else {
            // One axis is the other merged with a dynamic one.
            let (part, merged) = if old.degree() < new.degree() { (old, new) } else { (new, old) };
            let divides = merged.factors().0.checked_rem(part.factors().0) == Some(0);
            Axis::through(new.clone(), from, Window { is_elastic: true, ..rule.window }).cuttable_if(divides)
        };
        outputs.axes[rule.axis] =
            axis.provided(&outside[0] - &outside[1]).cuttable_if(outside[0].degree() == outside[1].degree());
    }
    outputs
}

fn concatenation(node: &Operands, parts: Vec<usize>) -> Option<Outputs> {
    let first = node.sizes(*parts.first()?)?;
    let joined = node::axis(node.int("axis", 1), first.len()).ok()?;
    let axis = |at: usize| {
        let places = || parts.iter().map(move |&part| (part, at));
        let sizes = places().map(|place| node.size(place)).collect::<Option<Vec<_>>>()?;
        if at == joined {
            return Some(Axis::whole(sizes.into_iter().fold(Size::from(0), |sum, size| sum + size)));
        }
        let size = sizes.iter().find(|size| size.constant().is_some()).unwrap_or(&sizes[0]);
        // An empty part's other sizes need not match.
        sizes.iter().all(|it| it.fitted() == size.fitted()).then(|| node.along(size, places()))
    };
    (0..first.len()).map(axis).collect()
}

fn split(node: &Operands, input: &[Size]) -> Option<Outputs> {
    let (at, count) = (node.axis(0)?, node.proto.outputs.len() as Dim);
    let parts: Shape = match node.ints("split") {
        Some(stated) => stated.into_iter().map(Size::from).collect(),
        None if !node.lacks([1]) => node.numbers(1)?.to_vec(),
        None => {
            let each = (&input[at] + (count - 1)) / count;
            (1..count).map(|_| each.clone()).chain([&input[at] - &each * (count - 1)]).collect()
        }
    };
    let mut outputs = node.like_first(|axis| axis != at)?;
    outputs.axes[at].size = parts.first()?.clone();
    let shape = |part: &Size| [&input[..at], std::slice::from_ref(part), &input[at + 1..]].concat();
    Some(Outputs { others: parts[1..].iter().map(shape).collect(), ..outputs })
}

fn slice(node: &Operands, input: &[Size]) -> Option<Outputs> {
    let (starts, ends) = (node.numbers(1)?, node.numbers(2)?);
    let listed = node.list("axes", 3).ok()?.unwrap_or_else(|| (0..starts.len() as Dim).collect());
    let steps = node.list("steps", 4).ok()?.unwrap_or_else(|| vec![1; starts.len()]);
    let mut outputs = node.like_first(|_| true)?;
    for (index, at) in node::axes(&listed, input.len()).ok()?.into_iter().enumerate() {
        let (size, step, start, end) = (&input[at], *steps.get(index)?, starts.get(index)?, ends.get(index)?);
        let within = |bound: &Size, low: Dim, high: &Size| match bound.constant() {
            Some(FAR..) => high.clone(),
            Some(far) if far <= -FAR => high.minimum(low),
            Some(..0) => (bound + size).maximum(low).minimum(high),
            _ => bound.if_negative(bound + size, bound).maximum(low).minimum(high),
        };
        let rows = match step {
            1.. => count(&within(start, 0, size), &within(end, 0, size), step),
            // ONNX Runtime runs backward to the start here, and the specification takes nothing.
            _ if end.constant().is_none_or(|end| end >= FAR) => return None,
            _ => count(&within(start, 0, &(size - 1)), &within(end, -1, &(size - 1)), step),
        };
        // A slice that takes all of an axis takes all of a shorter one too.
        outputs.axes[at] =
            Axis::through(rows.clone(), at, Window::POINTWISE).provided(rows - size).cuttable_if(step == 1);
    }
    Some(outputs)
}

/// How many steps from the first stay short of the end.
fn count(first: &Size, end: &Size, step: Dim) -> Size {
    let distance = if step > 0 { end - first } else { first - end };
    (distance.maximum(0) + (step.abs() - 1)) / step.abs()
}

pub fn kernel(node: &Node, _output: &[Dim]) -> Option<Kernel> {
    let has_whole_blocks =
        || (0..node.inputs.len()).all(|at| node.dim(at, 1).is_ok_and(|it| it % BLOCK == 0));
    let layouts = match node.kind() {
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => return Some(Reuse::View.into()),
        "Transpose" if node.ints("perm")? == [0, 2, 3, 1] => Layouts::Undone,
        "Concat" if node.int("axis", 1) == 1 && has_whole_blocks() => Layouts::Kept,
        "QLinearConcat" => Layouts::Kept,
        _ => return None,
    };
    Some(Kernel::default().with_layouts(layouts))
}
