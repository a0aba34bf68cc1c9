//! Which bytes an operator's output may share with its inputs.

use super::kernels::{Kernel, Operand};
use super::overlap;
use crate::graph::{Dim, Sharing, TensorId};

pub fn of(kernel: &Kernel) -> Option<Sharing> {
    let (graph, output) = (kernel.graph, kernel.output()?);
    let inputs = || kernel.inputs.iter().flatten().map(|input| input.id).collect::<Vec<_>>();
    let split = |source: usize, axis: Dim| {
        let source = kernel.input(source)?;
        Some(graph.split(source.id, axis, &copies_of(source, &kernel.outputs)?))
    };
    let join = |axis: Dim| Some(graph.concatenation(&copies_of(output, &kernel.inputs)?, axis, output.id));
    match kernel.builtin? {
        "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => Some(graph.view(kernel.input(0)?.id, output.id)),
        "SPLIT" => split(1, *kernel.constant(0)?.first()?),
        "SPLIT_V" => split(0, *kernel.constant(2)?.first()?),
        "UNPACK" => split(0, kernel.option(1, 0)?),
        // Its second option is an activation, which would change the bytes.
        "CONCATENATION" if kernel.options.is_none_or(|options| options.byte(1) == Ok(0)) => {
            join(kernel.option(0, 0)?)
        }
        "PACK" => join(kernel.option(1, 0)?),
        // Softmax reads a whole row for its maximum and sum before it writes any of it.
        "ADD" | "SUB" | "MUL" | "DIV" | "MINIMUM" | "MAXIMUM" | "SQUARED_DIFFERENCE" | "PRELU" | "RELU"
        | "RELU6" | "LEAKY_RELU" | "ELU" | "LOGISTIC" | "TANH" | "HARD_SWISH" | "ABS" | "NEG" | "SQUARE"
        | "SQRT" | "RSQRT" | "EXP" | "LOG" | "SIN" | "COS" | "FLOOR" | "CEIL" | "ROUND" | "SOFTMAX" => {
            Some(graph.in_place(&inputs(), output.id))
        }
        "QUANTIZE" if kernel.tensor(kernel.input(0)?).bits == kernel.tensor(output).bits => {
            Some(graph.in_place(&inputs(), output.id))
        }
        _ => {
            let distance = overlap::distance(kernel)?.try_into().ok()?;
            Some(Sharing::Overlap { input: kernel.input(0)?.id, output: output.id, distance })
        }
    }
}

/// The parts' ids, if no value is converted between them and the whole.
fn copies_of(whole: &Operand, parts: &[Option<&Operand>]) -> Option<Vec<TensorId>> {
    let same = |part: &&Operand| (part.element, part.quantization) == (whole.element, whole.quantization);
    parts.iter().map(|part| part.filter(same).map(|part| part.id)).collect()
}
