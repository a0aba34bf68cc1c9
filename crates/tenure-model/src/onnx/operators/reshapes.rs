//! Operators that arrange the same elements along other axes, or repeat them.

use super::family::{Family, rule};
use super::kernel::{Kernel, Layouts, Reuse};
use super::operands::{Operands, broadcast};
use super::outputs::{Axis, Outputs, Sizes};
use crate::graph::{Dim, product};
use crate::onnx::node::{Node, Outcome, axes, axis};
use crate::onnx::size::{Size, fitted};
use crate::splitting::{Window, reshape_rules};

pub const FAMILY: Family = Family {
    rules: &[
        rule("Reshape", reshape).taking(2, "allowzero"),
        rule("Flatten", flatten).taking(1, "axis"),
        rule("Squeeze", squeeze).taking(2, "axes"),
        rule("Unsqueeze", |node| unsqueeze(node, &node.required_list("axes", 1)?)).taking(2, "axes"),
        rule("ms.ExpandDims", |node| unsqueeze(node, &[node.int_scalar(1)?])),
        rule("Transpose", |node| permutation(node)?.into_iter().map(|at| node.same(at)).collect())
            .taking(1, "perm"),
        rule("Expand", expand).taking(2, ""),
        rule("Tile", tile).taking(2, ""),
    ],
    kernel,
};

fn reshape(node: &Operands) -> Outcome<Outputs> {
    let (input, wanted) = (node.sizes(0)?, node.stated_shape(1)?);
    let total = Size::product(input);
    let stated = |(at, size): (usize, &Size)| match input.get(at) {
        // A zero repeats the input's size. If only an empty input gives a zero, no element depends on that.
        Some(old) if node.int("allowzero", 0) == 0 && !size.is_factor_of(&total) => size.if_zero(old, size),
        _ => size.clone(),
    };
    let stated: Sizes = wanted.iter().enumerate().map(stated).collect();
    // Empty axes cancel, so that an empty tensor keeps its other sizes.
    let is_empty = stated.iter().any(is_zero);
    let solid = |size: &&Size| !(is_empty && is_zero(size));
    let total = Size::product(input.iter().filter(solid));
    let inferred = |(at, size): (usize, &Size)| {
        if stated.iter().any(is_free) && !is_free(size) || size.is_at_least(0) {
            return size.clone();
        }
        let others = stated.iter().enumerate().filter(|&(other, _)| other != at).map(|it| it.1);
        size.if_negative(&total / Size::product(others.filter(solid)), size)
    };
    let output: Sizes = stated.iter().enumerate().map(inferred).collect();
    if product(&fitted(&output)) != product(&fitted(input)) || wanted.iter().any(|it| it.fitted() < -1) {
        return Err(format!("it cannot reshape {:?} to {:?}", fitted(input), fitted(&wanted)).into());
    }
    let outputs = Outputs { conditions: repeated_sizes(node, input, &wanted), ..reshaped(input, &output) };
    if is_empty { node.at_fixed_sizes(outputs) } else { Ok(outputs) }
}

fn is_zero(size: &Size) -> bool {
    size.constant() == Some(0)
}

fn is_free(size: &Size) -> bool {
    size.constant() == Some(-1)
}

/// What [`reshape`] leaves out: the sizes that a computed zero repeats in an empty input. A -1 beside
/// them lets the reshape succeed, and padding could then make elements from its result.
fn repeated_sizes(node: &Operands, input: &[Size], wanted: &[Size]) -> Vec<Size> {
    let total = Size::product(input);
    let may_succeed = node.int("allowzero", 0) == 0 && wanted.iter().any(is_free);
    let left_out =
        |(size, old): &(&Size, &Size)| may_succeed && size.is_factor_of(&total) && !size.is_factor_of(old);
    wanted.iter().zip(input).filter(left_out).map(|(size, old)| size.if_zero(old, 0)).collect()
}

/// Two axes match in a run in which as many elements lie outside each. Axes that match only by a
/// coincidence of the fitted sizes are left out, since the model would run whole at all others.
fn reshaped(input: &[Size], output: &[Size]) -> Outputs {
    let mut outputs = Outputs::whole(output);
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

fn flatten(node: &Operands) -> Outcome<Outputs> {
    let (input, at) = (node.sizes(0)?, node.int("axis", 1));
    let (outer, inner) = input.split_at(axis(at, input.len() + usize::from(at >= 0))?);
    Ok(reshaped(input, &[outer, inner].map(Size::product)))
}

fn squeeze(node: &Operands) -> Outcome<Outputs> {
    let (shape, listed) = (node.shape(0)?, node.list("axes", 1)?);
    let dropped = match listed.as_deref() {
        None | Some([]) => node.fixed(0)?.iter().enumerate().filter(|it| *it.1 == 1).map(|it| it.0).collect(),
        Some(listed) => axes(listed, shape.len())?,
    };
    if dropped.iter().any(|&at| shape[at] != 1) {
        return Err("it squeezes an axis whose size is not 1".into());
    }
    let kept = (0..shape.len()).filter(|at| !dropped.contains(at)).map(|at| node.same(at));
    // Runtimes disagree on whether an empty list means all axes.
    Ok(kept.collect::<Outcome<Outputs>>()?.cuttable_if(listed.is_none_or(|it| !it.is_empty())))
}

fn unsqueeze(node: &Operands, listed: &[Dim]) -> Outcome<Outputs> {
    let (rank, mut old) = (node.rank(0)? + listed.len(), 0..node.rank(0)?);
    let new = axes(listed, rank)?;
    let axis = |at| match new.contains(&at) {
        true => Ok(Axis::whole(1)),
        false => node.same(old.next().ok_or("it repeats an axis")?),
    };
    (0..rank).map(axis).collect()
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

fn expand(node: &Operands) -> Outcome<Outputs> {
    let (input, wanted) = (node.sizes(0)?, node.stated_shape(1)?);
    let axis = |from_end: usize| {
        let sizes = [input, &wanted].into_iter().filter_map(|it| it.get(it.len().checked_sub(from_end)?));
        Ok(node.along(&broadcast(sizes)?, node.aligned([0], from_end)))
    };
    (1..=input.len().max(wanted.len())).rev().map(axis).collect()
}

fn tile(node: &Operands) -> Outcome<Outputs> {
    let (input, repeats) = (node.sizes(0)?, node.numbers(1)?);
    if repeats.len() != input.len() {
        return Err("it needs one count for each axis".into());
    }
    let axis = |(at, times): (usize, &Size)| match times.constant() {
        Some(1) => node.same(at),
        _ => Ok(Axis::whole(&input[at] * times)),
    };
    repeats.iter().enumerate().map(axis).collect()
}

fn kernel(node: &Node, _output: &[Dim]) -> Option<Kernel> {
    match node.kind() {
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => Some(Reuse::View.into()),
        "Transpose" if node.ints("perm")? == [0, 2, 3, 1] => {
            Some(Kernel::default().with_layouts(Layouts::Undone))
        }
        _ => None,
    }
}
