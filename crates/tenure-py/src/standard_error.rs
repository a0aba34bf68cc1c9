//! Writes to standard error, if the process still has one.
#![allow(unsafe_code)]

use std::io::{self, Write};

/// A daemon may close descriptor 2, and the next file that it opens takes that number. Python opens
/// every file as close-on-exec, which a stream that was inherited or redirected with `dup2` is not.
pub fn write(text: &str) {
    // SAFETY: this only reads a descriptor's flags, and fails if it is closed.
    if unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFD) } == 0 {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
