//! Operators that join tensors, or pick and place their elements.

use super::family::{Family, MANY, rule};
use super::kernel::{BLOCK, Kernel, Layouts};
use super::operands::{Operands, fixed, uncut};
use super::outputs::{Axis, Outputs, Sizes};
use crate::graph::{Dim, product};
use crate::onnx::node::{Node, Outcome, axes, axis};
use crate::onnx::size::{Size, fitted};
use crate::onnx::value::Shape;
use crate::splitting::Window;

/// Runtimes take a slice's bound from here on to mean the end.
const FAR: Dim = i32::MAX as Dim;

pub const FAMILY: Family = Family {
    rules: &[
        rule("Concat", |node| concatenation(node, 0, 1)).taking(MANY, "axis"),
        rule("ms.QLinearConcat", |node| concatenation(node, 2, 3)).taking(MANY, "axis"),
        rule("Split", split).taking(2, "axis num_outputs split"),
        rule("Slice", slice).taking(5, ""),
        rule("Gather", |node| gather(node, node.axis(0)?)).taking(2, "axis"),
        rule("ms.GatherBlockQuantized", gather_blocks),
        rule("GatherElements", |node| Ok(Outputs::whole(node.sizes(1)?))).taking(2, "axis"),
        rule("GatherND", gather_slices).taking(2, "batch_dims"),
        rule("ms.GatherND", gather_slices),
        rule("ReverseSequence", uncut).taking(2, "batch_axis time_axis"),
        rule("ScatterElements ScatterND", uncut).taking(3, "axis reduction"),
        rule("TensorScatter", uncut).taking(3, "axis mode"),
        rule("Scatter", uncut),
    ],
    kernel,
};

/// The shape of all of a node's inputs, joined along its `axis`.
pub fn concatenated(node: &Node) -> Outcome<Shape> {
    Ok(fitted(&concatenation(&node.into(), 0, 1)?.first()))
}

/// The parts are every `step`-th input from `first`.
fn concatenation(node: &Operands, first: usize, step: usize) -> Outcome<Outputs> {
    let given = (first..node.inputs.len()).step_by(step).filter_map(|at| Some((at, node.shape(at).ok()?)));
    let is_empty = |part: &[Dim]| product(part) == 0;
    let shape = given.clone().find(|part| !is_empty(part.1)).map_or(node.shape(first)?, |part| part.1);
    let joined = axis(node.int("axis", 1), shape.len())?;
    let matches = |part: &[Dim]| {
        part.len() == shape.len() && (0..shape.len()).all(|at| at == joined || part[at] == shape[at])
    };
    // Exporters start from an empty tensor whose other sizes need not match.
    let (parts, strays): (Vec<_>, Vec<_>) = given.partition(|part| matches(part.1));
    if let Some((_, part)) = strays.iter().find(|part| !is_empty(part.1)) {
        return Err(format!("it cannot join {shape:?} and {part:?} along axis {joined}").into());
    }
    let axis = |at: usize| {
        let sizes = parts.iter().map(|part| node.size(part.0, at as Dim)).collect::<Outcome<Vec<_>>>()?;
        if at == joined {
            return Ok(Axis::whole(sizes.into_iter().fold(Size::from(0), |sum, size| sum + size)));
        }
        let size = sizes.iter().find(|size| size.constant().is_some()).unwrap_or(&sizes[0]);
        Ok(node.along(size, parts.iter().map(|part| (part.0, at))))
    };
    let outputs = (0..shape.len()).map(axis).collect::<Outcome<_>>()?;
    if strays.is_empty() { Ok(outputs) } else { node.at_fixed_sizes(outputs) }
}

fn split(node: &Operands) -> Outcome<Outputs> {
    let (input, at, count) = (node.sizes(0)?, node.axis(0)?, node.proto.outputs.len().max(1) as Dim);
    let is_stated = !node.lacks([1]) || node.attribute("split").is_some();
    let mut parts = if is_stated { node.listed("split", 1)? } else { Sizes::new() };
    if parts.is_empty() {
        let each = (&input[at] + (count - 1)) / count;
        parts = (1..count).map(|_| each.clone()).chain([&input[at] - &each * (count - 1)]).collect();
    }
    let total = input[at].fitted();
    if parts.len() as Dim != count || fitted(&parts).iter().sum::<Dim>() != total {
        return Err(format!("it cannot split {total} into {count} parts of the sizes given").into());
    }
    let mut outputs = node.like_first(|_| true)?;
    outputs.axes[at] = Axis::whole(&parts[0]);
    let shape = |part: &Size| [&input[..at], std::slice::from_ref(part), &input[at + 1..]].concat();
    Ok(outputs.with_others(Vec::from_iter(parts[1..].iter().map(shape))))
}

