//! Operators that move or pick elements.

use super::family::{ALL, Cost, Family, PLAIN, kind};
use crate::Target;
use crate::graph::{Dim, Sharing, TensorId, product};
use crate::splitting::{Rule, Window, reshape_rules};
use crate::tflite::demand::Demand;
use crate::tflite::kernels::{Kernel, Operand};
use crate::tflite::sizes::Sizes;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("RESHAPE", [36, 36], [0, 0], "0o").split(1, 1, &[0]),
        kind("SQUEEZE", [36, 36], [0, 0], "0o").split(2, 1, &[0]),
        kind("EXPAND_DIMS", [0, 0], [0, 0], "io").typed(0, "fbh").split(1, 0, &[0]),
        kind("TRANSPOSE", [0, 0], [0, 0], "io").typed(0, "fbh").split(9, 0, &[0]),
        kind("CONCATENATION", [8, 8], [80, 24], "0oi").typed(0, "fbhil?").split(7, 2, ALL),
        kind("PACK", [8, 8], [0, 0], "").typed(0, "fbhil"),
        kind("UNPACK", [8, 8], [0, 0], "").typed(0, "fbhi"),
        kind("SPLIT", [4, 4], [0, 0], "0").typed(1, "fbhi").split(5, 1, &[1]),
        kind("SPLIT_V", [4, 4], [0, 0], "2").typed(0, "fbhi").split(3, 1, &[0]),
        kind("SLICE", [0, 0], [0, 0], "io").typed(0, "fbhi?").split(8, 0, &[0]),
        kind("STRIDED_SLICE", [24, 24], [84, 84], "io").typed(0, "fbhi?").split(8, 6, &[0]),
        kind("DYNAMIC_UPDATE_SLICE", [0, 0], [0, 0], "io").typed(0, "fbhi"),
        kind("GATHER", [8, 8], [0, 0], "io").typed(0, "fb"),
        kind("GATHER_ND", [0, 0], [0, 0], "io").typed(0, "fb"),
        kind("EMBEDDING_LOOKUP", [0, 0], [0, 0], "io").typed(1, "fb"),
        kind("REVERSE_V2", [0, 0], [0, 0], "io").typed(0, "fbhil?u"),
        kind("FILL", [0, 0], [0, 0], "io").typed(1, "fbi"),
        kind("BROADCAST_ARGS BROADCAST_TO", [0, 0], [0, 0], "io"),
        kind("SHAPE", [4, 1], [0, 0], ""),
    ],
    demand,
    sharing,
    outgrows_output,
    rules,
    cost: |kernel| {
        matches!(kernel.kind, "CONCATENATION" | "RESHAPE" | "TRANSPOSE").then(|| Cost::copying(kernel))
    },
    ..PLAIN
};

fn outgrows_output(kernel: &Kernel) -> Option<bool> {
    let (input, output) = (kernel.shape(0)?, kernel.output_shape()?);
    match kernel.kind {
        "EXPAND_DIMS" => Some(product(output) < product(input)),
        "GATHER" if kernel.option(1, 0)? == 0 => {
            let axis = kernel.option(0, 0)?.checked_rem_euclid(input.len() as Dim)?;
            Some(product(output) * input[axis as usize] < product(input) * product(kernel.shape(1)?))
        }
        _ => None,
    }
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    let (input, output) = (kernel.shape(0)?, kernel.output_shape()?);
    Some(match kernel.kind {
        "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => reshape_rules(input, output),
        "TRANSPOSE" => {
            let rule = |(axis, &from): (usize, &Dim)| {
                Some(Rule::of_first(axis, from.try_into().ok()?, Window::POINTWISE))
            };
            kernel.constant(1)?.iter().enumerate().map(rule).collect::<Option<_>>()?
        }
        "CONCATENATION" => {
            let rule = |axis| Rule { inputs: vec![Some(axis); kernel.inputs.len()], ..Rule::same(axis) };
            kernel.axes_but(kernel.option(0, 0)?)?.map(rule).collect()
        }
        "SPLIT" => {
            let rule = |axis| Rule { inputs: vec![None, Some(axis)], ..Rule::same(axis) };
            kernel.axes_but(*kernel.constant(0)?.first()?)?.map(rule).collect()
        }
        "SPLIT_V" => kernel.axes_but(*kernel.constant(2)?.first()?)?.map(Rule::same).collect(),
        // These masks move its settings to other axes.
        "STRIDED_SLICE" if (2..5).any(|mask| kernel.option(mask, 0) != Some(0)) || kernel.flag(5) => {
            return None;
        }
        kind @ ("SLICE" | "STRIDED_SLICE") if input.len() == output.len() => {
            let steps = if kind == "SLICE" { vec![1; input.len()] } else { kernel.constant(3)? };
            let is_whole = |&axis: &usize| input[axis] == output[axis] && steps.get(axis) == Some(&1);
            (0..output.len()).filter(is_whole).map(Rule::same).collect()
        }
        _ => return None,
    })
}

fn sharing(kernel: &Kernel) -> Option<Sharing> {
    let (graph, output) = (kernel.graph, kernel.output()?);
    let split = |source: usize, axis: Dim| {
        let source = kernel.input(source)?;
        Some(graph.split(source.id, axis, &copies_of(source, &kernel.outputs)?))
    };
    let join = |axis: Dim| Some(graph.concatenation(&copies_of(output, &kernel.inputs)?, axis, output.id));
    match kernel.kind {
        "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => Some(graph.view(kernel.input(0)?.id, output.id)),
        "SPLIT" => split(1, *kernel.constant(0)?.first()?),
        "SPLIT_V" => split(0, *kernel.constant(2)?.first()?),
        "UNPACK" => split(0, kernel.option(1, 0)?),
        // Its second option is an activation, which would change the bytes.
        "CONCATENATION" if kernel.options.is_none_or(|options| options.byte(1) == Ok(0)) => {
            join(kernel.option(0, 0)?)
        }
        "PACK" => join(kernel.option(1, 0)?),
        _ => None,
    }
}

/// The parts' ids, if no value is converted between them and the whole.
fn copies_of(whole: &Operand, parts: &[Option<&Operand>]) -> Option<Vec<TensorId>> {
    let same = |part: &&Operand| (part.element, part.quantization) == (whole.element, whole.quantization);
    parts.iter().map(|part| part.filter(same).map(|part| part.id)).collect()
}

fn demand(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    if kernel.kind == "EMBEDDING_LOOKUP" {
        demand.keep(&[2, Sizes::of(target).pointer.into()]);
    }
    if matches!(kernel.kind, "GATHER" | "GATHER_ND" | "EMBEDDING_LOOKUP") {
        demand.keep_shape(kernel.output_shape()?);
    }
    Some(())
}
