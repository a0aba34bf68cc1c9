//! `tenure replay`: runs a trace through each allocator in a process of its own, and compares them.

mod allocator;
mod contenders;
mod cuda;
mod measure;
mod picture;
mod process;
mod report;
mod wire;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clap::ValueEnum;
use tenure::ByteSize;
use tenure_formats::quoted;
use tenure_formats::trace::Trace;
use tenure_output::Kind;
use tenure_report::Replayable;

use crate::failure::Failure;
use crate::{files, output};
use allocator::Stop;
use contenders::{Backend, Contender, Settings};
use measure::Figures;

#[derive(clap::Args)]
pub struct Arguments {
    /// A CSV file with the columns op,id,size, or a PyTorch CUDA snapshot
    trace: PathBuf,
    /// Where tenure gets its memory [default: host, or simulated for a snapshot]
    #[arg(long, value_enum)]
    backend: Option<Backend>,
    /// The device's number, for the back end cuda
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// The most memory that tenure may hold, such as 512MiB; exit 1 if the trace needs more
    #[arg(long, value_name = "SIZE")]
    limit: Option<ByteSize>,
    /// Plot live and reserved bytes over time
    #[arg(long, value_name = "FILE.svg")]
    picture: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct WorkerArguments {
    contender: Contender,
    backend: Backend,
    device: u32,
    limit: Option<u64>,
}

pub fn run(itself: &[OsString], arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { backend, device, limit, .. } = *arguments;
    let picture = files::claim(&arguments.picture, Kind::PICTURE, std::slice::from_ref(&arguments.trace))?;
    let name = arguments.trace.display().to_string();
    let Replayable { trace, pytorch_reserved_bytes } = Replayable::open(&arguments.trace)?;
    output::warn(trace.warning.iter().map(|warning| format!("{name}: {warning}")));
    let usual = if pytorch_reserved_bytes.is_some() { Backend::Simulated } else { Backend::Host };
    let settings = Settings { backend: backend.unwrap_or(usual), device, limit: limit.map(|limit| limit.0) };
    settings.pool()?;
    let row = if pytorch_reserved_bytes.is_some() { "event" } else { "line" };
    let explain = |stop: Stop| {
        let Some(block) = stop.block.map(|block| &trace.blocks[block as usize]) else { return stop.failure };
        let message = format!(
            "{name}, {row} {}: the block {} does not fit: {}",
            block.line,
            quoted(&block.id),
            stop.failure.message
        );
        Failure { message, ..stop.failure }
    };
    let tenure = run_in_process(itself, Contender::Tenure, settings, &trace).map_err(explain)?;
    let run_peer = |&peer: &Contender| {
        let outcome = run_in_process(itself, peer, settings, &trace).map_err(explain);
        outcome
            .inspect_err(|failure| {
                drop(writeln!(io::stderr(), "tenure: no figures for {}: {}", peer.label(), failure.message))
            })
            .ok()
    };
    let peers: Vec<Figures> = settings.backend.peers().iter().filter_map(run_peer).collect();
    if let Some(file) = &picture {
        files::write(file, |out| picture::draw(out, &name, &trace, &tenure))?;
    }
    let report = report::Report::new(name, settings, &trace, &tenure, &peers, pytorch_reserved_bytes);
    if arguments.json { output::print_json(&report) } else { output::print(&report.text()) }
}

/// The trace goes through a pipe, already read, so that reading it costs the allocator nothing.
fn run_in_process(
    itself: &[OsString],
    contender: Contender,
    settings: Settings,
    trace: &Trace,
) -> Result<Figures, Stop> {
    let words = [contender.to_possible_value(), settings.backend.to_possible_value()];
    let run = || -> io::Result<Result<Figures, Stop>> {
        let mut worker = Command::new(&itself[0])
            .args(&itself[1..])
            .arg("replay-worker")
            .args(words.iter().flatten().map(|word| word.get_name()))
            .arg(settings.device.to_string())
            .args(settings.limit.map(|limit| limit.to_string()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let sent = worker.stdin.take().map_or(Ok(()), |input| wire::send(trace, input));
        let ended = worker.wait_with_output()?;
        if !ended.status.success() {
            let message = format!(
                "the replay through {} ended with {}; memory may have run out",
                contender.label(),
                ended.status
            );
            return Ok(Err(Failure::negative(message).into()));
        }
        sent.and_then(|()| Ok(serde_json::from_slice(&ended.stdout)?))
    };
    run().unwrap_or_else(|error| {
        Err(Failure::bad_input(format!("cannot run a replay process: {error}")).into())
    })
}

pub fn run_worker(arguments: &WorkerArguments) -> Result<(), Failure> {
    let program = wire::receive(io::stdin().lock()).map_err(Failure::bad_input)?;
    let WorkerArguments { contender, backend, device, limit } = *arguments;
    output::print_json(&contender.measure(Settings { backend, device, limit }, &program))
}
