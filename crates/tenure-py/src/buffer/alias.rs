//! A second mapping of shared memory, which stays when its owner unmaps the first.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ptr::NonNull;

use tenure_os::process::page_size;

pub struct Alias {
    start: *mut c_void,
    size: usize,
}

// SAFETY: any thread may unmap it.
unsafe impl Send for Alias {}

impl Alias {
    /// With the new address of `start`. `None` if the memory is private.
    pub fn of(start: NonNull<u8>, size: usize) -> io::Result<Option<(NonNull<u8>, Self)>> {
        let offset = start.addr().get() % page_size();
        let (page, size) = (start.as_ptr().wrapping_sub(offset).cast(), offset + size);
        // SAFETY: with an old size of zero, the old mapping stays as it is.
        let start = unsafe { libc::mremap(page, 0, size, libc::MREMAP_MAYMOVE) };
        if start == libc::MAP_FAILED {
            let error = io::Error::last_os_error();
            return if error.raw_os_error() == Some(libc::EINVAL) { Ok(None) } else { Err(error) };
        }
        Ok(NonNull::new(start.cast::<u8>().wrapping_add(offset)).zip(Some(Self { start, size })))
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        // SAFETY: the mapping is this one's own.
        unsafe { libc::munmap(self.start, self.size) };
    }
}
