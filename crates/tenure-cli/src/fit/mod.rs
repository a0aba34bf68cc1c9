//! `tenure fit`: rewrites a model to run in less memory.

mod picture;
mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;
use serde_json::json;
use tenure::ByteSize;
use tenure_model::{CArray, Error, ErrorKind, Fitted, Format, Model, Options};

use crate::failure::Failure;
use crate::firmware;
use crate::model_flags::ModelFlags;
use crate::output::{self, is_same_file};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite or .onnx model
    model: PathBuf,
    /// The memory to fit in, such as 256KiB: TFLite Micro's whole arena, or ONNX Runtime's activations.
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
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let job = Job { arguments, name: arguments.model.display().to_string(), start: Instant::now() };
    let array = arguments.output.as_ref().filter(|path| is_array(path));
    if let Some(path) =
        array.into_iter().chain(&arguments.picture).find(|path| is_same_file(path, &arguments.model))
    {
        return Err(Failure::bad_input(format!("writing {} would destroy the model", path.display())));
    }
    arguments.output.iter().chain(&arguments.picture).try_for_each(|path| output::check_writable(path))?;
    let model = Model::open(&arguments.model).map_err(|error| job.explain(&error))?;
    let options = arguments.flags.options().unrolled(arguments.unrolled);
    match arguments.ram {
        Some(ByteSize(ram)) => job.fit(&model, ram, &options),
        None => job.show_tradeoffs(&model, &options),
    }
}

impl Job<'_> {
    fn explain(&self, error: &Error) -> Failure {
        let message = format!("{}: {error}", self.name);
        if let ErrorKind::DoesNotFit { .. } = error.kind() {
            Failure::negative(message)
        } else {
            Failure::bad_input(message)
        }
    }

    fn print_json(&self, result: impl Serialize) -> Result<(), Failure> {
        output::print_json(&Json { input: &self.name, seconds: self.start.elapsed().as_secs_f64(), result })
    }

    fn fit(&self, model: &Model, ram: u64, options: &Options) -> Result<(), Failure> {
        let Arguments { output, picture, json, flags, .. } = self.arguments;
        let fitted = match model.fit(ram, options) {
            Ok(fitted) => fitted,
            Err(error) => {
                if let (true, ErrorKind::DoesNotFit { least_bytes, .. }) = (json, error.kind()) {
                    self.print_json(
                        json!({ "fits": false, "least_bytes": least_bytes, "reason": error.to_string() }),
                    )?;
                }
                return Err(self.explain(&error));
            }
        };
        let report = fitted.report();
        for warning in &report.warnings {
            let _ = writeln!(io::stderr(), "tenure: warning: {warning}");
        }
        if let Some(path) = output {
            save(&fitted, path)?;
        }
        if let Some(path) = picture {
            output::replace_file(path, |out| picture::loads(out, &self.name, report))?;
        }
        if *json {
            let mut result = json!(report);
            result["fits"] = true.into();
            return self.print_json(result);
        }
        output::print(&text::fitted(&self.name, report, flags.has_target(), output.as_deref()))
    }

    fn show_tradeoffs(&self, model: &Model, options: &Options) -> Result<(), Failure> {
        let tradeoffs = model.tradeoffs(options).map_err(|error| self.explain(&error))?;
        if let Some(path) = &self.arguments.picture {
            output::replace_file(path, |out| picture::tradeoffs(out, &self.name, &tradeoffs))?;
        }
        if self.arguments.json {
            return self.print_json(json!({ "format": model.format(), "tradeoffs": tradeoffs }));
        }
        output::print(&text::tradeoffs(&self.name, &tradeoffs))
    }
}

/// Writes a fitted model, or a C array of it, with any external weights beside it.
pub fn save(fitted: &Fitted, path: &Path) -> Result<(), Failure> {
    if !is_array(path) {
        output::check_writable(path)?;
        fitted.copy_weights(path).map_err(Failure::bad_input)?;
        return output::replace_file(path, |out| fitted.write_to(out));
    }
    if fitted.report().format != Format::Tflite {
        return Err(Failure::bad_input("only a TFLite model can be written as a C array"));
    }
    let mut bytes = Vec::new();
    fitted.write_to(&mut bytes).map_err(Failure::bad_input)?;
    firmware::write_model(path, &bytes, fitted.report().arena.as_ref())
}

fn is_array(path: &Path) -> bool {
    CArray::for_path(path, &[], None).is_some()
}
