//! Facts about files and folders that the standard library lacks.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, SeekFrom, StatVfsMountFlags, fstat, seek, statvfs};

pub fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Fails if another user could put code in a folder, or code there cannot run.
pub fn check_trusted_for_code(folder: &Path) -> io::Result<()> {
    let facts = folder.symlink_metadata()?;
    if !facts.is_dir() || facts.uid() != user() || facts.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write there"));
    }
    if statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted with noexec"));
    }
    Ok(())
}

/// Where standard input is, if it is a file.
pub fn input_position() -> Option<u64> {
    seek(io::stdin(), SeekFrom::Current(0)).ok()
}

pub fn rewind_input(position: u64) {
    let _ = seek(io::stdin(), SeekFrom::Start(position));
}

/// The bytes that wait in standard input, if that is a pipe. It is -1 once the pipe has ended.
pub fn piped_input() -> Option<i64> {
    let input = io::stdin();
    fstat(&input).ok().filter(|facts| FileType::from_raw_mode(facts.st_mode) == FileType::Fifo)?;
    let is_ready =
        poll(&mut [PollFd::new(&input.as_fd(), PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
    Some(match rustix::io::ioctl_fionread(&input).ok()? {
        0 => -i64::from(is_ready),
        bytes => bytes as i64,
    })
}
