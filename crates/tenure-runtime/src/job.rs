//! Which process leads a job, and so writes the trace and the profile under the names that were given.
//!
//! The first that gets to work does. A shell script may start several, and a program may replace itself with `exec`.
//! Such a process leads only if the job has recorded nothing yet.

use std::env;
use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tenure_os::process::is_running;
use tenure_profile::file;

/// `TENURE_INSTALL` has this value once a process leads, if that can change its children's environment.
const CHILD: &str = "child";
/// The id of the launched or leading process, and the job's start in microseconds.
pub const VARIABLE: &str = "TENURE_JOB";

/// A variable's value, unless that means off.
pub fn setting(variable: &str) -> Option<OsString> {
    env::var_os(variable).filter(|value| !value.is_empty() && value != "0")
}

/// What the environment says of this process's job.
#[derive(Clone)]
pub struct Job {
    leader: u32,
    pub start: Option<u64>,
    has_leader: bool,
    pub trace: Option<PathBuf>,
    pub profile: Option<PathBuf>,
    pub report: bool,
    pub rank: Option<u32>,
    /// Ranks that were each started with the same profile leave it to rank 0.
    pub is_first_rank: bool,
    /// Whether the runtime may have threads.
    pub has_threads: bool,
}

impl Job {
    pub fn from_env() -> Self {
        let text = |name| env::var(name).unwrap_or_default();
        let (job, rank) = (text(VARIABLE), text("RANK"));
        let (leader, start) = job.split_once(',').unwrap_or_default();
        Self {
            leader: leader.parse().unwrap_or(0),
            start: start.parse().ok(),
            has_leader: text("TENURE_INSTALL") == CHILD,
            trace: setting("TENURE_TRACE").map(PathBuf::from),
            profile: setting("TENURE_PROFILE").map(PathBuf::from),
            report: setting("TENURE_REPORT").is_some(),
            rank: rank.parse().ok(),
            is_first_rank: ["", "0"].contains(&&*rank) || env::var_os("WORLD_SIZE").is_none(),
            has_threads: !text("TENURE_DECAY").eq_ignore_ascii_case("off"),
        }
    }

    /// Whether this is the process that the launcher started, or that has led since.
    pub fn is_launched(&self) -> bool {
        self.leader == std::process::id()
    }

    /// Whether another process leads.
    pub fn follows(&self) -> bool {
        self.has_leader && !self.is_launched() || self.start.is_some_and(|start| self.has_recorded(start))
    }

    fn has_recorded(&self, start: u64) -> bool {
        match (&self.profile, &self.trace) {
            (Some(profile), _) => has_profiled(profile, start),
            (None, Some(trace)) => has_traced(trace, start).unwrap_or(false),
            (None, None) => false,
        }
    }

    /// While the result lives, the job's other processes wait to ask who leads. It waits a second at most, since a user
    /// may have locked the folder too.
    pub fn take_turn(&self) -> Option<File> {
        let folder = File::open(self.profile.as_ref().or(self.trace.as_ref())?.parent()?).ok()?;
        let deadline = Instant::now() + Duration::from_secs(1);
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        Some(folder)
    }
}

fn has_profiled(profile: &Path, start: u64) -> bool {
    let Some(contents) = profile.is_file().then(|| file::open(profile).ok()).flatten() else { return false };
    let Some(first) = contents.processes.first().filter(|first| first.identity.start >= start) else {
        return false;
    };
    !contents.is_sealed && first.identity.pid != std::process::id() && is_running(first.identity.pid)
        || contents.processes.iter().any(|process| process.has_worked())
        || !file::parts(profile).is_empty()
}

fn has_traced(trace: &Path, start: u64) -> Option<bool> {
    let file = trace.is_file().then(|| File::open(trace))?.ok()?;
    let written = file.metadata().ok()?.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(written.as_micros() >= start.into() && BufReader::new(file).split(b'\n').nth(1).is_some())
}

/// For a process that must not write `path` itself.
pub fn own_name(path: &Path) -> PathBuf {
    let numbered = path.with_extension("").with_added_extension(std::process::id().to_string());
    numbered.with_added_extension(path.extension().unwrap_or_default())
}
