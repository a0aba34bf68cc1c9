use std::collections::BTreeMap;
use std::path::PathBuf;

use tenure_plan::Planner;

use crate::error::Result;
use crate::{Error, Format, Target};

/// A way for an operator's output to share bytes with its input. All are on by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// A reshape, or a contiguous slice, changes no byte, so its output can lie in its input.
    Views,
    /// An element-wise operator reads each element before it writes it, so it can write over an
    /// input that nothing reads later.
    InPlace,
    /// A concatenation on the outermost axis only lays its inputs end to end, so they can be
    /// produced where they will lie.
    Concatenation,
}

/// What may be assumed about the code that runs the operators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kernels {
    /// Only what each [`Rule`] states.
    #[default]
    Any,
    /// TFLite Micro's reference kernels, whose loop order lets a convolution, pool or pad start its
    /// output a little below its dying input. **Other kernels, such as CMSIS-NN, compute wrong
    /// results with such a plan.**
    Reference,
}

/// How to plan a model.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) dims: BTreeMap<String, u64>,
    pub(crate) shapes: BTreeMap<String, Vec<u64>>,
    pub(crate) values: BTreeMap<String, Vec<f64>>,
    pub(crate) outside: Vec<String>,
    pub(crate) overwrite_inputs: bool,
    pub(crate) alignment: Option<u64>,
    pub(crate) disabled: Vec<Rule>,
    pub(crate) kernels: Kernels,
    pub(crate) target: Option<Target>,
    pub(crate) reorder: bool,
    pub(crate) unrolled: bool,
    pub(crate) python: Option<PathBuf>,
    pub(crate) forced: Option<usize>,
    pub(crate) planner: Planner,
}

impl Options {
    /// Every rule, any kernels, and the stored order.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a size to a named dimension of an ONNX model.
    pub fn dim(mut self, symbol: impl Into<String>, size: u64) -> Self {
        self.dims.insert(symbol.into(), size);
        self
    }

    /// Gives the shape of an ONNX model's input, or the largest shape of a tensor that cannot be inferred.
    pub fn shape(mut self, tensor: impl Into<String>, shape: impl Into<Vec<u64>>) -> Self {
        self.shapes.insert(tensor.into(), shape.into());
        self
    }

    /// Gives the contents of an ONNX model's small input, which may choose a branch or a shape: all
    /// its elements, or one that fills it. False is 0 and true is 1. The plan holds only for these contents.
    pub fn value(mut self, input: impl Into<String>, contents: impl Into<Vec<f64>>) -> Self {
        self.values.insert(input.into(), contents.into());
        self
    }

    /// Leaves an ONNX model's inputs and outputs of this name out of the arena, for the caller to
    /// keep from one run to the next. A `*` stands for any text, as in `past*`.
    pub fn outside(mut self, pattern: impl Into<String>) -> Self {
        self.outside.push(pattern.into());
        self
    }

    /// Lets a run reuse its inputs' bytes, even where an output looks like state that will be copied
    /// back to an input. The caller must then read every output before it fills any input.
    pub fn overwrite_inputs(mut self, overwrite: bool) -> Self {
        self.overwrite_inputs = overwrite;
        self
    }

    /// Puts every tensor at a multiple of `bytes`. The default is 64 for ONNX and 16 for TFLite.
    pub fn alignment(mut self, bytes: u64) -> Self {
        self.alignment = Some(bytes);
        self
    }

    /// Turns a rule off.
    pub fn without(mut self, rule: Rule) -> Self {
        self.disabled.push(rule);
        self
    }

    /// States which kernels will run the model.
    pub fn kernels(mut self, kernels: Kernels) -> Self {
        self.kernels = kernels;
        self
    }

    /// States the build of TFLite Micro that will run the model. The plan then leaves room for its
    /// kernels' scratch, and the report has the [whole arena](crate::Ram).
    pub fn target(mut self, target: Target) -> Self {
        self.target = Some(target);
        self
    }

    /// Searches for the order of the main graph's operators with the lowest peak.
    pub fn reorder(mut self, reorder: bool) -> Self {
        self.reorder = reorder;
        self
    }

    /// Makes [`fit`](crate::Model::fit) repeat a TFLite model's operators for each piece, with no loop.
    /// That suits older interpreters, but each copy has records of its own, so it saves less.
    pub fn unrolled(mut self, unrolled: bool) -> Self {
        self.unrolled = unrolled;
        self
    }

    /// Makes [`fit`](crate::Model::fit) run an ONNX model and its result with this Python, if that has ONNX
    /// Runtime. It then compares their outputs, and states the memory that it measured.
    /// [`tradeoffs`](crate::Model::tradeoffs) then runs the first size and the last.
    pub fn check_with(mut self, python: impl Into<PathBuf>) -> Self {
        self.python = Some(python.into());
        self
    }

    /// For tests: makes `fit` take an ONNX model's rewriting of this number, from the one with the fewest live
    /// bytes, whatever the session needs. A small graph gains nothing from a split, but shows its faults.
    #[doc(hidden)]
    pub fn forced(mut self, number: Option<usize>) -> Self {
        self.forced = number;
        self
    }

    /// Sets the time limit, capacity and other settings of the search for offsets.
    pub fn planner(mut self, planner: Planner) -> Self {
        self.planner = planner;
        self
    }

    /// The builds on which a result must hold. With none stated that is all that have these kernels,
    /// from the one with the most scratch to the one with the largest records.
    pub(crate) fn targets(&self) -> Vec<Target> {
        match (self.target, self.kernels) {
            (Some(target), _) => vec![target],
            (None, Kernels::Reference) => vec![Target::X86_64],
            (None, Kernels::Any) => vec![Target::CortexM55, Target::CortexM4, Target::X86_64],
        }
    }

    /// Refuses the options that are for the other format.
    pub(crate) fn check(&self, format: Format) -> Result<()> {
        Err(Error::bad_input(match format {
            Format::Onnx if self.kernels == Kernels::Reference => {
                "--kernels reference applies only to TFLite models"
            }
            Format::Onnx if self.target.is_some() => "--target applies only to TFLite models",
            Format::Onnx if self.unrolled => "--unrolled applies only to TFLite models",
            Format::Tflite if !(self.dims.is_empty() && self.shapes.is_empty()) => {
                "--dim and --shape apply only to ONNX models: TFLite Micro runs the stored shapes"
            }
            Format::Tflite if !(self.values.is_empty() && self.outside.is_empty()) => {
                "--value and --outside apply only to ONNX models"
            }
            _ => return Ok(()),
        }))
    }
}
