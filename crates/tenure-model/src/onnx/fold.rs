//! Computes small constants, because later shapes may depend on them.

use super::node::{Node, axis};
use super::operators;
use super::value::{Value, generate};
use crate::graph::{Dim, product};

/// The elements of one output, whose type and shape are known. `start` is where it begins along the
/// axis of a `Split`.
pub fn evaluate(node: &Node, output: &Value, start: Dim) -> Option<Vec<f64>> {
    output.count_if_small().filter(|_| node.is_standard())?;
    let shape = &output.shape[..];
    let values = match node.kind() {
        "Constant" => return Some(node.stored_value()?.data?.to_vec()),
        "Shape" => operators::measured(node).ok()?.iter().map(|&size| size as f64).collect(),
        "Size" => vec![product(node.shape(0).ok()?) as f64],
        "ConstantOfShape" => {
            vec![node.stored_value().map_or(Some(0.0), |it| it.scalar())?; product(shape) as usize]
        }
        "Range" => {
            let (first, step) = (node.scalar(0).ok()?, node.scalar(2).ok()?);
            generate(shape, |at| Some(first + *at.first()? as f64 * step))?
        }
        _ => {
            let input = node.optional(0).filter(|input| input.data.is_some())?;
            moved(node, input, shape, start)
                .or_else(|| reduced(node, input))
                .or_else(|| element_wise(node, output))?
        }
    };
    values.into_iter().map(|value| output.element.convert(value)).collect()
}

fn moved(node: &Node, input: &Value, shape: &[Dim], start: Dim) -> Option<Vec<f64>> {
    let along = |default| axis(node.int("axis", default), input.shape.len()).ok();
    // The input's element at these coordinates, but for one axis.
    let shifted = |part: &Value, at: &[Dim], along: usize, index: Dim| {
        part.at(at.iter().enumerate().map(|(axis, &at)| if axis == along { index } else { at }))
    };
    let wrapped = |index: f64, along: usize| index as Dim + if index < 0.0 { input.shape[along] } else { 0 };
    match node.kind() {
        "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Cast" | "CastLike" => {
            Some(input.data.as_ref()?.to_vec())
        }
        "Expand" => generate(shape, |at| input.broadcast_at(at)),
        "Tile" => {
            generate(shape, |at| input.at(at.iter().zip(&input.shape).map(|(at, &size)| at % size.max(1))))
        }
        "Transpose" => {
            let order = operators::permutation(node).ok()?;
            let mut sources: Vec<_> = (0..order.len()).collect();
            sources.sort_by_key(|&axis| order[axis]);
            generate(shape, |at| input.at(sources.iter().map(|&axis| at[axis])))
        }
        "Slice" => {
            let runs = operators::slice_runs(&node.into()).ok()?;
            generate(shape, |at| {
                input.at(at.iter().zip(&runs).map(|(at, run)| run.start.fitted() + at * run.step))
            })
        }
        "Split" => {
            along(0).and_then(|along| generate(shape, |at| shifted(input, at, along, start + at[along])))
        }
        "Concat" => {
            let along = axis(node.int("axis", 1), shape.len()).ok()?;
            let parts = node.inputs.iter().flatten().filter(|part| product(&part.shape) > 0);
            let starts =
                parts.scan(0, |end, part| Some((std::mem::replace(end, *end + part.shape[along]), part)));
            let starts: Vec<_> = starts.collect();
            generate(shape, |at| {
                let (start, part) =
                    starts[..starts.partition_point(|&(start, _)| start <= at[along])].last()?;
                shifted(part, at, along, at[along] - start)
            })
        }
        "Pad" if matches!(node.text("mode"), "" | "constant") => {
            let stated = node.attribute("value").and_then(|value| value.floats.first().copied());
            let filler = node.optional(2).map_or(stated.or(Some(0.0)), Value::scalar)?;
            let padding = operators::padding(&node.into()).ok()?;
            let inner =
                |at: &[Dim]| input.at(at.iter().zip(&padding).map(|(at, [before, _])| at - before.fitted()));
            generate(shape, |at| inner(at).or(Some(filler)))
        }
        "Gather" => {
            let (along, indices) = (along(0)?, node.optional(1)?);
            generate(shape, |at| {
                let (outer, rest) = at.split_at(along);
                let (picked, inner) = rest.split_at(indices.shape.len());
                let index = wrapped(indices.at(picked.iter().copied())?, along);
                input.at(outer.iter().chain([&index]).chain(inner).copied())
            })
        }
        "GatherElements" => {
            let (along, indices) = (along(0)?, node.optional(1)?);
            generate(shape, |at| shifted(input, at, along, wrapped(indices.at(at.iter().copied())?, along)))
        }
        "ScatterND" if input.shape.len() == 1 && matches!(node.text("reduction"), "" | "none") => {
            let mut values = input.data.as_ref()?.to_vec();
            for (&index, &update) in node.data(1).ok()?.iter().zip(node.data(2).ok()?) {
                *values.get_mut(usize::try_from(wrapped(index, 0)).ok()?)? = update;
            }
            Some(values)
        }
        "NonZero" => {
            let mut found = Vec::new();
            generate(&input.shape, |at| {
                input
                    .at(at.iter().copied())
                    .inspect(|&value| found.extend((value != 0.0).then(|| at.to_vec())))
            })?;
            generate(shape, |at| Some(*found.get(at[1] as usize)?.get(at[0] as usize)? as f64))
        }
        "CumSum"
            if input.shape.len() == 1 && node.int("exclusive", 0) == 0 && node.int("reverse", 0) == 0 =>
        {
            let sums = input.data.as_ref()?.iter().scan(0.0, |sum, value| {
                *sum += value;
                Some(*sum)
            });
            Some(sums.collect())
        }
        _ => None,
    }
}

