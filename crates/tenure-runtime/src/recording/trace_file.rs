//! The file of a trace, in a program that may close our descriptor and reuse its number.
//!
//! The descriptor stays open, because a pipe's reader would stop at a close, and a program that has
//! dropped its privileges could not open the file again. The writer's thread takes it into a table of
//! its own, where the program cannot change it between a check and a write. Each `os.fork` brings a new thread.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::thread::{self, ThreadId};

use tenure::Pool;
use tenure_output::Growing;

use crate::onset;

/// Far above the numbers that a program's files get. The second is for a process with a low limit.
const HIGH_NUMBERS: [c_int; 2] = [768, 48];
/// The error of a trace that never replaced the earlier one.
pub const SPARED: ErrorKind = ErrorKind::AlreadyExists;
/// A job whose rows fill this much is at work, whatever it is doing.
const MOST_HELD_BYTES: usize = 4 << 20;

/// A pool's recording to a file.
pub struct Recording {
    rows: tenure::Recording,
    /// Dropped after the writer has ended.
    _shared: SharedDescriptor,
}

impl Recording {
    /// If the pool refuses, the error has its [`tenure::Error`] inside.
    pub fn start(pool: &Pool, trace: Growing) -> io::Result<Self> {
        let (file, shared) = prepare(trace)?;
        Ok(Self { rows: pool.record(file).map_err(io::Error::other)?, _shared: shared })
    }

    pub fn step(&self) {
        self.rows.step();
    }

    pub fn finish(self) -> io::Result<()> {
        self.rows.finish()
    }
}

/// The trace's entry in the program's table, which a writer with a table of its own cannot close.
struct SharedDescriptor {
    number: c_int,
    identity: (u64, u64),
}

impl Drop for SharedDescriptor {
    fn drop(&mut self) {
        // SAFETY: a zeroed `stat` is valid. The writer has ended, so a descriptor that is still ours has no other owner.
        unsafe {
            let mut file: libc::stat64 = mem::zeroed();
            if libc::fstat64(self.number, &mut file) == 0 && (file.st_dev, file.st_ino) == self.identity {
                libc::close(self.number);
            }
        }
    }
}

fn prepare(mut trace: Growing) -> io::Result<(TraceFile, SharedDescriptor)> {
    trace.file = moved_high(trace.file);
    if !trace.output().is_stream() && matches!(trace.file.try_lock(), Err(TryLockError::WouldBlock)) {
        let name = trace.output().name().display();
        let message = format!("cannot write {name}: another process is recording to it");
        return Err(io::Error::new(ErrorKind::WouldBlock, message));
    }
    let (number, identity) = (trace.file.as_raw_fd(), identity(&trace.file)?);
    let file = TraceFile { trace: Some(trace), identity, writer: None, held: Vec::new(), written: 0 };
    Ok((file, SharedDescriptor { number, identity }))
}

/// It is unbuffered. The pool writes whole rows, so the trace of a process that is killed is still valid.
struct TraceFile {
    /// `None` only in the drop. Its file is closed only if it is still ours.
    trace: Option<Growing>,
    identity: (u64, u64),
    /// The thread that wrote last.
    writer: Option<ThreadId>,
    /// The rows that wait for the job [to get to work](onset).
    held: Vec<u8>,
    written: u64,
}

/// Gives this thread a table of descriptors that has the trace at most. Linux before 5.9 leaves it the program's.
fn isolate(file: &File, ours: (u64, u64)) {
    let number = file.as_raw_fd() as u32;
    // SAFETY: the table is copied before anything is closed, and this thread owns no other descriptor.
    let close = |first: u32, last: u32| unsafe {
        libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE) == 0
    };
    if close(number + 1, u32::MAX) {
        // A copy of the program's pipe under our number would keep that open.
        let last = if is_file(file, ours) { number.checked_sub(1) } else { Some(number) };
        last.map(|last| close(0, last));
    }
}

/// Opens the file again, if the program has closed it.
fn recover(trace: &mut Growing, ours: (u64, u64)) -> io::Result<()> {
    if is_file(&trace.file, ours) {
        return Ok(());
    }
    // A pipe whose reader has left must be an error, not an endless wait.
    let file = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(trace.output().path())?;
    let file = moved_high(file);
    if !is_file(&file, ours) {
        return Err(io::Error::other("another file has its name"));
    }
    // SAFETY: this only sets the flags of a file that we own: writes append, and may wait.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_APPEND) } != 0 {
        return Err(io::Error::last_os_error());
    }
    mem::forget(mem::replace(&mut trace.file, file));
    Ok(())
}

/// The program may use the same name for a file of its own, which rows would spoil.
fn check_untouched(trace: &Growing, written: u64) -> io::Result<()> {
    let file = trace.file.metadata()?;
    if written > 0 && (file.len() != written || file.nlink() == 0) && !trace.output().is_stream() {
        return Err(io::Error::other("something else has written to it, or removed it"));
    }
    Ok(())
}

impl Write for TraceFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(trace) = &mut self.trace else { return Ok(0) };
        let writer = thread::current().id();
        if self.writer.replace(writer) != Some(writer) {
            isolate(&trace.file, self.identity);
        }
        if trace.is_stale() && onset::is_awaited() && self.held.len() < MOST_HELD_BYTES {
            return self.held.write(bytes);
        }
        let lost = |error| explained("the program closed the trace, which cannot be reopened", &error);
        recover(trace, self.identity).map_err(lost)?;
        check_untouched(trace, self.written)?;
        let held = mem::take(&mut self.held);
        trace.write_all(&held)?;
        trace.write(bytes).inspect(|count| self.written += (held.len() + count) as u64)
    }

    /// The pool calls this once, after the last row.
    fn flush(&mut self) -> io::Result<()> {
        if !self.held.is_empty() {
            self.write(&[]).map(drop)?;
        }
        if self.held.is_empty() { Ok(()) } else { Err(SPARED.into()) }
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        let Some(file) = self.trace.take().map(|trace| trace.file) else { return };
        if is_file(&file, self.identity) {
            // A forked child would hold the lock on, through its copy of the descriptor.
            let _ = file.unlock();
        } else {
            mem::forget(file);
        }
    }
}

fn is_file(file: &File, ours: (u64, u64)) -> bool {
    identity(file).is_ok_and(|found| found == ours)
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn moved_high(file: File) -> File {
    let copy_from = |least: c_int| {
        // SAFETY: a copy of a descriptor is new, so the `File` is its only owner.
        unsafe {
            let copy = libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, least);
            (copy >= 0).then(|| File::from_raw_fd(copy))
        }
    };
    HIGH_NUMBERS.into_iter().find_map(copy_from).unwrap_or(file)
}

fn explained(context: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{context}: {error}"))
}
