//! The files of the processes that do not lead their job.

use std::fs;
use std::path::{Path, PathBuf};

use tenure_output::Kind;
use tenure_profile::file;

pub const PROFILE: Kind = Kind { noun: "a profile", recognises: file::is_profile };

/// The folder goes too, if nothing else is in it.
pub fn remove_parts(profile: &Path, parts: &[PathBuf]) {
    let ours = parts.iter().filter(|part| file::is_profile(part).unwrap_or(false));
    ours.for_each(|part| drop(fs::remove_file(part)));
    let _ = fs::remove_dir(file::parts_of(profile));
}

pub fn is_running(part: &Path) -> bool {
    file::pid_of(part).is_some_and(tenure_os::process::is_running)
}
