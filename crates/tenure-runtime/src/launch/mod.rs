//! Starts a program under tenure, for `tenure run` and `python -m tenure`. The settings travel in the environment.

mod compare;
mod failure;
mod library;
mod program;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::Command;

use tenure::ByteSize;
use tenure_os::standard_error::warn;

use crate::job::{self, Job};
use crate::pressure::Share;
use crate::{ram, recording};
pub use failure::Failure;
pub use library::Library;

#[derive(Default)]
pub struct Options {
    pub profile: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub limit: Option<String>,
    pub ram: Option<String>,
    pub spill_dir: Option<PathBuf>,
    pub report: bool,
    pub cuda: bool,
    pub compare: bool,
}

/// Becomes the program. With `compare`, it returns the first exit status that is not 0.
pub fn run(options: &Options, words: &[OsString], library: Library<'_>) -> Result<u8, Failure> {
    let (name, arguments) = words.split_first().ok_or_else(|| Failure::usage("give a program to run"))?;
    let [mut command, mut plain] = [(); 2].map(|()| {
        let mut command = Command::new(name);
        command.args(arguments);
        tenure_os::family::keep_ignored_signals(&mut command);
        command
    });
    configure(&mut command, options, words)?;
    if let Some(obstacle) = program::obstacle(name) {
        warn(&format!("{} {obstacle}, so it runs without tenure", name.display()));
    }
    match library.preload_list() {
        Ok(list) => _ = command.env("LD_PRELOAD", list),
        Err(error) => warn(&format!("the pool cannot serve malloc: {error}")),
    }
    if options.compare {
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TENURE_")) {
            plain.env_remove(name);
        }
        return compare::run(command, plain);
    }
    let error = command.exec();
    Err(Failure::to_start(&command, &error))
}

/// Checks the settings, since the program could only ignore a bad one.
fn configure(command: &mut Command, options: &Options, words: &[OsString]) -> Result<(), Failure> {
    command.env("TENURE_INSTALL", "1");
    command.env(job::VARIABLE, format!("{},{}", std::process::id(), tenure_os::clock::date()));
    for (variable, is_on) in [("TENURE_REPORT", options.report), ("TENURE_CUDA", options.cuda)] {
        command.envs(is_on.then_some((variable, "1")));
    }
    let inherited = env::var("TENURE_LIMIT").ok().filter(|limit| !limit.is_empty());
    match options.limit.as_ref().or(inherited.as_ref()) {
        Some(limit) if Share::is_meant(limit) => {
            Share::parse("limit", limit).map_err(Failure::usage)?;
            command.env(Share::VARIABLE, limit).env_remove("TENURE_LIMIT");
        }
        Some(limit) => {
            let size: ByteSize =
                limit.parse().map_err(|error| Failure::usage(format!("bad limit: {error}")))?;
            tenure::PoolBuilder::default().limit(size.0 as usize).build().map_err(Failure::usage)?;
            command.env("TENURE_LIMIT", limit).env_remove(Share::VARIABLE);
        }
        None => {}
    }
    configure_ram(command, options)?;
    match crate::pool::settings() {
        Err(tenure::Error::Setting { name, .. }) if name == "TENURE_LIMIT" || name == ram::VARIABLE => {}
        other => drop(other.map_err(Failure::usage)?),
    }
    let mut job = Job::from_env();
    let outputs = [
        ("TENURE_TRACE", &options.trace, &mut job.trace),
        ("TENURE_PROFILE", &options.profile, &mut job.profile),
    ];
    for (variable, option, path) in outputs {
        // A shell script may change its folder.
        *path = option.as_ref().or(path.as_ref()).map(path::absolute).transpose().map_err(Failure::usage)?;
        command.envs(path.iter().map(|path| (variable, path)));
    }
    recording::check_outputs(&job, words).map(drop).map_err(Failure::usage)
}

/// The size and the folder are chosen once, for all of the job's processes.
fn configure_ram(command: &mut Command, options: &Options) -> Result<(), Failure> {
    let Some(size) =
        options.ram.clone().or_else(|| Some(job::setting(ram::VARIABLE)?.to_string_lossy().into_owned()))
    else {
        return options.spill_dir.as_ref().map_or(Ok(()), |_| Err(Failure::usage("--spill-dir needs --ram")));
    };
    let bytes = ram::parse(&size).map_err(Failure::usage)?;
    let folder = options.spill_dir.clone().or_else(|| job::setting(ram::FOLDER_VARIABLE).map(PathBuf::from));
    let builder =
        folder.into_iter().fold(tenure::PoolBuilder::default().ram(bytes), tenure::PoolBuilder::spill_dir);
    let folder = builder.check_spill_dir().map_err(Failure::usage)?;
    command.env(ram::VARIABLE, bytes.to_string()).env(ram::FOLDER_VARIABLE, folder);
    Ok(())
}
