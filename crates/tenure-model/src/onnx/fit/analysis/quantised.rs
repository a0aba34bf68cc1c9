//! Quantised operators that are stored as a float operator between DequantizeLinear and QuantizeLinear.
//!
//! The runtime makes one integer kernel of such a *group*, but only if all of it lies in one graph.
//! Otherwise it computes in floats, with another result. So a group is one step.

use std::collections::{HashMap, HashSet};

use super::facts::Facts;
use super::walked::Walked;
use crate::graph::{Operator, TensorId};
use crate::onnx::element::Element;

#[derive(Default)]
pub struct Quantised {
    /// By its output: a DequantizeLinear that is repeated in front of each operator that reads it.
    pub heads: HashMap<TensorId, usize>,
    /// By an operator's output: the QuantizeLinear that alone reads it, perhaps after an activation.
    pub tails: HashMap<TensorId, Vec<usize>>,
    /// Operators that are only part of others' steps.
    pub absorbed: HashSet<usize>,
    /// By the tensor between the two.
    pub pairs: HashMap<TensorId, Pair>,
    /// Signed tensors that would be a pair's, but that the model measures after their DequantizeLinear.
    pub measured: HashSet<TensorId>,
}

/// A signed QuantizeLinear whose one reader is a DequantizeLinear with one reader. On x86 the runtime makes
/// a pair unsigned, and most of its integer kernels take nothing else.
#[derive(Clone, Copy)]
pub struct Pair {
    pub scale: TensorId,
    pub zero_point: TensorId,
    pub unsigned_zero_point: u8,
}

pub fn is_quantiser(kind: &str) -> bool {
    matches!(kind, "QuantizeLinear" | "DequantizeLinear")
}

impl Quantised {
    pub fn new(walked: &Walked, facts: &Facts) -> Self {
        let (operators, mut found) = (walked.operators(), Self::default());
        // A stateful reader cannot be in a group, and so is like the model's caller.
        let grouped = |reader: &Option<usize>| reader.filter(|&index| !operators[index].stateful);
        let readers: Vec<Vec<_>> = walked.readers.iter().map(|it| it.iter().map(grouped).collect()).collect();
        let is_dynamic = |tensor: &TensorId| {
            facts.tensors[*tensor].shape.iter().flatten().any(|it| it.constant().is_none())
        };
        let measured: HashSet<_> =
            operators.iter().flat_map(|it| &it.measures).copied().filter(is_dynamic).collect();

        // The output of an operator of one of these kinds, all of whose other inputs are givens.
        let output_of = |index: usize, kinds: &[&str]| {
            let ([_, parameters @ ..], &[output]) =
                (&operators[index].reads[..], &operators[index].writes[..])
            else {
                return None;
            };
            let is_simple = kinds.contains(&walked.proto(index).kind)
                && !operators[index].stateful
                && facts.tensors[output].shape.is_some()
                && parameters.iter().all(|&it| !facts.tensors[it].is_active);
            is_simple.then_some(output)
        };
        let next = |tensor: TensorId, kinds: &[&str]| {
            let &[Some(index)] = &readers[tensor][..] else { return None };
            Some((index, output_of(index, kinds).filter(|_| operators[index].reads[0] == tensor)?))
        };
        for (index, operator) in operators.iter().enumerate() {
            if let Some(output) = output_of(index, &["DequantizeLinear"]) {
                found.heads.insert(output, index);
                let is_active = facts.tensors[output].is_active;
                found.absorbed.extend((is_active && !readers[output].contains(&None)).then_some(index));
            } else if let Some(output) = output_of(index, &["QuantizeLinear"])
                && facts.tensors[output].is_active
                && walked.element(output) == Element::INT8
                && let [_, scale, zero_point] = operator.reads[..]
                && let Some(zero) =
                    walked.values[zero_point].scalar().filter(|_| facts.tensors[zero_point].is_constant)
                && let Some((_, float)) = next(output, &["DequantizeLinear"])
                && readers[float].len() == 1
            {
                match measured.contains(&float) || measured.contains(&output) {
                    true => drop(found.measured.insert(output)),
                    false => drop(found.pairs.insert(
                        output,
                        Pair { scale, zero_point, unsigned_zero_point: (zero + 128.0) as u8 },
                    )),
                }
            }
            let has_head = operator.reads.iter().any(|read| found.heads.contains_key(read));
            if !has_head || operator.stateful || is_quantiser(&operator.kind) {
                continue;
            }
            for &output in operator.writes.iter().filter(|&&it| facts.tensors[it].is_active) {
                let activation = next(output, &["Relu", "Clip"]);
                if let Some((last, _)) = next(activation.map_or(output, |it| it.1), &["QuantizeLinear"]) {
                    let tail: Vec<_> = activation.map(|it| it.0).into_iter().chain([last]).collect();
                    found.absorbed.extend(&tail);
                    found.tails.insert(output, tail);
                }
            }
        }
        found
    }

    /// Around quantised convolutions the runtime puts the channels last, as far as it finds that cheap.
    /// So any rewriting can change a Resize's layout, and with it the kernel of some, which rounds otherwise.
    pub fn fragile_resize<'a>(&self, walked: &'a Walked) -> Option<&'a Operator> {
        let is_quantised = |it: &Operator| {
            it.kind == "QLinearConv"
                || it.kind == "Conv" && it.reads.iter().any(|read| self.heads.contains_key(read))
        };
        let is_fragile = |(index, operator): &(usize, &Operator)| {
            let has_bytes = operator.writes.iter().any(|&it| walked.element(it).bits() == Some(8));
            operator.kind == "Resize"
                && matches!((walked.node(*index).text("mode"), has_bytes), ("cubic", _) | ("linear", true))
        };
        let found = walked.operators().iter().enumerate().find(is_fragile)?;
        walked.operators().iter().any(is_quantised).then_some(found.1)
    }

    /// What a step reads in place of its operator's input.
    pub fn input(&self, walked: &Walked, tensor: TensorId) -> TensorId {
        self.heads.get(&tensor).map_or(tensor, |&head| walked.operators()[head].reads[0])
    }

    /// What a step makes in place of its operator's output.
    pub fn output(&self, walked: &Walked, tensor: TensorId) -> TensorId {
        let last = self.tails.get(&tensor).and_then(|tail| tail.last());
        last.map_or(tensor, |&last| walked.operators()[last].writes[0])
    }
}