/// The indices that a slice takes along one axis.
pub struct Run {
    pub start: Size,
    pub step: Dim,
    pub count: Size,
    /// ONNX Runtime may run backward to the start here, where the specification takes nothing.
    is_disputed: bool,
}

/// By axis.
pub fn slice_runs(node: &Operands) -> Outcome<Vec<Run>> {
    let (input, starts, ends) = (node.sizes(0)?, node.listed("starts", 1)?, node.listed("ends", 2)?);
    let listed = node.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as Dim).collect());
    let steps = node.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), listed.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return Err("its starts, ends, axes and steps differ in number, or a step is 0".into());
    }
    let all = |size: &Size| Run { start: 0.into(), step: 1, count: size.clone(), is_disputed: false };
    let mut runs: Vec<_> = input.iter().map(all).collect();
    for (index, at) in axes(&listed, input.len())?.into_iter().enumerate() {
        let (size, step) = (&input[at], steps[index]);
        let (low, high) = if step > 0 { (0, size.clone()) } else { (-1, size - 1) };
        let within = |bound: &Size, low: Dim| match bound.constant() {
            Some(FAR..) if size.fitted() < FAR => high.clone(),
            Some(far) if far <= -FAR && size.fitted() < FAR => high.minimum(low),
            Some(..0) => (bound + size).maximum(low).minimum(&high),
            _ => bound.if_negative(bound + size, bound).maximum(low).minimum(&high),
        };
        let start = within(&starts[index], 0);
        let count = start.steps_to(&within(&ends[index], low), step);
        runs[at] = Run { start, step, count, is_disputed: step < 0 && fixed(&ends[index])? >= FAR };
    }
    Ok(runs)
}

fn slice(node: &Operands) -> Outcome<Outputs> {
    let runs = slice_runs(node)?;
    // A slice that takes all of an axis takes all of a shorter one too.
    let axis = |(at, (Run { step, count, .. }, size)): (usize, (&Run, &Size))| {
        Axis::through(count.clone(), at, Window::POINTWISE).provided(count - size).cuttable_if(*step == 1)
    };
    let outputs = runs.iter().zip(node.sizes(0)?).enumerate().map(axis).collect();
    if runs.iter().any(|run| run.is_disputed) { node.at_fixed_sizes(outputs) } else { Ok(outputs) }
}

fn gather(node: &Operands, at: usize) -> Outcome<Outputs> {
    let picked = node.sizes(1)?.iter().enumerate().map(|(axis, size)| Ok(node.along(size, [(1, axis)])));
    let same = |axis| node.same(axis);
    (0..at).map(same).chain(picked).chain((at + 1..node.rank(0)?).map(same)).collect()
}

/// Bytes may each hold several elements of the last axis.
fn gather_blocks(node: &Operands) -> Outcome<Outputs> {
    let packed = node.input(0)?.element.bits().map_or(1, |bits| bits as Dim / node.int("bits", 4).max(1));
    let mut sizes = gather(node, axis(node.int("gather_axis", 0), node.rank(0)?)?)?.first();
    let last = sizes.pop().ok_or("its result is a scalar")?;
    Ok(Outputs::whole(sizes.into_iter().chain([last * packed])))
}

fn gather_slices(node: &Operands) -> Outcome<Outputs> {
    let (depth, outer) = node.sizes(1)?.split_last().ok_or("its indices are a scalar")?;
    let first = usize::try_from(node.int("batch_dims", 0) + fixed(depth)?).unwrap_or(usize::MAX);
    let inner = node.sizes(0)?.get(first..).ok_or("its indices are deeper than its data")?;
    Ok(Outputs::whole(outer.iter().chain(inner)))
}

fn kernel(node: &Node, _output: &[Dim]) -> Option<Kernel> {
    let has_whole_blocks =
        || (0..node.inputs.len()).all(|at| node.dim(at, 1).is_ok_and(|it| it % BLOCK == 0));
    let keeps_layout = match node.kind() {
        "Concat" => node.int("axis", 1) == 1 && has_whole_blocks(),
        kind => kind == "QLinearConcat",
    };
    keeps_layout.then(|| Kernel::default().with_layouts(Layouts::Kept))
}
