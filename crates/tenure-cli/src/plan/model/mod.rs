//! `tenure plan` for an ONNX or TFLite model.

mod report;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tenure::plan::ErrorKind as PlannerError;
use tenure_formats::problem::write_plan;
use tenure_model::{Error, ErrorKind, Model, Options};

use super::{picture, watch};
use crate::failure::Failure;
use crate::output;

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "model")]
#[command(next_help_heading = "Options for models")]
pub struct Arguments {
    /// The size of an ONNX model's named dimension
    #[arg(long, value_name = "SYMBOL=N", value_parser = dim)]
    dim: Vec<(String, u64)>,
    /// The shape of an ONNX model's input, or the largest shape of a tensor that cannot be inferred
    #[arg(long, value_name = "TENSOR=N,N,...", value_parser = shape)]
    shape: Vec<(String, Vec<u64>)>,
    /// The contents of an ONNX model's small input, which may choose a branch or a shape
    #[arg(long, value_name = "INPUT=N,N,...", value_parser = value)]
    value: Vec<(String, Vec<f64>)>,
    /// Leave an ONNX model's inputs and outputs of this name out of the arena; * stands for any text
    #[arg(long, value_name = "PATTERN")]
    outside: Vec<String>,
    /// Turn off these ways of sharing bytes
    #[arg(long, value_name = "RULE,...", value_enum, value_delimiter = ',')]
    without: Vec<Rule>,
    /// Which kernels will run a TFLite model
    #[arg(long, value_enum, default_value_t)]
    kernels: Kernels,
    /// Search for the order of operators with the lowest peak
    #[arg(long)]
    reorder: bool,
    /// Write the TFLite model with the plan, and its order, where TFLite Micro reads them
    #[arg(long, value_name = "OUT.tflite")]
    embed: Option<PathBuf>,
    /// Write the model with its operators in the plan's order
    #[arg(long, value_name = "OUT")]
    ordered_model: Option<PathBuf>,
    /// Write the offsets as a C header, whose identifiers start with the file's name
    #[arg(long, value_name = "FILE.h")]
    header: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Rule {
    /// A reshape or a contiguous slice lies in its source
    Views,
    /// An element-wise operator writes over an input that dies there
    InPlace,
    /// The inputs of a contiguous concatenation are produced in its output
    Concatenation,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Kernels {
    /// Assume nothing about the order of their loops
    #[default]
    Any,
    /// Let convolutions, pools and pads overlap their input. Only TFLite Micro's reference kernels
    /// allow that: CMSIS-NN and other optimised kernels then compute wrong results
    Reference,
}

fn dim(text: &str) -> Result<(String, u64), &'static str> {
    let parsed =
        text.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.trim().parse().ok()?)));
    parsed.ok_or("expected a symbol and a whole number, such as batch=1")
}

fn shape(text: &str) -> Result<(String, Vec<u64>), &'static str> {
    let sizes =
        |list: &str| list.split_terminator(',').map(|size| size.trim().parse().ok()).collect::<Option<_>>();
    let parsed = text.rsplit_once('=').and_then(|(name, list)| Some((name.into(), sizes(list)?)));
    parsed.ok_or("expected a tensor's name and whole numbers, such as image=1,3,224,224")
}

fn value(text: &str) -> Result<(String, Vec<f64>), &'static str> {
    let number = |text: &str| match &*text.trim().to_lowercase() {
        "false" => Some(0.0),
        "true" => Some(1.0),
        text => text.parse().ok().filter(|number: &f64| number.is_finite()),
    };
    let numbers = |list: &str| list.split_terminator(',').map(number).collect::<Option<_>>();
    let parsed = text.rsplit_once('=').and_then(|(name, list)| Some((name.into(), numbers(list)?)));
    parsed.ok_or("expected an input's name and numbers, such as rate=16000 or use_cache=true")
}

impl Arguments {
    /// Whether the input is meant as a model: by its extension, or by an option that only models have.
    pub fn apply_to(&self, input: &Path) -> bool {
        let extension = input.extension().unwrap_or_default().to_ascii_lowercase();
        extension == "onnx" || extension == "tflite" || *self != Self::default()
    }

