//! The file of a trace, in a program that may close our descriptor and reuse its number.
//!
//! The descriptor stays open, because a pipe's reader would stop at a close, and a program that has
//! dropped its privileges could not open the file again. So it is checked before each use.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

/// New files take the lowest free number, so one that another thread opens between our check and
/// our write is far below these. The second is for a process with a low limit.
const HIGH_NUMBERS: [c_int; 2] = [768, 48];

/// It is unbuffered. The pool writes whole rows, so the trace of a process that is killed is still valid.
pub fn create(path: &Path) -> io::Result<impl Write + Send + use<>> {
    TraceFile::create(path).map_err(|error| explained(&format!("cannot write {}", path.display()), &error))
}

struct TraceFile {
    /// Absolute, because the program may change its directory.
    path: PathBuf,
    identity: (u64, u64),
    /// Closed only if it is still ours.
    file: ManuallyDrop<File>,
}

impl TraceFile {
    fn create(path: &Path) -> io::Result<Self> {
        let file = moved_high(File::create(path)?);
        Ok(Self { path: path::absolute(path)?, identity: identity(&file)?, file: ManuallyDrop::new(file) })
    }

    fn is_ours(&self, file: &File) -> bool {
        identity(file).is_ok_and(|found| found == self.identity)
    }

    fn reopen(&self) -> io::Result<File> {
        // A pipe whose reader has left must be an error, not an endless wait.
        let file = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        let file = moved_high(file);
        if !self.is_ours(&file) {
            return Err(io::Error::other("another file has its name"));
        }
        // SAFETY: this only sets the flags of a file that we own: writes append, and may wait.
        match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_APPEND) } {
            0 => Ok(file),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Write for TraceFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_ours(&self.file) {
            let lost = |error| explained("the program closed the trace, which cannot be reopened", &error);
            self.file = ManuallyDrop::new(self.reopen().map_err(lost)?);
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if self.is_ours(&self.file) {
            // SAFETY: nothing uses the file afterwards.
            unsafe { ManuallyDrop::drop(&mut self.file) }
        }
    }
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
