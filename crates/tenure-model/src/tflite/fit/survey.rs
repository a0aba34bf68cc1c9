//! Goes through the operators in order, and keeps the rules that hold wherever the model runs.
//!
//! Beyond what TFLite Micro does, LiteRT resizes inputs whose signature is dynamic, and unpacks weights.

use std::collections::HashMap;

use super::{known, steps};
use crate::graph::{Storage, TensorId};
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
    /// Weights that DENSIFY and DEQUANTIZE make from constants. LiteRT's default delegate takes them as constants
    /// only beside the operator that reads them, and gives a slice or a loop unwritten memory for sparse ones.
    /// Each has whether DENSIFY made it.
    unpacked: HashMap<TensorId, bool>,
}

impl Survey {
    pub fn is_batched(&self, tensor: TensorId) -> bool {
        self.dynamic.get(&tensor) == Some(&Dynamic::Batch)
    }

    pub fn is_unpacked(&self, tensor: TensorId) -> bool {
        self.unpacked.contains_key(&tensor)
    }

    pub fn step(&mut self, kernel: &Kernel) -> Step {
        let mut step = steps::step(kernel);
        if self.unpacks(kernel) {
            self.unpacked.extend(step.outputs.iter().map(|&output| (output, kernel.kind == "DENSIFY")));
            step.rules.clear();
        } else if !known::is_understood(kernel) {
            step.rules.clear();
        }
        let is_unpacked = |input: &Option<TensorId>| input.is_some_and(|input| self.is_unpacked(input));
        step.rules.retain(|rule| {
            step.inputs.iter().zip(&rule.inputs).all(|(input, axis)| axis.is_none() || !is_unpacked(input))
        });
        self.follow_sizes(kernel, &mut step);
        step
    }

    fn unpacks(&self, kernel: &Kernel) -> bool {
        let ([Some(input)], [Some(_)]) = (&kernel.inputs[..], &kernel.outputs[..]) else { return false };
        let is_stored = kernel.tensor(input).storage == Storage::Constant;
        match kernel.builtin {
            Some("DENSIFY") => is_stored,
            Some("DEQUANTIZE") => is_stored || self.unpacked.get(&input.id) == Some(&true),
            _ => false,
        }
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
