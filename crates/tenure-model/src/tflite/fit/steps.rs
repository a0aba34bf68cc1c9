//! An operator as a step.

use super::known::is_understood;
use crate::graph::Storage;
use crate::splitting::{Rule, Step};
use crate::tflite::kernels::{Kernel, Operand};
use crate::tflite::operators::{self, Cost};
use crate::tflite::schema::{FLOAT32_TYPE, INT8_TYPE, INT16_TYPE, INT32_TYPE};

/// The most that SLICE and PAD take.
const MAX_RANK: usize = 5;

/// What can be told from the operator alone.
pub fn step(kernel: &Kernel) -> Step {
    let id = |operand: &Option<&Operand>| operand.map(|operand| operand.id);
    let Cost { multiplications, time } = operators::cost(kernel);
    let rules = operators::rules(kernel).filter(|(signature, _)| is_understood(kernel, signature));
    Step {
        inputs: kernel.inputs.iter().map(id).collect(),
        outputs: kernel.outputs.iter().filter_map(id).collect(),
        rules: rules.into_iter().flat_map(|it| it.1).filter(|rule| is_sliceable(kernel, rule)).collect(),
        multiplications,
        time,
        ..Step::default()
    }
}

/// Whether the operators that move pieces can take it.
pub fn is_movable(kernel: &Kernel, operand: &Operand) -> bool {
    let tensor = kernel.tensor(operand);
    [FLOAT32_TYPE, INT8_TYPE, INT16_TYPE, INT32_TYPE].contains(&operand.element)
        && operand.quantization[0].len() <= size_of::<f32>()
        && tensor.shape.len() <= MAX_RANK
        && (tensor.storage == Storage::Arena || operand.data.len() as u64 == tensor.bytes())
}

/// Whether all of the tensors that this rule cuts are movable.
fn is_sliceable(kernel: &Kernel, rule: &Rule) -> bool {
    let sliced = kernel.inputs.iter().zip(&rule.inputs).filter_map(|(input, axis)| axis.and(Some(input)));
    sliced.chain(&kernel.outputs).all(|operand| operand.is_some_and(|it| is_movable(kernel, it)))
}
