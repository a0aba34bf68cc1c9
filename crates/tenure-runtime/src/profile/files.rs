//! The files of a job: the first process's, and beside it a folder with one for each other process.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tenure_output::Output;
use tenure_profile::{Identity, Process, Record, file};

use super::earlier::Earlier;
use super::parts::{PROFILE, is_running, remove_parts};

/// A job may start workers without end. Of those that have finished, this many are kept.
const MOST_FINISHED: usize = 256;

pub struct Files {
    /// The first process's file.
    profile: PathBuf,
    role: Role,
}

enum Role {
    /// With what an earlier job left, until that has made way.
    First(Output, Option<Earlier>),
    /// With its own file.
    Other(PathBuf),
}

impl Files {
    pub fn of_first(output: Output) -> Self {
        let earlier = Earlier::find(&output);
        Self { profile: output.path().to_owned(), role: Role::First(output, Some(earlier)) }
    }

    pub fn of_other(profile: &Path, identity: &Identity) -> Self {
        let profile = fs::canonicalize(profile).unwrap_or_else(|_| profile.to_owned());
        let own = file::parts_of(&profile).join(format!("{}-{}.profile", identity.pid, identity.start));
        Self { profile, role: Role::Other(own) }
    }

    pub fn profile(&self) -> &Path {
        &self.profile
    }

    pub fn is_first(&self) -> bool {
        matches!(self.role, Role::First(..))
    }

    /// Whether this process would replace an earlier job's profile.
    pub fn is_occupied(&self) -> bool {
        matches!(&self.role, Role::First(output, Some(_)) if output.has_content())
    }

    /// Whether other processes have begun to record, beside an earlier job's profile.
    pub fn has_new_parts(&self) -> bool {
        let Role::First(_, Some(earlier)) = &self.role else { return false };
        !file::parts(&self.profile).iter().all(|part| earlier.has_part(part))
    }

    /// Clears away what an earlier job left. Returns where its profile is now, if that was worth keeping.
    pub fn make_way(&mut self) -> io::Result<Option<PathBuf>> {
        let Role::First(_, earlier) = &mut self.role else { return Ok(None) };
        earlier.take().map_or(Ok(None), Earlier::make_way)
    }

    /// Replaces this process's file with a summary.
    pub fn summarise(&self, process: &Process) -> io::Result<File> {
        self.replace(process, |_| Ok(()))
    }

    /// Writes the file for the last time.
    pub fn seal(&self, process: &Process) -> io::Result<()> {
        let mut taken = Vec::new();
        self.replace(process, |output| {
            if self.is_first() {
                taken = self.take_parts(output)?;
            }
            file::write_records(output, [Record::Seal])
        })?;
        match &self.role {
            Role::First(..) => remove_parts(&self.profile, &taken),
            Role::Other(own) => self.retire(own, process),
        }
        Ok(())
    }

    fn replace(
        &self,
        process: &Process,
        write_rest: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let write = |output: &mut dyn Write| {
            file::write_header(output)?;
            file::write_records(output, process.records())?;
            write_rest(output)
        };
        match &self.role {
            Role::First(output, _) => output.write(write),
            Role::Other(own) => {
                let _ = fs::create_dir(file::parts_of(&self.profile));
                Output::companion(own, PROFILE, &self.profile)?.write(write)
            }
        }
    }

    /// Copies the files of the processes that have ended, so that the job is one file.
    fn take_parts(&self, output: &mut dyn Write) -> io::Result<Vec<PathBuf>> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        for part in file::parts(&self.profile).into_iter().take(file::MAX_PROCESSES - 1) {
            if bytes < file::MAX_BYTES / 8
                && let Ok(contents) = file::open(&part)
                && (contents.is_sealed || !is_running(&part))
            {
                let mut records = Vec::new();
                file::write_records(&mut records, contents.processes.iter().flat_map(Process::records))?;
                output.write_all(&records)?;
                bytes += records.len() as u64;
                taken.push(part);
            }
        }
        Ok(taken)
    }

    /// Puts the peak in the file's name, and removes the files with the lowest if there are too many.
    fn retire(&self, own: &Path, process: &Process) {
        let _ = fs::rename(own, own.with_extension(format!("{}.profile", process.growth())));
        let peak_of = |part: &Path| Path::new(part.file_stem()?).extension()?.to_str()?.parse::<u64>().ok();
        let mut finished: Vec<_> =
            file::parts(&self.profile).into_iter().filter_map(|part| Some((peak_of(&part)?, part))).collect();
        finished.sort();
        finished.iter().rev().skip(MOST_FINISHED).for_each(|(_, part)| drop(fs::remove_file(part)));
    }
}
