//! What an earlier job left under the same name.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tenure_output::Output;
use tenure_profile::{Ending, Process, file};

use super::parts::{PROFILE, is_running, remove_parts};

/// A job may be killed and restarted without end. The last of these copies is then used again.
const MOST_COPIES: usize = 100;

pub struct Earlier {
    profile: PathBuf,
    parts: Vec<PathBuf>,
    was_killed: bool,
}

impl Earlier {
    pub fn find(output: &Output) -> Self {
        let profile = output.path().to_owned();
        // Ranks of this job may have started first.
        let parts: Vec<_> = file::parts(&profile).into_iter().filter(|part| !is_running(part)).collect();
        Self { was_killed: output.has_content() && was_killed(&profile, &parts), profile, parts }
    }

    pub fn has_part(&self, part: &PathBuf) -> bool {
        self.parts.contains(part)
    }

    /// Removes its parts. A killed job's profile is the one that matters, so that is copied first, and its
    /// parts follow. Returns the copy's path.
    pub fn make_way(self) -> io::Result<Option<PathBuf>> {
        let copy = self.was_killed.then(|| self.keep()).transpose()?;
        remove_parts(&self.profile, &self.parts);
        Ok(copy)
    }

    fn keep(&self) -> io::Result<PathBuf> {
        let numbered = |number: usize| {
            let path = self.profile.with_extension("").with_added_extension(format!("killed-{number}"));
            path.with_added_extension(self.profile.extension().unwrap_or_default())
        };
        let is_free = |path: &PathBuf| path.symlink_metadata().is_err() && !file::parts_of(path).exists();
        let path = (1..MOST_COPIES).map(numbered).find(is_free).unwrap_or_else(|| numbered(MOST_COPIES));
        let copy = Output::companion(&path, PROFILE, &self.profile)?;
        copy.write(|output| io::copy(&mut File::open(&self.profile)?, output).map(drop))?;
        remove_parts(&path, &file::parts(&path));
        let folder = file::parts_of(&path);
        for part in &self.parts {
            fs::create_dir_all(&folder)?;
            fs::rename(part, folder.join(part.file_name().unwrap_or_default()))?;
        }
        Ok(path)
    }
}

/// Fails if another job is still recording there.
pub fn check_ended(output: &Output) -> io::Result<()> {
    let path = output.path().display();
    let is_mapped = |first: &Process| file::is_recording(first.identity.pid, output.path());
    if file::open(output.path()).is_ok_and(|it| !it.is_sealed && it.processes.first().is_some_and(is_mapped))
    {
        let message = format!("cannot write {path}: another process is recording to it");
        return Err(io::Error::new(io::ErrorKind::WouldBlock, message));
    }
    Ok(())
}

/// Whether the job recorded something, and was then ended by a signal or by want of memory. A launcher or a
/// handler may have turned that into an exit status.
fn was_killed(profile: &Path, parts: &[PathBuf]) -> bool {
    // One that cannot be judged is kept.
    let Ok(contents) = file::open(profile) else { return true };
    let has_suffered = |process: &Process| process.ending.is_none() || process.refusal.is_some();
    let others = parts.iter().filter_map(|part| file::open(part).ok()).flat_map(|part| part.processes);
    (!parts.is_empty() || contents.processes.iter().any(Process::has_worked))
        && match contents.processes.first().and_then(|first| first.ending) {
            Some(Ending::Status(0)) => false,
            Some(Ending::Status(..128) | Ending::Exception) => {
                contents.processes.iter().any(has_suffered) || others.into_iter().any(|it| has_suffered(&it))
            }
            _ => true,
        }
}
