//! The calls that register a file's operators with TFLite Micro's `MicroMutableOpResolver`.

use std::collections::BTreeSet;

use super::operators;
use crate::graph::Graph;

/// Kinds whose method is not their name in camel case.
const IRREGULAR: [(&str, &str); 7] = [
    ("BATCH_MATMUL", "BatchMatMul"),
    ("CUMSUM", "CumSum"),
    ("PADV2", "PadV2"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"),
    ("TFLite_Detection_PostProcess", "DetectionPostprocess"),
    ("TFLM_DECODE", "Decode"),
    ("ethos-u", "EthosU"),
];

pub fn calls(graph: &Graph) -> Vec<String> {
    let kinds: BTreeSet<_> = graph.operators().map(|operator| &operator.kind[..]).collect();
    let calls: BTreeSet<_> =
        kinds.into_iter().filter_map(method).map(|name| format!("Add{name}()")).collect();
    calls.into_iter().collect()
}

/// `None` if TFLite Micro comes with no such kernel.
pub fn method(kind: &str) -> Option<String> {
    if let Some((_, name)) = IRREGULAR.iter().find(|(irregular, _)| *irregular == kind) {
        return Some(name.to_string());
    }
    let word = |word: &str| match word {
        "2D" => word.to_owned(),
        _ => word[..1].to_owned() + &word[1..].to_ascii_lowercase(),
    };
    match kind.strip_prefix("Signal") {
        Some(name @ ("Delay" | "Framer" | "Irfft" | "OverlapAdd" | "Stacker")) => Some(name.into()),
        _ if !operators::is_priced(kind) => None,
        Some(name) => Some(name.into()),
        None => Some(kind.split('_').map(word).collect()),
    }
}
