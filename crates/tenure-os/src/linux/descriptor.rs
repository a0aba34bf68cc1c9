//! A file that stays open in a program that knows nothing of it, and may close it or reuse its number.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;

use rustix::fs::fstat;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit};

/// Programs count on getting the lowest numbers, and shells pick some up to 255.
const LEAST_NUMBER: u64 = 700;

pub struct Descriptor {
    file: ManuallyDrop<File>,
    identity: (u64, u64),
}

fn identity(file: impl AsFd) -> io::Result<(u64, u64)> {
    Ok(fstat(file).map(|facts| (facts.st_dev, facts.st_ino))?)
}

impl Descriptor {
    pub fn new(file: File) -> io::Result<Self> {
        let least = LEAST_NUMBER.min(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4 * 3);
        let file = fcntl_dupfd_cloexec(&file, least as i32).map_or(file, File::from);
        Ok(Self { identity: identity(&file)?, file: ManuallyDrop::new(file) })
    }

    pub fn open(path: &str) -> io::Result<Self> {
        Self::new(File::open(path)?)
    }

    /// An error if its number is no longer this file's.
    pub fn get(&self) -> io::Result<&File> {
        match identity(&*self.file) {
            Ok(found) if found == self.identity => Ok(&self.file),
            _ => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.get().is_ok() {
            // SAFETY: nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
