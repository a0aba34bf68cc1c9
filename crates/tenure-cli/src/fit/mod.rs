//! `tenure fit`: rewrites a model to run in less memory.

mod picture;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;
use serde_json::json;
use tenure::ByteSize;
use tenure_model::{Error, ErrorKind, Fitted, Model, Options};
use tenure_output::{Kind, Output};

use crate::failure::Failure;
use crate::model_flags::ModelFlags;
use crate::{files, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite or .onnx model
    model: PathBuf,
    /// The memory to fit in, such as 256KiB: TFLite Micro's whole arena, or ONNX Runtime's whole session.
    /// Without it, show what each size would cost
    #[arg(long, value_name = "SIZE")]
    ram: Option<ByteSize>,
    /// Write the fitted model. For TFLite, a name such as model.cc or model.h gives a C array
    #[arg(short, long, value_name = "OUT", requires = "ram")]
    output: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
    /// Repeat a TFLite model's operators for each piece, for interpreters without DYNAMIC_UPDATE_SLICE
    #[arg(long)]
    unrolled: bool,
    /// Do not run an ONNX model and its result, even where ONNX Runtime is installed; only predict their memory
    #[arg(long)]
    no_check: bool,
    #[arg(long, hide = true)]
    forced: Option<usize>,
    /// Draw the memory at each operator before and after, or without --ram the cost of each size
    #[arg(long, value_name = "FILE.svg")]
    picture: Option<PathBuf>,
    /// Print JSON instead of a summary
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a, T> {
    input: &'a str,
    seconds: f64,
    #[serde(flatten)]
    result: T,
}

struct Job<'a> {
    arguments: &'a Arguments,
    name: String,
    start: Instant,
    output: Option<Output>,
    picture: Option<Output>,
}

pub fn run(python: &Path, arguments: &Arguments) -> Result<(), Failure> {
    let (name, start) = (arguments.model.display().to_string(), Instant::now());
    let model = Model::open(&arguments.model).map_err(|error| explain(&name, &error))?;
    let picture = files::claim(&arguments.picture, Kind::PICTURE, &model.files())?;
    let output = arguments.output.as_ref().map(|path| files::claim_model(path, &model)).transpose()?;
    output.iter().try_for_each(|file| files::check_weights(file, &model))?;
    let job = Job { arguments, name, start, output, picture };
    let options = arguments.flags.options().unrolled(arguments.unrolled).forced(arguments.forced);
    let options = if arguments.no_check { options } else { options.check_with(python) };
    match arguments.ram {
        Some(ByteSize(ram)) => job.fit(&model, ram, &options),
        None => job.show_tradeoffs(&model, &options),
    }
}

fn explain(name: &str, error: &Error) -> Failure {
    let message = format!("{name}: {error}");
    if let ErrorKind::DoesNotFit { .. } = error.kind() {
        Failure::negative(message)
    } else {
        Failure::bad_input(message)
    }
}

impl Job<'_> {
    fn print_json(&self, result: impl Serialize) -> Result<(), Failure> {
        output::print_json(&Json { input: &self.name, seconds: self.start.elapsed().as_secs_f64(), result })
    }

    fn fit(&self, model: &Model, ram: u64, options: &Options) -> Result<(), Failure> {
        let Arguments { output, json, flags, .. } = self.arguments;
        let fitted = match model.fit(ram, options) {
            Ok(fitted) => fitted,
            Err(error) => {
                if let (true, ErrorKind::DoesNotFit { least_bytes, .. }) = (json, error.kind()) {
                    self.print_json(
                        json!({ "fits": false, "least_bytes": least_bytes, "reason": error.to_string() }),
                    )?;
                }
                return Err(explain(&self.name, &error));
            }
        };
        let report = fitted.report();
        for warning in &report.warnings {
            let _ = writeln!(io::stderr(), "tenure: warning: {warning}");
        }
        if let Some(file) = &self.picture {
            files::write(file, |out| picture::loads(out, &self.name, report))?;
        }
        // Last, since it may replace the input.
        if let Some(file) = &self.output {
            write(&fitted, file)?;
        }
        if *json {
            let mut result = json!(report);
            result["fits"] = report.unpriced().is_empty().then_some(true).into();
            return self.print_json(result);
        }
        output::print(&text::fitted(&self.name, report, flags.has_target(), output.as_deref()))
    }

    fn show_tradeoffs(&self, model: &Model, options: &Options) -> Result<(), Failure> {
        let tradeoffs = model.tradeoffs(options).map_err(|error| explain(&self.name, &error))?;
        if let Some(file) = &self.picture {
            files::write(file, |out| picture::tradeoffs(out, &self.name, &tradeoffs))?;
        }
        if self.arguments.json {
            return self.print_json(json!({ "format": model.format(), "tradeoffs": tradeoffs }));
        }
        output::print(&text::tradeoffs(&self.name, &tradeoffs))
    }
}

/// Writes a fitted model, or a C array of it, with any external weights beside it.
pub fn save(fitted: &Fitted, path: &Path) -> Result<(), Failure> {
    write(fitted, &files::claim_model(path, fitted.original())?)
}

fn write(fitted: &Fitted, file: &Output) -> Result<(), Failure> {
    if files::is_array(file.name()) {
        let mut bytes = Vec::new();
        fitted.write_to(&mut bytes).map_err(Failure::bad_input)?;
        return files::write_model(file, &bytes, fitted.report().arena.as_ref());
    }
    files::copy_weights(file, fitted.original())?;
    files::write(file, |out| fitted.write_to(out))
}
