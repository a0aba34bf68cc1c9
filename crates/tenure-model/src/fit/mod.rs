//! Rewrites a model so that it needs less memory.

mod choose;
mod report;
pub(crate) mod weights;

use std::io::{self, Write};
use std::path::Path;

pub use report::{FitReport, OperatorLoad, SplitReport, Tradeoff};

use crate::content::Content;
use crate::error::Result;
use crate::splitting::{Division, Rewriter};
use crate::{Error, ErrorKind, Format, Kernels, Model, Options, onnx, tflite};

/// A model that runs in a given amount of memory. See [`Model::fit`].
#[derive(Clone, Debug)]
pub struct Fitted {
    original: Model,
    content: Content,
    report: FitReport,
}

impl Fitted {
    pub(crate) fn new(model: &Model, ram: u64, options: &Options) -> Result<Self> {
        let model = model.whole()?;
        let (content, report) = with_rewriter(&model, options, |rewriter| fit(rewriter, &model, ram))?;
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

pub(crate) fn tradeoffs(model: &Model, options: &Options) -> Result<Vec<Tradeoff>> {
    with_rewriter(model, options, |rewriter| {
        let found = choose::tradeoffs(rewriter)?;
        Ok(found.iter().map(|(division, bytes)| Tradeoff::new(rewriter, division, *bytes)).collect())
    })
}

fn with_rewriter<T>(
    model: &Model,
    options: &Options,
    work: impl FnOnce(&dyn Rewriter) -> Result<T>,
) -> Result<T> {
    options.check(model.format())?;
    if options.kernels != Kernels::Any {
        return Err(Error::bad_input("a fitted model holds for any kernels, so none can be assumed"));
    }
    match model.format() {
        Format::Onnx => work(&onnx::Onnx::new(&model.bytes, &onnx::parse(&model.bytes)?, options)?),
        Format::Tflite => work(&tflite::Tflite::new(model, options)?),
    }
}

fn fit(rewriter: &dyn Rewriter, model: &Model, ram: u64) -> Result<(Content, FitReport)> {
    let (graph, network, original) = (rewriter.graph(), rewriter.network(), rewriter.original()?);
    let (whole, original_ram_bytes) = (Division::default(), original.ram_bytes);
    let (division, result) = match original_ram_bytes <= ram || rewriter.obstacle().is_some() {
        true => (whole.clone(), original),
        false => choose::best(rewriter, ram)?,
    };
    if result.ram_bytes > ram {
        let least_bytes = result.ram_bytes.min(original_ram_bytes);
        let records =
            result.ram.map(|ram| format!(", of which the interpreter's records are {}", ram.record_bytes));
        let cause = rewriter.obstacle().map(|obstacle| format!("It is left alone, because {obstacle}"));
        let cause = cause.or_else(|| report::bottleneck(rewriter, &division)).unwrap_or_default();
        let message = format!(
            "it does not fit in {ram} bytes; the least found is {least_bytes}{}. {cause}",
            records.unwrap_or_default()
        );
        return Err(Error::new(ErrorKind::DoesNotFit { least_bytes }, message));
    }
    let [before, after] = [&whole, &division].map(|division| Tradeoff::new(rewriter, division, 0));
    let report = FitReport {
        format: model.format(),
        ram_bytes: result.ram_bytes,
        original_ram_bytes,
        changed: result.changed,
        multiplications: after.multiplications,
        original_multiplications: before.multiplications,
        time_ratio: after.time_ratio,
        file_bytes: result.content.len(),
        original_file_bytes: model.bytes.len() as u64,
        splits: report::splits(graph, network, &division.entries(network)),
        operators: report::operator_loads(rewriter, &division),
        arena: result.ram,
        warnings: graph.warnings.clone(),
    };
    Ok((result.content, report))
}
