//! Tells whether any process still has what a fork gave it.
//!
//! The kernel counts the attachments of System V shared memory. `fork` adds one, and only `exec` or an end takes it away.

use std::{io, mem, ptr};

pub struct Heirs {
    id: i32,
    address: usize,
    creator: u32,
}

impl Heirs {
    /// Later forks count.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the calls make a new segment, at unused addresses.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, 1, 0o600);
            let address = libc::shmat(id, ptr::null(), libc::SHM_RDONLY).expose_provenance();
            let error = io::Error::last_os_error();
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            if address == usize::MAX {
                Err(error)
            } else {
                Ok(Self { id, address, creator: std::process::id() })
            }
        }
    }

    /// Whether this process is known to be the last that has this.
    pub fn are_gone(&self) -> bool {
        // SAFETY: zeroed facts are valid, and the call only writes to them.
        unsafe {
            let mut facts: libc::shmid_ds = mem::zeroed();
            libc::shmctl(self.id, libc::IPC_STAT, &mut facts) == 0
                && facts.shm_cpid as u32 == self.creator
                && facts.shm_nattch == 1
        }
    }
}

impl Drop for Heirs {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the segment.
        unsafe { libc::shmdt(ptr::with_exposed_provenance(self.address)) };
    }
}
