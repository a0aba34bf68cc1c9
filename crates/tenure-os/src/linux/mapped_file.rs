//! The end of a file as memory. What is stored there reaches the file even if the process is killed.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU8, Ordering};

use super::bus_errors;

pub struct MappedFile {
    start: NonNull<u8>,
    length: usize,
    used: usize,
    is_lost: bool,
}

// SAFETY: it owns its memory.
unsafe impl Send for MappedFile {}

impl MappedFile {
    /// Adds room to a file. The disk's blocks are taken now, so that a full disk is usually an error
    /// here. The file may then be closed.
    pub fn extend(file: &File, room: usize) -> io::Result<Self> {
        /// No system has larger pages.
        const PAGE: u64 = 64 << 10;
        let end = file.metadata()?.len();
        let (offset, used) = (end / PAGE * PAGE, (end % PAGE) as usize);
        let (descriptor, length) = (file.as_raw_fd(), used + room);
        // SAFETY: the calls enlarge a file of ours and make a new mapping, which no child will share.
        unsafe {
            match libc::posix_fallocate(descriptor, end as _, room as _) {
                0 => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let start =
                libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, descriptor, offset as _);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(start, length, libc::MADV_DONTFORK);
            bus_errors::intercept();
            Ok(Self { start: NonNull::new_unchecked(start.cast()), length, used, is_lost: false })
        }
    }

    /// Appends a record whole, or returns false. Its first byte is stored last: until then a reader
    /// finds a zero there, which ends the file.
    #[inline]
    pub fn append(&mut self, record: &[u8]) -> bool {
        let Some((&first, rest)) = record.split_first().filter(|_| record.len() <= self.length - self.used)
        else {
            return false;
        };
        // SAFETY: the bytes are within the mapping, which nothing reads. A process has one, behind a lock.
        self.is_lost |= unsafe {
            let end = self.start.add(self.used).as_ptr();
            !bus_errors::survive(self.start, self.length, || {
                end.add(1).copy_from_nonoverlapping(rest.as_ptr(), rest.len());
                AtomicU8::from_ptr(end).store(first, Ordering::Release);
            })
        };
        self.used += record.len();
        !self.is_lost
    }

    /// Puts our handler for bus errors on top again, if the program has set its own. It costs two system calls.
    pub fn guard_again(&self) {
        bus_errors::intercept();
    }

    /// Whether what is appended no longer reaches the file.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers to it.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.length) };
    }
}
