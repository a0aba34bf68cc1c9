//! A profile, with the files of the processes that its first one did not take in.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use tenure_profile::file;

use crate::job::{Job, Kind};

pub fn read(path: &Path, input: impl Read) -> Result<Job, file::Error> {
    let first = file::read(input)?;
    let (mut processes, mut warnings) = (first.processes, Vec::new());
    let size = |path: &Path| path.metadata().map_or(0, |it| it.len());
    let (parts, mut bytes) = (file::parts(&path.canonicalize().unwrap_or(path.to_owned())), size(path));
    for (index, part) in parts.iter().enumerate() {
        bytes += size(part);
        if bytes > file::MAX_BYTES || processes.len() >= file::MAX_PROCESSES {
            warnings.push(format!(
                "{} processes are left out: {}",
                parts.len() - index,
                file::Error::TooLarge
            ));
            break;
        }
        match file::open(part) {
            Ok(contents) => processes.extend(contents.processes.into_iter().take(1)),
            Err(error) => warnings.push(format!("{} is left out: {error}", part.display())),
        }
    }
    // A job that was killed as it took a part in has it twice.
    let mut seen = HashSet::new();
    processes.retain(|process| seen.insert((process.identity.pid, process.identity.start)));
    if let Some((_, others)) = processes.split_first_mut() {
        others.sort_by_key(|process| process.identity.start);
    }
    Ok(Job {
        file: super::name(path),
        kind: Kind::Profile,
        has_clock: true,
        is_whole: first.is_sealed,
        processes,
        warnings,
    })
}
