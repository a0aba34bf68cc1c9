//! Numbers that a job's processes have in common.
//!
//! It is System V shared memory, which needs no descriptor and no file, and goes with its last process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

const SHM_STAT: i32 = 13;
const SHM_INFO: i32 = 14;

#[repr(C)]
struct Table<const WORDS: usize> {
    name: AtomicU64,
    words: [AtomicU64; WORDS],
}

/// The user's table of this name and size, which starts as zeros. `None` if the system has no such memory.
pub fn join<const WORDS: usize>(name: u64) -> Option<&'static [AtomicU64; WORDS]> {
    // Of several that were made at once, all find the same.
    let table = find(name).or_else(|| create(name).map(|own| find(name).unwrap_or(own)))?;
    Some(&table.words)
}

fn find<const WORDS: usize>(name: u64) -> Option<&'static Table<WORDS>> {
    // SAFETY: zeroed facts are valid and large enough for either call, which only write to them. Nothing refers to
    // a table that is detached.
    unsafe {
        let mut facts: libc::shmid_ds = mem::zeroed();
        (0..=libc::shmctl(0, SHM_INFO, &mut facts)).find_map(|index| {
            let id = libc::shmctl(index, SHM_STAT, &mut facts);
            let may_be_ours =
                facts.shm_segsz == size_of::<Table<WORDS>>() && facts.shm_perm.cuid == libc::geteuid();
            let table = (id >= 0 && may_be_ours).then(|| attach::<WORDS>(id))??;
            if (*table).name.load(SeqCst) == name {
                return Some(&*table);
            }
            libc::shmdt(table.cast());
            None
        })
    }
}

fn create<const WORDS: usize>(name: u64) -> Option<&'static Table<WORDS>> {
    // SAFETY: the calls make a new segment, which stays attached. Linux lets others attach it after it is marked for
    // removal.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, size_of::<Table<WORDS>>(), 0o600);
        let table = attach::<WORDS>(id);
        libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
        let table = &*table?;
        table.name.store(name, SeqCst);
        Some(table)
    }
}

/// Any bytes are a valid table, if the segment has its size.
fn attach<const WORDS: usize>(id: i32) -> Option<*const Table<WORDS>> {
    // SAFETY: the kernel picks unused addresses.
    let start = unsafe { libc::shmat(id, ptr::null(), 0) };
    (start.addr() != usize::MAX).then_some(start.cast_const().cast())
}
