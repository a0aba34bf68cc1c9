//! Where the processes of a job tell each other of memory that they have been given but not touched
//! yet, which the kernel does not count.
//!
//! It is System V shared memory, which needs no descriptor and no file, and goes with its last process.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::system;

const SLOTS: usize = 1024;
const MARK: u64 = u64::from_le_bytes(*b"tenure\0\x01");
/// A claim that has not been renewed for this long has been touched, or never will be.
const CLAIM_TIME: Duration = Duration::from_secs(20);

#[repr(C)]
struct Table {
    mark: AtomicU64,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    /// 0 if the slot is free.
    pid: AtomicU32,
    /// The process's memory that its parent also counts.
    inherited: AtomicU64,
    /// The bytes that it had not touched when it last measured, less those that it has freed since.
    claimed: AtomicU64,
    /// What its memory will be once it has touched them, and until when that holds.
    expected: AtomicU64,
    until: AtomicU64,
}

pub struct Ledger {
    pub id: i32,
    table: &'static Table,
    own: &'static Slot,
}

/// A process's resident memory, but for files.
pub fn memory_of(status: &str) -> Option<u64> {
    Some(system::figure(status, "RssAnon")? + system::figure(status, "RssShmem")?)
}

impl Ledger {
    /// Joins a job's ledger, or starts one. `None` if the system has no such memory, or the ledger is full.
    pub fn join(id: Option<i32>, inherited: u64) -> Option<Self> {
        let joined =
            id.and_then(|id| Some((id, attach(id).filter(|table| table.mark.load(SeqCst) == MARK)?)));
        let (id, table) = joined.or_else(create)?;
        let own_pid = std::process::id();
        let own = table.slots.iter().find(|slot| {
            let pid = slot.pid.load(SeqCst);
            (pid == 0 || pid == own_pid || !system::is_running(pid))
                && slot.pid.compare_exchange(pid, own_pid, SeqCst, SeqCst).is_ok()
        })?;
        own.inherited.store(inherited, SeqCst);
        own.claimed.store(0, SeqCst);
        Some(Self { id, table, own })
    }

    /// Says that this process, which has `memory` now, is about to touch `bytes` more.
    pub fn claim(&self, memory: u64, bytes: u64) {
        self.own.until.store((system::coarse_time() + CLAIM_TIME).as_secs(), SeqCst);
        self.own.expected.store(memory.saturating_add(bytes), SeqCst);
        self.own.claimed.store(bytes, SeqCst);
    }

    /// Takes back a part of the claim, of which `untouched` bytes have not become memory.
    pub fn release(&self, claimed: u64, untouched: u64) {
        for (figure, bytes) in [(&self.own.claimed, claimed), (&self.own.expected, untouched)] {
            figure.store(figure.load(SeqCst).saturating_sub(bytes), SeqCst);
        }
    }

    /// What the other processes have claimed and not touched, and, if it is wanted, what they have touched.
    pub fn others(&self, wants_touched: bool) -> (u64, u64) {
        let (now, mut untouched, mut touched) = (system::coarse_time().as_secs(), 0, 0);
        for slot in self.table.slots.iter().filter(|&slot| !ptr::eq(slot, self.own)) {
            let pid = slot.pid.load(SeqCst);
            let claimed = if slot.until.load(SeqCst) >= now { slot.claimed.load(SeqCst) } else { 0 };
            if pid == 0 || claimed == 0 && !wants_touched {
                continue;
            }
            match memory_of(&system::status(Some(pid))) {
                Some(memory) => {
                    untouched += claimed.min(slot.expected.load(SeqCst).saturating_sub(memory));
                    touched += memory.saturating_sub(slot.inherited.load(SeqCst));
                }
                None if system::is_gone(pid) => _ = slot.pid.compare_exchange(pid, 0, SeqCst, SeqCst),
                None => {}
            }
        }
        (untouched, touched)
    }
}

fn create() -> Option<(i32, &'static Table)> {
    // SAFETY: the calls make a new segment. Linux lets others attach it after it is marked for removal.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, size_of::<Table>(), 0o600);
        let table = attach(id);
        libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
        table?.mark.store(MARK, SeqCst);
        Some((id, table?))
    }
}

fn attach(id: i32) -> Option<&'static Table> {
    // SAFETY: the segment has the table's size, any bytes are valid atomics, and it stays attached.
    unsafe {
        let mut facts: libc::shmid_ds = std::mem::zeroed();
        if libc::shmctl(id, libc::IPC_STAT, &mut facts) != 0 || facts.shm_segsz != size_of::<Table>() {
            return None;
        }
        let start = libc::shmat(id, ptr::null(), 0);
        (start.addr() != usize::MAX).then(|| &*start.cast())
    }
}
