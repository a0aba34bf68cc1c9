//! `tenure plan`: places buffers with known lifetimes in one arena.

mod density;
mod model;
mod picture;
mod report;
mod watch;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tenure::ByteSize;
use tenure::plan::{ErrorKind, Planner};
use tenure_formats::problem::{ProblemFile, write_plan};
use tenure_output::Kind;

use crate::failure::Failure;
use crate::{files, output};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// A .onnx or .tflite model, a CSV file with the columns id,lower,upper,size, or a trace with op,id,size
    input: PathBuf,
    /// Write the plan: the problem, with each buffer's offset
    #[arg(short, long, value_name = "PLAN.csv")]
    output: Option<PathBuf>,
    /// Stop at the first plan no larger than this, such as 512KiB; exit 1 if there is none.
    /// For a TFLite model it bounds the whole arena, on --target or else on every target
    #[arg(long, value_name = "SIZE")]
    capacity: Option<ByteSize>,
    /// Settle for the best plan so far after this long [default: 10, or none with --steps]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    time_limit: Option<Duration>,
    /// Limit the search by work, on one thread, so that the same input always gives the same plan
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Use at most this many threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Put every buffer at a multiple of this many bytes [default: 1; 64 for ONNX; 16 for TFLite]
    #[arg(long, value_name = "N")]
    align: Option<NonZero<u64>>,
    /// Draw the plan: time against address
    #[arg(long, value_name = "FILE.svg")]
    picture: Option<PathBuf>,
    /// Print JSON instead of a summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: model::Arguments,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, such as 10 or 0.5")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    if arguments.model.apply_to(&arguments.input) {
        return model::run(arguments);
    }
    let (start, inputs) = (Instant::now(), [arguments.input.clone()]);
    let csv = files::claim(&arguments.output, Kind::PLAN, &inputs)?;
    let picture = files::claim(&arguments.picture, Kind::PICTURE, &inputs)?;
    let file = ProblemFile::open(&arguments.input, arguments.align.map_or(1, NonZero::get))?;
    let (problem, name) = (&file.problem, arguments.input.display().to_string());
    let explain = |error: tenure::plan::Error| match error.kind() {
        ErrorKind::BadInput => Failure::bad_input(file.explain(&error)),
        _ => Failure::negative(file.explain(&error)),
    };
    let usage = problem.usage().map_err(explain)?;

    let limit = arguments.time_limit_after(start);
    let plan =
        watch::search(arguments.planner(limit, arguments.capacity), limit, |planner| planner.plan(problem))
            .map_err(explain)?;

    if let Some(file) = &csv {
        files::write(file, |out| write_plan(out, problem, &plan))?;
    }
    if let Some(file) = &picture {
        let lifetimes = problem.held_lifetimes().map_err(explain)?;
        files::write(file, |out| picture::draw(out, &name, problem, &lifetimes, &plan, &usage, &[]))?;
    }
    let report = report::Report::new(name, problem, &usage, &plan, start.elapsed());
    if arguments.json { output::print_json(&report) } else { output::print(&report.text()) }
}

impl Arguments {
    /// The limit covers the whole command, and writing takes about half as long as reading did.
    fn time_limit_after(&self, start: Instant) -> Option<Duration> {
        let limit = self.time_limit.or(self.steps.is_none().then_some(DEFAULT_TIME_LIMIT));
        limit.map(|limit| limit.saturating_sub(start.elapsed() * 3 / 2))
    }

    fn planner(&self, time_limit: Option<Duration>, capacity: Option<ByteSize>) -> Planner {
        let mut planner = Planner::new().threads(self.threads.map_or(0, NonZero::get));
        if let Some(ByteSize(capacity)) = capacity {
            planner = planner.capacity(capacity);
        }
        if let Some(steps) = self.steps {
            planner = planner.steps(steps);
        }
        if let Some(limit) = time_limit {
            planner = planner.time_limit(limit);
        }
        planner
    }
}
