//! How a file lists its operators.

use crate::Target;
use crate::graph::{Scratch, Sharing, product};
use crate::splitting::Rule;
use crate::tflite::demand::Demand;
use crate::tflite::kernels::Kernel;

/// The time to finish one element, mostly by rescaling it, in multiplications.
const ELEMENT_TIME: f64 = 8.0;
const COPY_TIME: f64 = 2.0;

/// A function gives `None` where it has nothing to say, or the operands are not what the kernel takes.
pub struct Family {
    pub kinds: &'static [Kind],
    pub is_custom: bool,
    /// Its second input is weights.
    pub has_weights: bool,
    /// Adds what the target's kernel takes according to its operands.
    pub demand: fn(&mut Demand, &Kernel, Target) -> Option<()>,
    /// What the reference kernel asks for in any release. Only small, simple needs are bounded.
    pub scratch: fn(&Kernel) -> Scratch,
    pub sharing: fn(&Kernel) -> Option<Sharing>,
    /// A few kernels work out their output's shape anew. With a dynamic dimension stored as 1, it can then be
    /// larger than the file says.
    pub outgrows_output: fn(&Kernel) -> Option<bool>,
    pub rules: fn(&Kernel) -> Option<Vec<Rule>>,
    pub cost: fn(&Kernel) -> Option<Cost>,
}

pub const PLAIN: Family = Family {
    kinds: &[],
    is_custom: false,
    has_weights: false,
    demand: |_, _, _| Some(()),
    scratch: |_| Scratch::None,
    sharing: |_| None,
    outgrows_output: |_| None,
    rules: |_| None,
    cost: |_| None,
};

/// Each pair of sizes is as in [`Sizes`](crate::tflite::sizes::Sizes).
pub struct Kind {
    /// With spaces between them.
    pub names: &'static str,
    /// The size of its options, once parsed.
    pub options: [u16; 2],
    /// What it keeps whatever its operands.
    pub data: [u16; 2],
    /// As in [`Demand::inspect`].
    pub inspected: &'static str,
    /// The input that holds its data, and a letter for each type that it takes. `None` for any.
    pub types: Option<(usize, &'static str)>,
    /// Only an operator that has one is split.
    pub signature: Option<Signature>,
}

/// What the rules allow for.
pub struct Signature {
    pub newest_version: i32,
    /// Of its options.
    pub fields: usize,
    /// The inputs that may be computed. The others are settings, such as paddings, and must be stored in the file.
    pub computed: &'static [usize],
}

/// Stands for all of an operator's inputs.
pub const ALL: &[usize] = &[];

pub const fn kind(names: &'static str, options: [u16; 2], data: [u16; 2], inspected: &'static str) -> Kind {
    Kind { names, options, data, inspected, types: None, signature: None }
}

impl Kind {
    /// The letters are `f` for float32, `b`, `h`, `i` and `l` for 8 to 64 bits, `u` and `U` for unsigned
    /// 8 and 32, and `?` for bool. With any other type, a model does not load or does not run.
    pub const fn typed(self, input: usize, letters: &'static str) -> Self {
        Self { types: Some((input, letters)), ..self }
    }

    pub const fn split(self, newest_version: i32, fields: usize, computed: &'static [usize]) -> Self {
        Self { signature: Some(Signature { newest_version, fields, computed }), ..self }
    }
}

/// Of the reference kernel, in multiplications.
pub struct Cost {
    pub multiplications: f64,
    pub time: f64,
}

impl Cost {
    /// Each multiplication takes so long.
    pub fn computing(kernel: &Kernel, multiplications: f64, each: f64) -> Self {
        Self { multiplications, time: each * multiplications + ELEMENT_TIME * elements(kernel) }
    }

    pub fn copying(kernel: &Kernel) -> Self {
        Self { multiplications: 0.0, time: COPY_TIME * elements(kernel) }
    }
}

fn elements(kernel: &Kernel) -> f64 {
    kernel.output_shape().map_or(0, product) as f64
}
