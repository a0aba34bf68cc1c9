//! What one of TFLite Micro's kernels takes from the arena.

use super::ALIGNMENT;
use super::kernels::Kernel;
use crate::graph::{Dim, Scratch, TensorId, product};

/// Covers a kernel's small lists of axes or indices, each rounded up by the runtime.
pub const INDEX_SCRATCH: u64 = 64;

#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The size and alignment of its options, once parsed.
    pub options: (u64, u64),
    /// Buffers that it keeps from when it is created.
    pub initial: Vec<u64>,
    /// Buffers that it keeps from when it is prepared.
    pub prepared: Vec<u64>,
    pub scratch: Vec<u64>,
    /// Each time that it asks for a tensor's description while it is prepared, a new one is made.
    pub inspected: Vec<TensorId>,
    /// If not, it may take more than this, or need a kernel that TFLite Micro lacks.
    pub is_known: bool,
}

impl Demand {
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()
    }

    /// A gap of this size holds all of its scratch, wherever the runtime starts to put it.
    pub fn room(&self) -> Scratch {
        match self.scratch_bytes() {
            _ if !self.is_known => Scratch::Unknown,
            0 => Scratch::None,
            bytes => Scratch::AtMost(bytes),
        }
    }

    /// A digit stands for that input, `i` for all inputs, and `o` for all outputs.
    pub fn inspect(&mut self, kernel: &Kernel, operands: &str) {
        for letter in operands.bytes() {
            let operands = match letter {
                b'i' => &kernel.inputs[..],
                b'o' => &kernel.outputs[..],
                digit => &[kernel.input(usize::from(digit - b'0'))],
            };
            self.inspected.extend(operands.iter().flatten().map(|operand| operand.id));
        }
    }

    pub fn keep(&mut self, factors: &[Dim]) {
        self.prepared.push(bytes(factors));
    }

    pub fn borrow(&mut self, factors: &[Dim]) {
        self.scratch.push(bytes(factors));
    }

    /// For a kernel that makes no request if it needs nothing.
    pub fn borrow_any(&mut self, size: Dim) {
        self.scratch.extend((size > 0).then(|| bytes(&[size])));
    }

    /// A multiplier and a shift for each channel.
    pub fn keep_scales(&mut self, channels: Dim) {
        self.prepared.extend([bytes(&[4, channels]); 2]);
    }

    /// A kernel that works out a shape keeps its own copy of it.
    pub fn keep_shape(&mut self, shape: &[Dim]) {
        self.keep(&[4, 1 + shape.len() as Dim]);
    }
}

/// A damaged file's numbers are cut to a size that no sum overflows with.
pub fn bytes(factors: &[Dim]) -> u64 {
    product(factors).clamp(0, 1 << 38) as u64
}
