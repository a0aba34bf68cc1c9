//! `tenure plan` for an ONNX or TFLite model.

mod report;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tenure::ByteSize;
use tenure::plan::ErrorKind as PlannerError;
use tenure_formats::problem::write_plan;
use tenure_model::{Error, ErrorKind, Format, Model, ModelPlan, Options, Ram};
use tenure_output::Kind;

use super::{picture, watch};
use crate::failure::Failure;
use crate::files;
use crate::model_flags::ModelFlags;
use crate::output::{self, count};

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "model")]
#[command(next_help_heading = "Options for models")]
pub struct Arguments {
    #[command(flatten)]
    flags: ModelFlags,
    /// Leave an ONNX model's inputs and outputs of this name out of the arena; * stands for any text
    #[arg(long, value_name = "PATTERN")]
    outside: Vec<String>,
    /// Reuse the inputs' bytes even where an output looks like state that is copied back to an input
    #[arg(long)]
    overwrite_inputs: bool,
    /// Turn off these ways of sharing bytes
    #[arg(long, value_name = "RULE,...", value_enum, value_delimiter = ',')]
    without: Vec<Rule>,
    /// Which kernels will run a TFLite model
    #[arg(long, value_enum, default_value_t)]
    kernels: Kernels,
    /// Search for the order of operators with the lowest peak
    #[arg(long)]
    reorder: bool,
    /// Write the TFLite model with the plan, and its order, where TFLite Micro reads them.
    /// A name such as model.cc or model.h gives a C array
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

impl Arguments {
    /// Whether the input is meant as a model: by its extension, or by an option that only models have.
    pub fn apply_to(&self, input: &Path) -> bool {
        let extension = input.extension().unwrap_or_default().to_ascii_lowercase();
        extension == "onnx" || extension == "tflite" || *self != Self::default()
    }

    fn options(&self) -> Options {
        let options = self.flags.options().reorder(self.reorder).kernels(match self.kernels {
            Kernels::Any => tenure_model::Kernels::Any,
            Kernels::Reference => tenure_model::Kernels::Reference,
        });
        let options =
            self.outside.iter().fold(options.overwrite_inputs(self.overwrite_inputs), Options::outside);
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
    let model = Model::open(&common.input).map_err(explain)?;
    let inputs = model.files();
    let csv = files::claim(&common.output, Kind::PLAN, &inputs)?;
    let picture = files::claim(&common.picture, Kind::PICTURE, &inputs)?;
    let header = files::claim(&arguments.header, Kind::HEADER, &inputs)?;
    let ordered_file = files::claim(&arguments.ordered_model, files::kind_of(&model), &inputs)?;
    ordered_file.iter().try_for_each(|file| files::check_weights(file, &model))?;
    let embedded_file = arguments.embed.as_ref().map(|path| files::claim_model(path, &model)).transpose()?;
    let (plan, refusal) = search(common, &model, start).map_err(explain)?;

    // Whatever can be refused comes before the first write.
    let embedded = arguments.embed.as_ref().map(|_| plan.embed()).transpose().map_err(explain)?;
    let ordered =
        arguments.ordered_model.as_ref().map(|_| plan.ordered_model()).transpose().map_err(explain)?;
    let mut figures = plan.report().clone();
    if let Some(embedded) = &embedded {
        figures.ram.clone_from(&embedded.ram);
    }
    let mut refusal = refusal.map(|error| error.to_string());
    if let (Format::Tflite, Some(ByteSize(capacity))) = (model.format(), common.capacity) {
        let ram = figures.ram.insert(plan.whole_arena(embedded.as_ref()).map_err(explain)?);
        let verdict = plan.check_capacity(ram, capacity);
        refusal = verdict.err().map(|error| format!("{error}{}", advice(&plan, ram, capacity)));
    }
    for warning in &figures.warnings {
        let _ = writeln!(io::stderr(), "tenure: warning: {warning}");
    }

    if let Some(file) = &picture {
        let (problem, explain) = (plan.problem(), |error| explain(Error::from(error)));
        let (lifetimes, mut usage) =
            (problem.held_lifetimes().map_err(explain)?, problem.usage().map_err(explain)?);
        usage.peak_time = figures.peak.step as i64;
        let operators: Vec<_> = plan.operators().collect();
        files::write(file, |out| {
            picture::draw(out, &name, problem, &lifetimes, plan.plan(), &usage, &operators)
        })?;
    }
    let fits = common.capacity.map(|_| refusal.is_none());
    let print = |embedded| {
        let report = report::Report::new(&name, &figures, fits, embedded, start.elapsed());
        if common.json { output::print_json(&report) } else { output::print(&report.text()) }
    };
    if let Some(refusal) = refusal {
        return print(None).and(Err(Failure::negative(format!("{name}: {refusal}"))));
    }
    if let Some(file) = &csv {
        files::write(file, |out| write_plan(out, plan.problem(), plan.plan()))?;
    }
    if let Some(file) = &header {
        let header = figures.c_header(&file.name().file_stem().unwrap_or_default().to_string_lossy());
        files::write(file, |out| out.write_all(header.as_bytes()))?;
    }
    if let Some((file, bytes)) = ordered_file.as_ref().zip(ordered) {
        files::copy_weights(file, &model)?;
        files::write(file, |out| out.write_all(&bytes))?;
    }
    if let Some((file, embedded)) = embedded_file.as_ref().zip(embedded.as_ref()) {
        files::write_model(file, &embedded.model, embedded.ram.as_ref())?;
    }
    print(arguments.embed.as_deref().zip(embedded))
}

/// If no plan fits an ONNX model's capacity, the error comes with one that does not, which shows the peak.
fn search(
    common: &super::Arguments,
    model: &Model,
    start: Instant,
) -> Result<(ModelPlan, Option<Error>), Error> {
    let options =
        common.align.iter().fold(common.model.options(), |options, align| options.alignment(align.get()));
    let attempt = |capacity| {
        let limit = common.time_limit_after(start);
        watch::search(common.planner(limit, capacity), limit, |planner| {
            model.plan(&options.clone().planner(planner))
        })
    };
    // A TFLite model's capacity bounds the file that is written, which without --embed has no plan.
    if model.format() == Format::Tflite {
        return Ok((attempt(None)?, None));
    }
    let error = match attempt(common.capacity) {
        Ok(plan) => return Ok((plan, None)),
        Err(error) => error,
    };
    let ErrorKind::Planner(PlannerError::Impossible { .. } | PlannerError::NotFound { .. }) = error.kind()
    else {
        return Err(error);
    };
    let plan = attempt(None)?;
    let fits = common.capacity.is_some_and(|ByteSize(capacity)| plan.report().arena_bytes <= capacity);
    Ok((plan, (!fits).then_some(error)))
}

/// What would bring the whole arena within the capacity.
fn advice(plan: &ModelPlan, ram: &Ram, capacity: u64) -> String {
    match plan.embed().and_then(|embedded| plan.whole_arena(Some(&embedded))) {
        _ if ram.ram_bytes <= capacity => String::new(),
        Ok(planned) if plan.check_capacity(&planned, capacity).is_ok() => {
            format!("; with --embed it needs {}", count(planned.ram_bytes))
        }
        _ => "; `tenure fit` can rewrite a model to need less".into(),
    }
}
