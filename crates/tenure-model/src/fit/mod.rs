//! Rewrites a model so that it needs less memory.

mod onnx;
mod refusal;
mod report;
mod scratch;
mod tflite;
mod trial;
mod weights;

use std::io::{self, Write};
use std::path::Path;

pub use report::{FitReport, OperatorLoad, SplitReport, Tradeoff};

use crate::content::Content;
use crate::error::Result;
use crate::{Error, Format, Kernels, Model, Options};

/// A model that runs in a given amount of memory. See [`Model::fit`].
#[derive(Clone, Debug)]
pub struct Fitted {
    original: Model,
    content: Content,
    report: FitReport,
}

impl Fitted {
    fn new(model: &Model, ram: u64, options: &Options) -> Result<Self> {
        let model = model.whole()?;
        check(&model, options)?;
        let (content, report) = match model.format() {
            Format::Onnx => onnx::fit(&model, ram, options)?,
            Format::Tflite => tflite::fit(&model, ram, options)?,
        };
        Ok(Self { original: model, content, report })
    }

    /// The model that was fitted.
    #[doc(hidden)]
    pub fn original(&self) -> &Model {
        &self.original
    }

    /// What was split, and what that gains and costs.
    pub fn report(&self) -> &FitReport {
        &self.report
    }

    /// Writes the model's file. An ONNX model may also need [`copy_weights`](Self::copy_weights).
    ///
    /// # Errors
    /// Those of `output`.
    pub fn write_to(&self, mut output: impl Write) -> io::Result<()> {
        self.content.write(&self.original.bytes, &mut output)
    }

    /// Copies an ONNX model's external weights beside `path`, where its file is to be written, unless
    /// they are there already. It overwrites nothing, and does nothing for other models.
    ///
    /// # Errors
    /// If the weights cannot be found or copied, or `path` or another file is in their place.
    pub fn copy_weights(&self, path: impl AsRef<Path>) -> Result<()> {
        self.original.copy_weights(path)
    }
}

impl Model {
    /// Rewrites the model to run in `ram` bytes with the least extra work, by running parts of it in
    /// pieces. For TFLite that is the interpreter's whole arena, and for ONNX the whole [`Session`](crate::Session).
    ///
    /// Of the options, it uses the sizes and values, the target, [`unrolled`](Options::unrolled) and
    /// [`check_with`](Options::check_with). With no target, a TFLite model fits on each.
    ///
    /// ```no_run
    /// use tenure_model::{Model, Options, Target};
    ///
    /// let fitted = Model::open("detector.tflite")?.fit(256 << 10, &Options::new().target(Target::CortexM4))?;
    /// println!("the arena is {} bytes", fitted.report().ram_bytes);
    /// fitted.write_to(std::fs::File::create("fitted.tflite")?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the model is damaged, a size is unknown, or it [does not fit](crate::ErrorKind::DoesNotFit).
    pub fn fit(&self, ram: u64, options: &Options) -> Result<Fitted> {
        Fitted::new(self, ram, options)
    }

    /// Sizes that [`fit`](Self::fit) can reach, with their costs, from the model unsplit to the smallest.
    ///
    /// # Errors
    /// If the model is damaged, or a size is unknown.
    pub fn tradeoffs(&self, options: &Options) -> Result<Vec<Tradeoff>> {
        check(self, options)?;
        match self.format() {
            Format::Onnx => onnx::tradeoffs(self, options),
            Format::Tflite => tflite::tradeoffs(self, options),
        }
    }
}

fn check(model: &Model, options: &Options) -> Result<()> {
    options.check(model.format())?;
    match options.kernels {
        Kernels::Any => Ok(()),
        _ => Err(Error::bad_input("a fitted model holds for any kernels, so none can be assumed")),
    }
}
