//! The files of a job: the first process's, and beside it a folder with one for each other process.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use tenure_profile::{Identity, Process, Record, file};

use crate::system;

/// A job may start workers without end. Of those that have finished, this many are kept.
const MOST_FINISHED: usize = 256;

pub struct Files {
    /// The first process's file.
    profile: PathBuf,
    /// This process's.
    own: PathBuf,
}

impl Files {
    /// The first process removes what an earlier job left, and refuses to replace any other file.
    pub fn new(profile: &Path, identity: &Identity, is_first: bool) -> io::Result<Self> {
        // A link goes on pointing to the file.
        let profile = fs::canonicalize(profile).unwrap_or_else(|_| profile.to_owned());
        if !is_first {
            let own = file::parts_of(&profile).join(format!("{}-{}.profile", identity.pid, identity.start));
            return Ok(Self { profile, own });
        }
        let mut start = Vec::new();
        if profile.exists() {
            File::open(&profile)?.take(file::MAGIC.len() as u64).read_to_end(&mut start)?;
        }
        if !file::MAGIC.starts_with(&start) {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "it exists, and is not a profile"));
        }
        let files = Self { own: profile.clone(), profile };
        let _ = fs::remove_file(&files.profile);
        files.remove_parts(file::parts(&files.profile).iter().filter(|part| !is_running(part)));
        Ok(files)
    }

    pub fn profile(&self) -> &Path {
        &self.profile
    }

    pub fn is_first(&self) -> bool {
        self.own == self.profile
    }

    /// Replaces this process's file with a summary, in one step.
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
        if self.is_first() {
            self.remove_parts(&taken)
        } else {
            self.retire(process)
        }
        Ok(())
    }

    fn replace(
        &self,
        process: &Process,
        write_rest: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> io::Result<File> {
        if !self.is_first() {
            let _ = fs::create_dir(file::parts_of(&self.profile));
        }
        let new = self.own.with_added_extension(format!("{}.new", process.identity.pid));
        let _ = fs::remove_file(&new);
        let write = || {
            let file = File::options().read(true).write(true).create_new(true).open(&new)?;
            let mut output = BufWriter::with_capacity(64 << 10, &file);
            file::write_header(&mut output)?;
            file::write_records(&mut output, process.records())?;
            write_rest(&mut output)?;
            output.flush()?;
            drop(output);
            fs::rename(&new, &self.own).map(|()| file)
        };
        write().inspect_err(|_| drop(fs::remove_file(&new)))
    }

    /// Copies the files of the processes that have ended, so that the job is one file.
    fn take_parts(&self, output: &mut BufWriter<&File>) -> io::Result<Vec<PathBuf>> {
        let mut taken = Vec::new();
        for part in file::parts(&self.profile).into_iter().take(file::MAX_PROCESSES - 1) {
            let has_room = output.stream_position()? < file::MAX_BYTES / 8;
            if let Ok(contents) = file::open(&part)
                && has_room
                && (contents.is_sealed || !is_running(&part))
            {
                file::write_records(output, contents.processes.iter().flat_map(Process::records))?;
                taken.push(part);
            }
        }
        Ok(taken)
    }

    fn remove_parts<'a>(&self, parts: impl IntoIterator<Item = &'a PathBuf>) {
        parts.into_iter().for_each(|part| drop(fs::remove_file(part)));
        let _ = fs::remove_dir(file::parts_of(&self.profile));
    }

    /// Puts the peak in the file's name, and removes the files with the lowest if there are too many.
    fn retire(&self, process: &Process) {
        let moments = process.accounts.iter().flat_map(|account| account.timeline().moments());
        let peak = moments.map(|moment| moment.bytes).max().unwrap_or(0);
        let _ = fs::rename(&self.own, self.own.with_extension(format!("{peak}.profile")));
        let peak_of = |part: &Path| Path::new(part.file_stem()?).extension()?.to_str()?.parse::<u64>().ok();
        let mut finished: Vec<_> =
            file::parts(&self.profile).into_iter().filter_map(|part| Some((peak_of(&part)?, part))).collect();
        finished.sort();
        finished.iter().rev().skip(MOST_FINISHED).for_each(|(_, part)| drop(fs::remove_file(part)));
    }
}

fn is_running(part: &Path) -> bool {
    let pid = || part.file_name()?.to_str()?.split_once('-')?.0.parse().ok();
    pid().is_some_and(system::is_running)
}
