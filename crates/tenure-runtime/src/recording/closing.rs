use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use tenure::{ByteSize, Pool};
use tenure_os::per_process::PerProcess;
use tenure_os::process::Status;
use tenure_os::standard_error::{self, warn};
use tenure_os::termination;
use tenure_output::{Kind, Output};
use tenure_profile::{Ending, Process};

use super::summary::{spilling, summary};
use super::trace_file::{self, Recording};
use crate::hooks::framework::{self, FRAMEWORKS, MALLOC};
use crate::hooks::torch_cuda;
use crate::job::{self, Job};
use crate::{onset, pool, profile};
use tenure_os::reentry::inside;

/// A name in these folders stands for a stream, such as /dev/stdout. No file belongs beside it.
const STREAM_FOLDERS: [&str; 3] = ["/dev", "/dev/fd", "/proc/self/fd"];

static CURRENT: PerProcess<Closing> = PerProcess::new();
static BUFFERS: AtomicU64 = AtomicU64::new(0);

struct Closing {
    pool: &'static Pool,
    has_python: bool,
    report: bool,
    trace: Option<(PathBuf, Recording)>,
    /// A child that adds next to nothing to these counts, such as a helper of `multiprocessing`, leaves nothing.
    work_if_idle: Option<Work>,
}

#[derive(Clone, Copy)]
struct Work {
    tensors: u64,
    other_bytes: u64,
}

impl Work {
    fn now() -> Self {
        let other = MALLOC.usage();
        let blocks = FRAMEWORKS.iter().map(|it| it.usage().allocations).sum::<u64>() + BUFFERS.load(Relaxed);
        Self { tensors: blocks.saturating_sub(other.allocations), other_bytes: other.allocated_bytes }
    }

    fn is_near(self, earlier: Self) -> bool {
        self.tensors <= earlier.tensors && self.other_bytes < earlier.other_bytes + Process::LEAST_WORK_BYTES
    }
}

/// Notes a buffer that the program takes from a pool itself, past every hook.
pub fn note_buffer() {
    onset::begin();
    BUFFERS.fetch_add(1, Relaxed);
}

/// Refuses a job's trace and profile before either is touched. Returns whether either holds an earlier run.
pub fn check_outputs(job: &Job, arguments: &[impl AsRef<Path>]) -> io::Result<bool> {
    // Any word may name a file that the program reads, as may what follows its `=`.
    let value = |word: &Path| Some(PathBuf::from(word.to_str()?.split_once('=')?.1));
    let words = arguments.iter().map(AsRef::as_ref).chain([Path::new("/dev/stdin")]);
    let inputs: Vec<_> = words.flat_map(|word| [Some(word.to_owned()), value(word)]).flatten().collect();
    let claim = |path: Option<&Path>, kind| path.map(|path| Output::claim(path, kind, &inputs)).transpose();
    let profile = job.profile.as_deref().filter(|_| job.is_first_rank);
    let outputs = [claim(job.trace.as_deref(), Kind::TRACE)?, claim(profile, profile::PROFILE)?];
    Ok(outputs.iter().flatten().any(Output::has_content))
}

/// Asks for a report, a trace or both, besides what this process has asked for already.
pub fn open(report: bool, trace: Option<&Path>, is_child: bool, has_python: bool) -> io::Result<()> {
    static OPENED_IN: AtomicU32 = AtomicU32::new(0);
    let pool = pool::get().map_err(io::Error::other)?;
    if is_child {
        onset::begin();
    }
    if ![0, std::process::id()].contains(&OPENED_IN.swap(std::process::id(), Relaxed)) {
        pool.reset_peaks();
        FRAMEWORKS.iter().for_each(|framework| framework.reset_counts());
    }
    let work_if_idle = is_child.then(Work::now);
    let mut current = CURRENT.entry();
    let closing = current.get_or_insert(Closing { pool, has_python, report, trace: None, work_if_idle });
    closing.report |= report;
    if let Some(path) = trace.filter(|_| closing.trace.is_none()) {
        closing.trace = start_trace(pool, path, is_child)?;
    }
    Ok(())
}

fn start_trace(pool: &Pool, path: &Path, is_child: bool) -> io::Result<Option<(PathBuf, Recording)>> {
    let start = |path: PathBuf| {
        let recording = Recording::start(pool, Output::claim(&path, Kind::TRACE, &[])?.grow()?)?;
        io::Result::Ok((path, recording))
    };
    let is_stream = path.parent().is_some_and(|folder| STREAM_FOLDERS.map(Path::new).contains(&folder));
    let own = (!is_stream).then(|| job::own_name(path));
    if is_child {
        // It may run as another user, or after the folder is gone. That must not stop it.
        return Ok(own.and_then(|own| start(own).inspect_err(|error| warn(&error.to_string())).ok()));
    }
    match (start(path.to_owned()), own) {
        // Such as another rank, which was started with the same settings.
        (Err(error), Some(own)) if error.kind() == io::ErrorKind::WouldBlock => {
            warn(&format!("{error}, so this one records to {}", own.display()));
            start(own).map(Some)
        }
        (outcome, _) => outcome.map(Some),
    }
}

/// Marks the end of one iteration.
pub fn step() {
    onset::begin();
    profile::step();
    CURRENT.with(|closing| closing.trace.iter().for_each(|(_, recording)| recording.step()));
}

/// Finishes everything before `SIGTERM` ends the process, unless the program handles that signal.
pub fn finish_when_terminated() {
    termination::run_first(|| {
        profile::finish(Ending::Terminated);
        close();
    });
}

/// Called as the process exits. Without a status, the profile is finished later.
pub fn finish(status: Option<u8>) {
    inside(onset::stop_watching);
    if let Some(status) = status {
        profile::stop();
        profile::finish(Ending::Status(status));
    }
    if CURRENT.was_set() {
        termination::run_apart(close);
    }
    termination::end_if_signalled();
}

fn close() {
    // Held to the end, so that the process does not exit while another thread is closing.
    let mut current = CURRENT.lock();
    let Some(closing) = current.as_mut().and_then(|current| current.take()) else { return };
    let is_idle = closing.work_if_idle.is_some_and(|before| Work::now().is_near(before));
    let mut text = String::new();
    if closing.report && !is_idle {
        let figures = summary(&closing.pool.stats(), framework::usages(closing.has_python));
        text += &format!("tenure, process {}: {figures}\n", std::process::id());
        for pool in torch_cuda::pools() {
            text += &format!("  {}: {}\n", pool.place(), summary(&pool.stats(), []));
        }
        text.extend(closing.pool.spill_stats().map(|stats| format!("  {}\n", spilling(&stats))));
        text.extend(
            Status::own()
                .bytes("VmHWM")
                .map(|bytes| format!("  whole process: peak RSS {}\n", ByteSize(bytes))),
        );
    }
    if let Some((path, recording)) = closing.trace {
        match recording.finish() {
            _ if is_idle => drop(std::fs::remove_file(path)),
            Ok(()) if closing.report => text += &format!("  trace: {}\n", path.display()),
            Ok(()) => {}
            Err(error) if error.kind() == trace_file::SPARED => {
                text += &format!("tenure: warning: {}\n", onset::notice(&path))
            }
            Err(error) => text += &format!("tenure: cannot write {}: {error}\n", path.display()),
        }
    }
    // One write, so that the reports of several processes do not mix.
    standard_error::report(&text);
}
