//! The `tenure` command: arguments, tables and pictures. Internal: this Rust interface may change.

mod failure;
mod files;
mod firmware;
mod fit;
mod model_flags;
mod output;
mod plan;
mod progress;
mod replay;
mod report;
mod run;
mod svg;
mod verify;

use std::ffi::OsString;
use std::io::Write;

use clap::{Parser, Subcommand};

pub use fit::save as save_fitted;
pub use run::Preload;

/// What differs between the wheel's command and Cargo's.
#[derive(Debug)]
pub struct Installation {
    /// The command line that starts the command again.
    pub itself: Vec<OsString>,
    /// The library for `tenure run`.
    pub preload: Preload,
    /// The interpreter in which `tenure fit` looks for ONNX Runtime.
    pub python: std::path::PathBuf,
}

/// A tensor memory manager for machine-learning runtimes.
#[derive(Parser)]
#[command(
    name = "tenure",
    version,
    after_help = "Exit status: 0 success, 1 a negative answer, 2 bad input or usage."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run any program, unchanged, with its large blocks on the pool; limit it, or profile it
    Run(run::Arguments),
    /// Say where the memory went, from a profile, a trace or a PyTorch CUDA snapshot
    Report(report::Arguments),
    /// Run an allocation trace through tenure and through the system allocator
    Replay(replay::Arguments),
    /// Place a model's tensors, or buffers with known lifetimes, in the smallest arena
    Plan(Box<plan::Arguments>),
    /// Rewrite a model to run in less memory, in the stock runtime and with the same outputs
    Fit(fit::Arguments),
    /// Check that no two buffers of a plan collide
    Verify(verify::Arguments),
    /// One allocator's share of `replay`, in a process of its own
    #[command(hide = true)]
    ReplayWorker(replay::WorkerArguments),
}

/// Runs the command and returns its exit status.
pub fn run(installation: &Installation, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = match Arguments::try_parse_from(["tenure".into()].into_iter().chain(arguments)) {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let outcome = match arguments.command {
        Command::Run(arguments) => match run::run(&installation.preload, arguments) {
            Ok(status) => return status,
            Err(failure) => Err(failure),
        },
        Command::Report(arguments) => report::run(&arguments),
        Command::Replay(arguments) => replay::run(&installation.itself, &arguments),
        Command::Plan(arguments) => plan::run(&arguments),
        Command::Fit(arguments) => fit::run(&installation.python, &arguments),
        Command::Verify(arguments) => verify::run(&arguments),
        Command::ReplayWorker(arguments) => replay::run_worker(&arguments),
    };
    outcome.err().map_or(0, |failure| {
        let _ = writeln!(std::io::stderr(), "tenure: {}", failure.message);
        failure.status
    })
}
