//! The end of a process whose spilled memory is lost. No exception can tell it, since any load may be the one that fails.

use std::io::{self, Cursor, Write};
use std::path::Path;

use tenure_os::standard_error;

/// `EX_IOERR` of `sysexits.h`.
const STATUS: i32 = 74;

/// It allocates nothing, since it may run in a signal's handler.
pub fn say(folder: &Path, error: &io::Error) -> ! {
    let mut text = Cursor::new([0; 1024]);
    let (folder, code) = (folder.display(), error.raw_os_error().unwrap_or(0));
    let cause: &dyn std::fmt::Display = if code == libc::EIO { &"the disk failed" } else { &error.kind() };
    let _ = writeln!(
        text,
        "tenure: the job cannot go on: its memory in {folder} is lost: {cause} (os error {code})"
    );
    standard_error::report(&String::from_utf8_lossy(&text.get_ref()[..text.position() as usize]));
    tenure_os::process::exit_now(STATUS)
}
