//! What ONNX Runtime can tell of a model's dynamic shapes before it runs.

use std::collections::{HashMap, HashSet};

use crate::graph::TensorId;
use crate::onnx::fit::analysis::Source;
use crate::onnx::operators::is_element_wise;
use crate::onnx::proto::{Dimension, ValueInfo};

pub struct Inferred {
    /// The tensors whose every size has a number or a name.
    pub named: HashSet<TensorId>,
    /// By given: the last tensor from whose shape it is computed in each run.
    pub measured: HashMap<TensorId, TensorId>,
}

impl Inferred {
    pub fn new(source: &Source) -> Self {
        let is_named = |info: &&ValueInfo| {
            info.shape.as_ref().is_some_and(|it| !it.iter().any(|it| matches!(it, Dimension::Unnamed)))
        };
        let declared =
            source.model.graph.inputs.iter().chain(&source.model.graph.value_info).filter(is_named);
        let mut named: HashSet<_> = declared.filter_map(|info| source.ids.get(info.name).copied()).collect();
        let mut measured = HashMap::new();
        for operator in source.operators() {
            if passes_names(&operator.kind)
                && operator.reads.iter().all(|it| named.contains(it) || source.is_static(*it))
            {
                named.extend(&operator.writes);
            }
            let own = operator.measures.iter().copied().filter(|&it| !source.is_static(it));
            let last = own.chain(operator.reads.iter().filter_map(|it| measured.get(it).copied())).max();
            let givens = operator.writes.iter().filter(|&&it| !source.facts.tensors[it].is_active);
            measured.extend(givens.filter_map(|&given| Some((given, last?))));
        }
        Self { named, measured }
    }
}

/// Whether each size of an operator's output is one of its inputs', by its rule alone.
fn passes_names(kind: &str) -> bool {
    is_element_wise(kind)
        || kind.starts_with("Reduce")
        || kind.ends_with("Normalization")
        || matches!(kind, "MatMul" | "Gemm" | "Transpose" | "Softmax" | "Gather" | "Squeeze" | "Unsqueeze")
}
