//! A profile, with the files of the processes that its first one did not take in.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use tenure_profile::{Process, file, symbols};

use crate::job::{Job, Kind};

/// `input` is `None` where only the parts are there, as on a machine that had no rank 0.
pub fn read(path: &Path, input: Option<impl Read>) -> Result<Job, file::Error> {
    let real = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let (first, mut warnings) = (input.map(file::read).transpose()?, Vec::new());
    let is_whole = first.as_ref().is_none_or(|first| first.is_sealed);
    let own = first.into_iter().flat_map(|first| first.processes);
    let mut found: Vec<(Process, &PathBuf)> = own.map(|process| (process, &real)).collect();
    let size = |path: &Path| path.metadata().map_or(0, |it| it.len());
    let (parts, mut bytes) = (file::parts(&real), size(path));
    for (index, part) in parts.iter().enumerate() {
        bytes += size(part);
        if bytes > file::MAX_BYTES || found.len() >= file::MAX_PROCESSES {
            warnings.push(format!(
                "{} processes are left out: {}",
                parts.len() - index,
                file::Error::TooLarge
            ));
            break;
        }
        match file::open(part) {
            Ok(contents) => {
                found.extend(contents.processes.into_iter().take(1).map(|process| (process, part)))
            }
            Err(error) => warnings.push(format!("{} is left out: {error}", part.display())),
        }
    }
    // A job that was killed as it took a part in has it twice.
    let mut seen = HashSet::new();
    found.retain(|(process, _)| seen.insert((process.identity.pid, process.identity.start)));
    let has_own = found.first().is_some_and(|first| first.1 == &real);
    found[usize::from(has_own)..].sort_by_key(|(process, _)| process.identity.start);

    let mut job = Job { is_whole, ..Job::new(super::name(path), Kind::Profile, true) };
    let (mut notes, machine) = (BTreeSet::new(), file::machine());
    for (index, (mut process, path)) in found.into_iter().enumerate() {
        let changed = symbols::resolve(&mut process.stacks).into_iter();
        notes.extend(
            changed.map(|module| format!("{module} has changed or is gone, so its functions have no names")),
        );
        notes.extend(process.notes.iter().cloned());
        let pid = process.identity.pid;
        if process.ending.is_none() && process.machine == machine {
            job.running.extend(file::is_recording(pid, path).then_some(index));
            // A file that was cut short lacks the room that a recording leaves at its end.
            job.killed
                .extend((!file::is_running(pid) && (index > 0 || file::has_room(path))).then_some(index));
        }
        job.leaders.extend((index == 0).then_some(index));
        job.processes.push(process.into());
    }
    job.warnings = warnings.into_iter().chain(notes).collect();
    Ok(job)
}
