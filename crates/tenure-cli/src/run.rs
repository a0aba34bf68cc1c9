//! `tenure run`: any program, with its large blocks on the pool.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::failure::Failure;

/// The library that is preloaded into the program.
#[derive(Debug)]
pub enum Preload {
    /// It lies in this file.
    File(PathBuf),
    /// The command carries it.
    Bytes(&'static [u8]),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Hold the whole job within this much memory, and keep its idle blocks on disk: what its cgroup or machine has left
    /// (auto), a share of those (50%), or a size (4GiB)
    #[arg(long, value_name = "auto|PERCENT%|SIZE")]
    ram: Option<String>,
    /// The folder for those blocks, on a local disk
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// Record which lines hold the memory, for `tenure report FILE`
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Refuse memory before the job outgrows its cgroup, ulimit or machine (auto), a share of those (90%), or in each
    /// process's pool a size (4GiB)
    #[arg(long, value_name = "auto|PERCENT%|SIZE")]
    limit: Option<String>,
    /// Run the job with tenure and without, and print both times and peaks
    #[arg(long)]
    compare: bool,
    /// Print each process's figures to standard error when it ends
    #[arg(long)]
    report: bool,
    /// Record a trace for `tenure replay`; a child adds its process id to the name
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Also put PyTorch's CUDA tensors on tenure's pool, in a Python that has the package
    #[arg(long)]
    cuda: bool,
    /// A dynamically linked program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Returns only if the program cannot start, or after a comparison.
#[cfg(target_os = "linux")]
pub fn run(preload: &Preload, arguments: Arguments) -> Result<u8, Failure> {
    use tenure_runtime::launch::{self, Library, Options};

    let library = match preload {
        Preload::File(path) => Library::File(path),
        Preload::Bytes([]) => {
            return Err(Failure::bad_input("this command was built without the library that it preloads"));
        }
        Preload::Bytes(bytes) => Library::Bytes(bytes),
    };
    let Arguments { ram, spill_dir, profile, trace, limit, report, cuda, compare, command } = arguments;
    launch::run(&Options { profile, trace, limit, ram, spill_dir, report, cuda, compare }, &command, library)
        .map_err(|failure| Failure { status: failure.status, message: failure.message })
}

#[cfg(not(target_os = "linux"))]
pub fn run(_: &Preload, _: Arguments) -> Result<u8, Failure> {
    Err(Failure::bad_input("`tenure run` needs Linux"))
}
