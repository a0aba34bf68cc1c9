//! The terms in which an operator's cost in ONNX Runtime is described.

use crate::graph::{Dim, product};

/// The channels in a block of the blocked layout, with AVX2. Wider machines have twice as many.
pub const BLOCK: Dim = 8;

/// What the runtime does for a node on the CPU.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub multiplications: f64,
    /// The buffers that it takes while it runs, each as a multiple of its first output's size.
    pub scratch: Vec<f64>,
    pub reuse: Reuse,
    pub layouts: Layouts,
    /// The position of weights that it copies into a form of its own, if they are constant.
    pub packed: Option<usize>,
}

/// Whether the output lies in the first input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reuse {
    #[default]
    Never,
    /// If nothing else needs the input, and the runtime knows that both have one shape.
    InPlace,
    View,
}

/// The order of an image's elements. The runtime copies a tensor wherever this changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    #[default]
    Plain,
    /// For convolutions of floats: the channels in blocks, which lie innermost.
    Blocked,
    /// For convolutions of integers.
    ChannelsLast,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layouts {
    #[default]
    Plain,
    /// It keeps a layout that all of its inputs have.
    Kept,
    /// It is itself the copy into the plain layout.
    Undone,
    Fixed {
        input: Layout,
        output: Layout,
    },
}

impl Kernel {
    /// Each element of the result is a sum of so many products.
    pub fn summing(result: &[Dim], terms: Dim) -> Self {
        Self { multiplications: product(result) as f64 * terms as f64, ..Self::default() }
    }

    pub fn with_scratch(self, scratch: impl Into<Vec<f64>>) -> Self {
        Self { scratch: scratch.into(), ..self }
    }

    pub fn with_layouts(self, layouts: Layouts) -> Self {
        Self { layouts, ..self }
    }
}

impl From<Reuse> for Kernel {
    fn from(reuse: Reuse) -> Self {
        Self { reuse, ..Self::default() }
    }
}

pub fn ratio(over: Dim, under: Dim) -> f64 {
    over as f64 / under.max(1) as f64
}
