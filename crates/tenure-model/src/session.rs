use serde::Serialize;

/// How far an ONNX model raises a process's resident memory, in ONNX Runtime with the default options:
/// from before its inputs are made until it has run three times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Session {
    /// The inputs, which are the caller's.
    pub input_bytes: u64,
    /// The loaded model: its weights as the runtime holds them, and the runtime's own code and records.
    pub model_bytes: u64,
    /// What loading needs beyond that. It is given back before the first run.
    pub loading_bytes: u64,
    /// The runtime's arena, which holds the activations, the kernels' scratch and the outputs.
    pub arena_bytes: u64,
    /// The outputs' part of the arena.
    pub output_bytes: u64,
    /// False if these are predictions.
    #[serde(rename = "measured")]
    pub is_measured: bool,
}

impl Session {
    /// The peak: the inputs and the model, with the larger of the arena and what loading needs.
    pub fn bytes(&self) -> u64 {
        self.input_bytes
            .saturating_add(self.model_bytes)
            .saturating_add(self.loading_bytes.max(self.arena_bytes))
    }
}