    fn options(&self) -> Options {
        let options = Options::new().reorder(self.reorder).kernels(match self.kernels {
            Kernels::Any => tenure_model::Kernels::Any,
            Kernels::Reference => tenure_model::Kernels::Reference,
        });
        let options = self.dim.iter().fold(options, |options, (symbol, size)| options.dim(symbol, *size));
        let options =
            self.shape.iter().fold(options, |options, (name, shape)| options.shape(name, &shape[..]));
        let options =
            self.value.iter().fold(options, |options, (name, value)| options.value(name, &value[..]));
        let options = self.outside.iter().fold(options, Options::outside);
        self.without.iter().fold(options, |options, rule| {
            options.without(match rule {
                Rule::Views => tenure_model::Rule::Views,
                Rule::InPlace => tenure_model::Rule::InPlace,
                Rule::Concatenation => tenure_model::Rule::Concatenation,
            })
        })
    }
}

pub fn run(common: &super::Arguments) -> Result<(), Failure> {
    let (start, arguments, name) = (Instant::now(), &common.model, common.input.display().to_string());
    let explain = |error: Error| match error.kind() {
        ErrorKind::Planner(kind) if kind != PlannerError::BadInput => {
            Failure::negative(format!("{name}: {error}"))
        }
        _ => Failure::bad_input(format!("{name}: {error}")),
    };
    let others = [&common.output, &common.picture, &arguments.header];
    if let Some(path) = others.into_iter().flatten().find(|path| is_same_file(path, &common.input)) {
        return Err(Failure::bad_input(format!("writing {} would destroy the model", path.display())));
    }
    for path in [&arguments.header, &arguments.embed, &arguments.ordered_model].into_iter().flatten() {
        output::check_writable(path)?;
    }
    let model = Model::open(&common.input).map_err(explain)?;
    let options =
        common.align.iter().fold(arguments.options(), |options, align| options.alignment(align.get()));
    let limit = common.time_limit_after(start);
    let plan = watch::search(common.planner(limit), limit, |planner| model.plan(&options.planner(planner)));
    let plan = plan.map_err(explain)?;
    for warning in &plan.report().warnings {
        let _ = writeln!(io::stderr(), "tenure: warning: {warning}");
    }

    // Whatever can be refused comes before the first write.
    let embedded = arguments.embed.as_ref().map(|_| plan.embed()).transpose().map_err(explain)?;
    let ordered =
        arguments.ordered_model.as_ref().map(|_| plan.ordered_model()).transpose().map_err(explain)?;
    if let Some(path) = &common.output {
        output::replace_file(path, |out| write_plan(out, plan.problem(), plan.plan()))?;
    }
    if let Some(path) = &common.picture {
        let (problem, explain) = (plan.problem(), |error| explain(Error::from(error)));
        let (lifetimes, mut usage) =
            (problem.held_lifetimes().map_err(explain)?, problem.usage().map_err(explain)?);
        usage.peak_time = plan.report().peak.step as i64;
        output::replace_file(path, |out| {
            picture::draw(out, &name, problem, &lifetimes, plan.plan(), &usage)
        })?;
    }
    if let Some(path) = &arguments.header {
        let header = plan.c_header(&path.file_stem().unwrap_or_default().to_string_lossy());
        output::replace_file(path, |out| out.write_all(header.as_bytes()))?;
    }
    if let Some((path, bytes)) = arguments.ordered_model.as_ref().zip(ordered) {
        output::replace_file(path, |out| out.write_all(&bytes))?;
    }
    if let Some((path, embedded)) = arguments.embed.as_ref().zip(embedded.as_ref()) {
        output::replace_file(path, |out| out.write_all(&embedded.model))?;
    }
    let report =
        report::Report::new(&name, plan.report(), arguments.embed.as_deref().zip(embedded), start.elapsed());
    if common.json { output::print_json(&report) } else { output::print(&report.text()) }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    fs::canonicalize(a).is_ok_and(|a| fs::canonicalize(b).is_ok_and(|b| a == b))
}