fn reduced(node: &Node, input: &Value) -> Option<Vec<f64>> {
    let (first, combine): (f64, fn(f64, f64) -> f64) = match node.kind() {
        "ReduceSum" => (0.0, |a, b| a + b),
        "ReduceProd" => (1.0, |a, b| a * b),
        "ReduceMax" if product(&input.shape) > 0 => (f64::NEG_INFINITY, f64::max),
        "ReduceMin" if product(&input.shape) > 0 => (f64::INFINITY, f64::min),
        _ => return None,
    };
    let reduced = operators::reduced_axes(node).ok()?;
    let kept = || (0..input.shape.len()).filter(|axis| !reduced.contains(axis));
    let mut results = vec![first; kept().map(|axis| input.shape[axis]).product::<Dim>() as usize];
    generate(&input.shape, |at| {
        let result =
            &mut results[kept().fold(0, |index, axis| index * input.shape[axis] + at[axis]) as usize];
        *result = combine(*result, input.at(at.iter().copied())?);
        Some(*result)
    })?;
    Some(results)
}

fn element_wise(node: &Node, output: &Value) -> Option<Vec<f64>> {
    let operand = |index: usize, at: &[Dim]| node.optional(index)?.broadcast_at(at);
    let unary = |apply: fn(f64) -> f64| generate(&output.shape, |at| operand(0, at).map(apply));
    let chained = |apply: fn(f64, f64) -> f64| {
        // Old broadcasting aligns axes otherwise, and a long chain over a large tensor decides no shape.
        let is_plain = node.attribute("axis").is_none() && node.inputs.len() <= 64;
        let combine = |at: &[Dim]| {
            (1..node.inputs.len())
                .try_fold(operand(0, at)?, |all, index| Some(apply(all, operand(index, at)?)))
        };
        generate(&output.shape, combine).filter(|_| is_plain)
    };
    let test = |holds: fn(&f64, &f64) -> bool| {
        generate(&output.shape, |at| Some(holds(&operand(0, at)?, &operand(1, at)?).into()))
    };
    match node.kind() {
        "Neg" => unary(|a| -a),
        "Abs" => unary(f64::abs),
        "Sign" => unary(|a| if a == 0.0 { a } else { a.signum() }),
        "Floor" => unary(f64::floor),
        "Ceil" => unary(f64::ceil),
        "Round" => unary(f64::round_ties_even),
        "Sqrt" => unary(f64::sqrt),
        "Log" => unary(libm::log),
        "Exp" => unary(libm::exp),
        "Reciprocal" => unary(f64::recip),
        "Relu" => unary(|a| a.max(0.0)),
        "Not" => unary(|a| 1.0 - a),
        "Add" | "Sum" => chained(|a, b| a + b),
        "Sub" => chained(|a, b| a - b),
        "Mul" | "And" => chained(|a, b| a * b),
        "Div" => chained(|a, b| a / b),
        "Pow" => chained(libm::pow),
        "Min" => chained(f64::min),
        "Max" | "Or" => chained(f64::max),
        "Mod" if node.int("fmod", 0) == 0 => chained(|a, b| a - b * (a / b).floor()),
        "Mod" => chained(|a, b| a % b),
        "Equal" => test(f64::eq),
        "Xor" => test(f64::ne),
        "Less" => test(f64::lt),
        "LessOrEqual" => test(f64::le),
        "Greater" => test(f64::gt),
        "GreaterOrEqual" => test(f64::ge),
        "Where" => generate(&output.shape, |at| operand(if operand(0, at)? != 0.0 { 1 } else { 2 }, at)),
        "Clip" => {
            let limit = |name, index, default| {
                let stated = node.attribute(name).map(|it| it.floats.first().copied().unwrap_or(0.0));
                node.optional(index).map_or(stated.or(Some(default)), Value::scalar)
            };
            let (low, high) = (limit("min", 1, f64::NEG_INFINITY)?, limit("max", 2, f64::INFINITY)?);
            generate(&output.shape, |at| Some(operand(0, at)?.max(low).min(high)))
        }
        _ => None,
    }
}
