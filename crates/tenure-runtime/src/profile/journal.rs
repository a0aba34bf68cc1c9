//! Keeps a process's records both in memory and in its file.

use std::io;
use std::time::{Duration, Instant};

use tenure_os::clock;
use tenure_os::mapped_file::MappedFile;
use tenure_profile::{Change, Ending, Frame, Place, Process, Record, Resident, Role, StackId, file};

use super::files::Files;
use crate::onset;

/// The room for records after a summary. It starts small, for the sake of short-lived workers, and
/// doubles. The most is small enough to count little in RSS.
const ROOM: [usize; 2] = [16 << 10, 2 << 20];
const SMALL_BYTES: u64 = 4096;

enum State {
    /// A child that does no work, such as a helper of `multiprocessing`, leaves no file. The first process
    /// leaves an earlier profile alone until the job [has got to work](onset).
    Dormant,
    Open(MappedFile),
    Failed,
}

pub struct Journal {
    process: Process,
    start: Instant,
    files: Files,
    state: State,
    room: usize,
    tick: Duration,
    /// What has happened to the file, until that has been said.
    warning: Option<String>,
    /// A profile that was started later. It has the same stacks, and only the blocks that are younger than itself.
    pub(super) inner: Option<Box<Self>>,
}

impl Journal {
    /// A full disk is no error here: it ends the file, as it would later.
    pub fn new(process: Process, start: Instant, files: Files) -> io::Result<Self> {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let tick = Duration::ZERO;
        let mut journal = Self {
            process,
            start,
            files,
            state: State::Dormant,
            room: ROOM[0],
            tick,
            warning: None,
            inner: None,
        };
        let waits = !journal.files.is_first() || onset::is_awaited() && journal.files.is_occupied();
        match if waits { Ok(()) } else { journal.summarise() } {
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

    #[inline]
    pub fn live_bytes(&self, place: Place) -> u64 {
        self.process.account(place).map_or(0, |account| account.timeline().live_bytes())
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
        if let Some(inner) = &mut self.inner {
            inner.follow(change);
        }
        let delay = self.delay(change.bytes.unsigned_abs());
        if let Err(invalid) = self.process.change(delay, change) {
            return self.fail(&self.explain(io::Error::other(invalid)));
        }
        let mut buffer = [0; file::CHANGE_BYTES];
        let is_written = match &mut self.state {
            State::Open(mapping) => mapping.append(file::encode_change(delay, change, &mut buffer)),
            State::Dormant if change.place == Place::Process && !self.files.is_first() => {
                self.live_bytes(Place::Process) < Process::LEAST_WORK_BYTES
            }
            State::Dormant => onset::is_awaited(),
            State::Failed => true,
        };
        if !is_written {
            self.make_room();
        }
    }

    pub fn has_inner(&self) -> bool {
        self.inner.is_some()
    }

    /// Starts a profile inside the innermost.
    pub fn nest(&mut self, mut new: Self) {
        match &mut self.inner {
            Some(inner) => inner.nest(new),
            None => {
                self.process.definitions().for_each(|record| new.add(record));
                self.inner = Some(Box::new(new));
            }
        }
    }

    /// Takes the innermost profile out, unless that is this one.
    pub fn take_innermost(&mut self) -> Option<Self> {
        self.inner.as_mut()?.take_innermost().or_else(|| self.inner.take().map(|inner| *inner))
    }

    /// Takes over an outer profile's change. A stack cannot lose more than it has gained here.
    #[cold]
    fn follow(&mut self, change: Change) {
        let site = self.process.account(change.place).and_then(|account| account.site(change.stack));
        let (bytes, blocks) =
            site.map_or((0, 0), |site| (site.live_bytes as i64, site.live_blocks.min(1) as i8));
        if change.bytes > 0 || bytes > 0 {
            self.change(Change {
                bytes: change.bytes.max(-bytes),
                blocks: change.blocks.max(-blocks),
                ..change
            });
        }
    }

    pub fn add(&mut self, record: Record) {
        if let Some(inner) = &mut self.inner {
            match &record {
                Record::Census(_) | Record::Clock(..) | Record::End(..) => {}
                Record::Resident(it) => {
                    inner.add(Record::Resident(Box::new(Resident { time: inner.now(), ..**it })))
                }
                Record::Family(_, bytes) => inner.add(Record::Family(inner.now(), *bytes)),
                other => inner.add(other.clone()),
            }
        }
        if let Record::Detail(frame, _) = record
            && self.process.stacks.frames().get(frame as usize).is_some_and(Frame::is_from_command_line)
        {
            return;
        }
        if let Err(invalid) = self.process.apply(&record) {
            return self.fail(&self.explain(io::Error::other(invalid)));
        }
        let is_written = match &mut self.state {
            State::Open(mapping) => {
                mapping.guard_again();
                file::encode(&record).is_some_and(|bytes| mapping.append(&bytes))
            }
            State::Dormant if matches!(record, Record::Resident(_)) && !self.files.is_first() => {
                !self.process.has_worked()
            }
            State::Dormant => !matches!(record, Record::Refusal(_)),
            State::Failed => true,
        };
        if !is_written {
            self.make_room();
        }
    }

    /// Notes a stack's bytes in a role, if it has never had as many.
    pub fn raise(&mut self, stack: StackId, role: Role, bytes: u64) {
        if self.process.roles.get(&(stack, role)) < Some(&bytes) {
            self.add(Record::Role(stack, role, bytes));
        } else if let Some(inner) = &mut self.inner {
            inner.raise(stack, role, bytes);
        }
    }

    /// Notes that the process still lives, if nothing else has said so for a while.
    pub fn beat(&mut self) {
        self.inner.iter_mut().for_each(|inner| inner.beat());
        self.wake_if_others_work();
        if self.now() >= self.process.duration() + Resident::LONGEST_GAP {
            self.add(Record::Clock(self.now(), self.process.steps));
        }
    }

    /// The time since the last change. The exact clock would be a fifth of the cost of a small block, so
    /// those read it only when the coarse one has ticked.
    #[inline]
    fn delay(&mut self, bytes: u64) -> u64 {
        let tick = clock::coarse_time();
        let has_ticked = std::mem::replace(&mut self.tick, tick) != tick;
        if has_ticked && let State::Open(mapping) = &self.state {
            mapping.guard_again();
        }
        if has_ticked || bytes > SMALL_BYTES { self.now().saturating_sub(self.process.time) } else { 0 }
    }

    /// The first process's file must be there for the others' to be found, even if it allocates nothing itself.
    fn wake_if_others_work(&mut self) {
        let is_waiting = matches!(self.state, State::Dormant) && self.files.is_first();
        if is_waiting && (!onset::is_awaited() || self.files.has_new_parts()) {
            self.make_room();
        }
    }

    /// Writes a summary, which holds the record that did not fit.
    #[cold]
    fn make_room(&mut self) {
        let outcome = match &self.state {
            State::Open(mapping) if mapping.is_lost() => {
                Err(self.explain(io::Error::other("it was truncated, or its disk is full")))
            }
            _ => self.summarise(),
        };
        if let Err(error) = outcome {
            self.fail(&error);
        }
    }

    /// Ends the file where it is. It allocates nothing, so it is safe in a signal's handler.
    pub fn abandon(&mut self, status: u8) {
        self.inner.iter_mut().for_each(|inner| inner.abandon(status));
        let mut buffer = [0; file::CHANGE_BYTES];
        let ending = file::encode_ending(self.now(), status, &mut buffer);
        if let State::Open(mapping) = &mut self.state {
            mapping.append(ending);
        }
    }

    /// `complete` adds what was too dear to record at once. Returns a warning, if one is due.
    pub fn finish(mut self, ending: Ending, complete: impl FnOnce(&mut Process)) -> Option<String> {
        self.wake_if_others_work();
        self.add(Record::End(self.now(), ending));
        match self.state {
            State::Open(_) => {
                complete(&mut self.process);
                self.files.seal(&self.process).unwrap_or_else(|error| self.fail(&error))
            }
            State::Dormant if self.files.is_first() => return Some(onset::notice(self.files.profile())),
            _ => {}
        }
        self.warning
    }

    #[cold]
    fn summarise(&mut self) -> io::Result<()> {
        if let Some(copy) = self.files.make_way()? {
            self.warning =
                Some(format!("the last run was killed, so its profile is kept as {}", copy.display()));
        }
        let file = self.files.summarise(&self.process)?;
        self.state = State::Open(MappedFile::extend(&file, self.room).map_err(|error| self.explain(error))?);
        self.room = (2 * self.room).min(ROOM[1]);
        Ok(())
    }

    #[cold]
    fn explain(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.files.profile().display()))
    }

    #[cold]
    fn fail(&mut self, error: &io::Error) {
        let has_news = match std::mem::replace(&mut self.state, State::Failed) {
            // Workers come and go, and each would say it again.
            State::Dormant => self.files.is_first(),
            State::Open(_) => true,
            State::Failed => false,
        };
        if has_news {
            self.warning = Some(format!("{error}; the profile ends here, and the job goes on"));
        }
    }
}
