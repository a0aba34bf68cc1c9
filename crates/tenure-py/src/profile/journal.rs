//! Keeps a process's records both in memory and in its file.

use std::io;
use std::time::{Duration, Instant};

use tenure_profile::{Change, Ending, Process, Record, Resident, file};

use super::files::Files;
use super::mapping::Mapping;
use crate::system;

/// The room for records after a summary. It starts small, for the sake of short-lived workers, and
/// doubles. The most is small enough to count little in RSS.
const ROOM: [usize; 2] = [16 << 10, 2 << 20];
/// A larger record goes into a new summary.
const LARGEST_RECORD: usize = 4096;
const SMALL_BYTES: u64 = 4096;

enum State {
    /// A child that never allocates, such as a helper of `multiprocessing`, leaves no file.
    Dormant,
    Open(Mapping),
    Failed,
}

pub struct Journal {
    process: Process,
    start: Instant,
    files: Files,
    state: State,
    room: usize,
    tick: Duration,
    /// Why the file ended early, until that has been said.
    warning: Option<String>,
}

impl Journal {
    /// A full disk is no error here: it ends the file, as it would later.
    pub fn new(process: Process, files: Files) -> io::Result<Self> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let (start, tick) = (Instant::now(), Duration::ZERO);
        let mut journal =
            Self { process, start, files, state: State::Dormant, room: ROOM[0], tick, warning: None };
        match if journal.files.is_first() { journal.summarise() } else { Ok(()) } {
            Err(error) if matches!(error.kind(), FileTooLarge | QuotaExceeded | StorageFull) => {
                journal.fail(&error)
            }
            other => other?,
        }
        Ok(journal)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Microseconds since the start.
    #[inline]
    pub fn now(&self) -> u64 {
        let elapsed = self.start.elapsed();
        elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())
    }

    #[inline]
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    #[inline]
    pub fn change(&mut self, change: Change) {
        let delay = self.delay(change.bytes.unsigned_abs());
        if let Err(invalid) = self.process.change(delay, change) {
            return self.fail(&invalid);
        }
        let mut buffer = [0; file::CHANGE_BYTES];
        let is_written = match &mut self.state {
            State::Open(mapping) => mapping.append(file::encode_change(delay, change, &mut buffer)),
            State::Dormant => false,
            State::Failed => true,
        };
        if !is_written {
            self.make_room();
        }
    }

    pub fn add(&mut self, record: Record) {
        if let Err(invalid) = self.process.apply(&record) {
            return self.fail(&invalid);
        }
        let is_written = match &mut self.state {
            State::Open(mapping) => {
                file::encode(&record, &mut [0; LARGEST_RECORD]).is_some_and(|bytes| mapping.append(bytes))
            }
            State::Dormant => !matches!(record, Record::Refusal(_)),
            State::Failed => true,
        };
        if !is_written {
            self.make_room();
        }
    }

    /// Notes that the process still lives, if nothing else has said so for a while.
    pub fn beat(&mut self) {
        if self.now() >= self.process.duration() + Resident::LONGEST_GAP {
            self.add(Record::Clock(self.now(), self.process.steps));
        }
    }

    /// The time since the last change. The exact clock would be a fifth of the cost of a small block, so
    /// those read it only when the coarse one has ticked.
    #[inline]
    fn delay(&mut self, bytes: u64) -> u64 {
        let tick = system::coarse_time();
        let has_ticked = std::mem::replace(&mut self.tick, tick) != tick;
        if has_ticked || bytes > SMALL_BYTES { self.now().saturating_sub(self.process.time) } else { 0 }
    }

    /// Writes a summary, which holds the record that did not fit.
    #[cold]
    fn make_room(&mut self) {
        if let Err(error) = self.summarise() {
            self.fail(&error);
        }
    }

    /// Returns a warning, if one is due.
    pub fn finish(mut self, ending: Ending) -> Option<String> {
        self.add(Record::End(self.now(), ending));
        if matches!(self.state, State::Open(_))
            && let Err(error) = self.files.seal(&self.process)
        {
            self.fail(&error);
        }
        self.warning
    }

    #[cold]
    fn summarise(&mut self) -> io::Result<()> {
        let file = self.files.summarise(&self.process)?;
        self.state = State::Open(Mapping::extend(&file, self.room)?);
        self.room = (2 * self.room).min(ROOM[1]);
        Ok(())
    }

    #[cold]
    fn fail(&mut self, cause: &dyn std::error::Error) {
        let has_news = match std::mem::replace(&mut self.state, State::Failed) {
            // Workers come and go, and each would say it again.
            State::Dormant => self.files.is_first(),
            State::Open(_) => true,
            State::Failed => false,
        };
        if has_news {
            let path = self.files.profile().display();
            self.warning =
                Some(format!("cannot write {path}: {cause}; the profile ends here, and the job goes on"));
        }
    }
}
