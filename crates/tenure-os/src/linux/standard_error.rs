//! Tells a redirection of standard error from a file of the program's that merely got the number 2.
//!
//! The two look alike when C code has opened the file. So only what was there at the start, what `os.dup2` has put
//! there since, and a terminal count as standard error.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The identities of the first and of the latest, or 0. They are no list behind a lock, which `fork` could leave held.
static FIRST: AtomicU64 = AtomicU64::new(0);
static LATEST: AtomicU64 = AtomicU64::new(0);

/// Takes what descriptor 2 is now for standard error.
pub fn note() {
    let _ = FIRST.compare_exchange(0, identity(), Relaxed, Relaxed);
    LATEST.store(identity(), Relaxed);
}

/// Whether descriptor 2 may be written to.
pub fn is_known() -> bool {
    let known = [&FIRST, &LATEST].map(|it| it.load(Relaxed));
    known[0] == 0 || known.contains(&identity()) || io::stderr().is_terminal()
}

/// Writes to standard error, if the process still has it.
///
/// Most files are opened as close-on-exec, which a stream that was inherited or redirected with `dup2` is not.
pub fn report(text: &str) {
    if is_known() && rustix::io::fcntl_getfd(io::stderr()).is_ok_and(|flags| flags.is_empty()) {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

pub fn warn(text: &str) {
    report(&format!("tenure: warning: {text}\n"));
}

/// The time is in it because a new file may get the inode of one that was removed.
fn identity() -> u64 {
    let file =
        io::stderr().as_fd().try_clone_to_owned().map(std::fs::File::from).and_then(|it| it.metadata());
    let mut hasher = DefaultHasher::new();
    file.ok().map(|it| (it.dev(), it.ino(), it.created().ok())).hash(&mut hasher);
    hasher.finish() | 1
}
