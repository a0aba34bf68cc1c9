//! The start and the end of this process's profile.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tenure_os::per_process::PerProcess;
use tenure_os::standard_error::warn;
use tenure_os::worker::Worker;
use tenure_output::Output;
use tenure_profile::{Ending, Frame, Identity, Process, file};

use super::census::Reading;
use super::events::LANGUAGE;
use super::family::Family;
use super::files::Files;
use super::journal::Journal;
use super::language::Language;
use super::parts::PROFILE;
use super::recorder::Recorder;
use super::state::{RECORDER, record, with_recorder};
use super::{earlier, sampler, watcher};
use crate::job::{self, Job};
use crate::onset;
use tenure_os::reentry::inside;

static WATCHER: PerProcess<Worker<()>> = PerProcess::new();

/// A process that is to be profiled.
pub struct Subject<'a> {
    pub job: &'a Job,
    pub is_first: bool,
    /// Whether another process of the job counts this one among its descendants.
    pub is_child: bool,
    pub command: &'a str,
    pub language: &'static dyn Language,
    /// The profiler's thread calls this every few milliseconds.
    pub on_each_poll: fn(),
}

pub fn is_profiling() -> bool {
    with_recorder(|_| ()).is_some()
}

/// Returns the profile's path, which is another if a running job has this one, or `None` if it can be no profile. In a process
/// that has a profile, the new one is nested.
pub fn start(path: &Path, subject: &Subject<'_>) -> io::Result<Option<PathBuf>> {
    let path = std::path::absolute(path)?;
    if path.is_dir() {
        return Err(io::Error::new(
            io::ErrorKind::IsADirectory,
            format!("cannot write {}: it is a folder", path.display()),
        ));
    }
    let began = Instant::now();
    let identity = Identity {
        pid: std::process::id(),
        parent: std::os::unix::process::parent_id(),
        start: tenure_os::clock::date(),
        rank: subject.job.rank,
        command: Frame::clip(subject.command),
    };
    let files = match files(&path, subject.is_first, &identity) {
        Ok(Some(files)) => files,
        Ok(None) => {
            warn(&format!(
                "cannot write {}: a profile must be a regular file; the job goes on without one",
                path.display()
            ));
            return Ok(None);
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            let own = job::own_name(&path);
            warn(&format!("{error}, so this one records to {}", own.display()));
            return start(&own, subject);
        }
        Err(error) => return Err(error),
    };
    inside(|| {
        let mut process = Process::new(identity);
        process.machine = file::machine();
        let family = (!subject.is_child).then(|| Family::new(files.profile().to_owned()));
        let (journal, reading) = (Journal::new(process, began, files)?, Reading::take());
        if is_profiling() {
            with_recorder(|recorder| {
                recorder.journal.nest(journal);
                reading.inspect(|reading| recorder.take_census(reading, None));
            });
            return Ok(Some(path));
        }
        let mut recorder = Recorder::new(journal, subject.language);
        reading.inspect(|reading| recorder.take_census(reading, None));
        LANGUAGE.get_or_init(|| subject.language);
        sampler::set_on(true);
        RECORDER.set(recorder);
        // Without the thread there are fewer samples of RSS, and mapped pages count for no line.
        let worker = subject.job.has_threads.then(|| watcher::start(subject.on_each_poll, family)).flatten();
        worker.into_iter().for_each(|worker| WATCHER.set(worker));
        Ok(Some(path))
    })
}

fn files(path: &Path, is_first: bool, identity: &Identity) -> io::Result<Option<Files>> {
    if path.exists() && !path.is_file() {
        return Ok(None);
    }
    if !is_first {
        // Only the first process has an earlier file to spare.
        onset::begin();
        return Ok(Some(Files::of_other(path, identity)));
    }
    let output = Output::claim(path, PROFILE, &[])?;
    if output.is_stream() {
        return Ok(None);
    }
    earlier::check_ended(&output)?;
    Ok(Some(Files::of_first(output)))
}

/// Takes a last census, and records no more. False if nothing was being recorded.
pub fn stop() -> bool {
    if record(|recorder| recorder.is_stopped = true).is_none() {
        return false;
    }
    sampler::set_on(false);
    WATCHER.take().map(Worker::join);
    inside(|| watcher::look(None));
    true
}

/// Writes the innermost profile for the last time, if it is a nested one. The rest go on.
pub fn finish_nested(ending: Ending) {
    inside(|| {
        watcher::look(None);
        let take = |recorder: &mut Recorder| {
            recorder.census.forget_innermost();
            Some((recorder.journal.take_innermost()?, recorder.language))
        };
        with_recorder(take)
            .flatten()
            .into_iter()
            .for_each(|(journal, language)| seal(journal, ending, language));
    });
}

fn seal(mut journal: Journal, ending: Ending, language: &dyn Language) {
    journal.inner.take().into_iter().for_each(|inner| seal(*inner, ending, language));
    journal.finish(ending, |process| language.complete(process)).inspect(|text| warn(text));
}

/// Writes the file for the last time.
pub fn finish(ending: Ending) {
    // Held to the end, so that the process does not exit while another thread is writing.
    static FINISHING: PerProcess<()> = PerProcess::new();
    inside(|| {
        let _finishing = RECORDER.was_set().then(|| FINISHING.entry());
        let Some(Recorder { journal, language, .. }) = RECORDER.take() else { return };
        sampler::set_on(false);
        seal(journal, ending, language);
    });
}

/// Ends the file at once, as far as that is safe in a signal's handler.
pub fn abandon(status: u8) {
    // The watcher holds the lock only briefly, but this very thread may have been interrupted with it.
    for _ in 0..1000 {
        match RECORDER.try_lock() {
            Some(mut recorder) => {
                return recorder.iter_mut().for_each(|recorder| {
                    recorder.is_stopped = true;
                    recorder.journal.abandon(status);
                });
            }
            None if RECORDER.was_set() => std::thread::yield_now(),
            None => return,
        }
    }
}
