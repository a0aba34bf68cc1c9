//! What each of TFLite Micro's kernels takes from the arena.

mod cmsis;
mod custom;
mod flexbuffer;
mod reference;
mod resources;
mod sizes;
mod types;

pub use resources::Resources;
pub use sizes::{Sizes, is_priced};

use super::ALIGNMENT;
use super::kernels::Kernel;
use crate::Target;
use crate::graph::{Dim, Scratch, TensorId, product};

#[derive(Clone, Debug)]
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
    pub fn of(kernel: &Kernel, target: Target) -> Self {
        let mut demand = Self {
            options: (0, 1),
            initial: Vec::new(),
            prepared: Vec::new(),
            scratch: Vec::new(),
            inspected: Vec::new(),
            is_known: false,
        };
        demand.is_known = demand.add(kernel, target).is_some() && types::are_supported(kernel);
        demand
    }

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

    /// `None` if the kernel is unknown, or its operands are not what it takes.
    fn add(&mut self, kernel: &Kernel, target: Target) -> Option<()> {
        let entry = sizes::entry(kernel.kind, target)?;
        self.options = entry.options;
        self.initial.extend((entry.data > 0).then_some(entry.data));
        self.inspect(kernel, entry.inspected);
        let pointer = Sizes::of(target).pointer.into();
        match kernel.builtin {
            None => custom::add(self, kernel, pointer),
            Some(kind) if target != Target::X86_64 && cmsis::replaces(kind) => {
                cmsis::add(self, kernel, target == Target::CortexM55)
            }
            Some(_) => reference::add(self, kernel, pointer),
        }
    }

    /// A digit stands for that input, `i` for all inputs, and `o` for all outputs.
    fn inspect(&mut self, kernel: &Kernel, operands: &str) {
        for letter in operands.bytes() {
            let operands = match letter {
                b'i' => &kernel.inputs[..],
                b'o' => &kernel.outputs[..],
                digit => &[kernel.input(usize::from(digit - b'0'))],
            };
            self.inspected.extend(operands.iter().flatten().map(|operand| operand.id));
        }
    }

    fn keep(&mut self, factors: &[Dim]) {
        self.prepared.push(bytes(factors));
    }

    fn borrow(&mut self, factors: &[Dim]) {
        self.scratch.push(bytes(factors));
    }

    /// A multiplier and a shift for each channel.
    fn keep_scales(&mut self, channels: Dim) {
        self.prepared.extend([bytes(&[4, channels]); 2]);
    }

    /// A kernel that works out a shape keeps its own copy of it.
    fn keep_shape(&mut self, shape: &[Dim]) {
        self.keep(&[4, 1 + shape.len() as Dim]);
    }
}

/// A damaged file's numbers are cut to a size that no sum overflows with.
fn bytes(factors: &[Dim]) -> u64 {
    product(factors).clamp(0, 1 << 38) as u64
}
