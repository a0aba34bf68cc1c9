//! Goes through the operators in order, and keeps the rules that hold wherever the model runs.
//!
//! Beyond what TFLite Micro does, LiteRT resizes inputs whose signature is dynamic.

use std::collections::{HashMap, HashSet};

use super::steps;
use crate::graph::TensorId;
use crate::splitting::{Rule, Step, Window};
use crate::tflite::kernels::{Kernel, Operand};

/// The axes of a tensor that can differ from their stored sizes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Dynamic {
    None,
    /// Only the first.
    Batch,
    Other,
}

impl Dynamic {
    fn declared(operand: &Operand) -> Self {
        match operand.signature.iter().rposition(|&size| size < 0) {
            None => Self::None,
            Some(0) => Self::Batch,
            Some(_) => Self::Other,
        }
    }
}

#[derive(Default)]
pub struct Survey {
    dynamic: HashMap<TensorId, Dynamic>,
    movable: HashSet<TensorId>,
}

impl Survey {
    pub fn is_batched(&self, tensor: TensorId) -> bool {
        self.dynamic.get(&tensor) == Some(&Dynamic::Batch)
    }

    pub fn is_movable(&self, tensor: TensorId) -> bool {
        self.movable.contains(&tensor)
    }

    pub fn step(&mut self, kernel: &Kernel) -> Step {
        let mut step = steps::step(kernel);
        let inputs = kernel.inputs.iter().flatten();
        self.movable.extend(inputs.filter(|input| steps::is_movable(kernel, input)).map(|input| input.id));
        self.follow_sizes(kernel, &mut step);
        step
    }

    /// An operator with dynamic operands keeps its rules only if it passes a batch through, uncut.
    fn follow_sizes(&mut self, kernel: &Kernel, step: &mut Step) {
        let mut dynamic = |input: &Operand| *self.dynamic.entry(input.id).or_insert(Dynamic::declared(input));
        let inputs: Vec<_> = kernel.inputs.iter().map(|it| it.map_or(Dynamic::None, &mut dynamic)).collect();
        let batched: Vec<_> = (0..inputs.len()).filter(|&at| inputs[at] == Dynamic::Batch).collect();
        let most = inputs.iter().copied().max().unwrap_or(Dynamic::None);
        if most == Dynamic::Other || most == Dynamic::Batch && !passes_batch(kernel, &step.rules, &batched) {
            step.rules.clear();
        }
        for output in kernel.outputs.iter().flatten() {
            let dynamic = match Dynamic::declared(output) {
                _ if !step.rules.is_empty() => most,
                Dynamic::None if most != Dynamic::None => Dynamic::Other,
                declared => declared,
            };
            self.dynamic.insert(output.id, dynamic);
        }
        step.rules.retain(|rule| batched.iter().all(|&at| rule.axis > 0 && rule.input(at) != Some(0)));
    }
}

/// Whether the output's first axis is that of these inputs, at any size.
fn passes_batch(kernel: &Kernel, rules: &[Rule], inputs: &[usize]) -> bool {
    let has_same_size = || kernel.shape(0).map(<[_]>::first) == kernel.output_shape().map(<[_]>::first);
    let is_declared = || kernel.output().is_some_and(|output| Dynamic::declared(output) == Dynamic::Batch);
    let passes = |rule: &Rule| {
        rule.axis == 0
            && rule.window == Window::POINTWISE
            && inputs.iter().all(|&at| rule.input(at) == Some(0))
    };
    match kernel.kind {
        // It states its output's batch.
        "TRANSPOSE_CONV" => false,
        // At the stored sizes, a batch of one looks like any other axis of that size.
        "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" | "SLICE" | "STRIDED_SLICE" | "FULLY_CONNECTED" => {
            inputs == [0] && has_same_size() && is_declared()
        }
        _ => rules.iter().any(passes),
    }
}
