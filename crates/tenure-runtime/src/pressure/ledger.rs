//! Where the processes of a job tell each other of memory that they have been given but not touched
//! yet, which the kernel does not count.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tenure_os::clock::coarse_time;
use tenure_os::process::{self, Status};
use tenure_os::shared_table;

const SLOTS: usize = 1024;
/// A claim that has not been renewed for this long has been touched, or never will be.
const CLAIM_TIME: Duration = Duration::from_secs(20);

/// One process's words, by the indices below.
type Slot = [AtomicU64; FIELDS];
const FIELDS: usize = 5;
/// 0 if the slot is free.
const PID: usize = 0;
/// The process's memory that its parent also counts.
const INHERITED: usize = 1;
/// The bytes that it had not touched when it last measured, less those that it has freed since.
const CLAIMED: usize = 2;
/// What its memory will be once it has touched them, and until when that holds.
const EXPECTED: usize = 3;
const UNTIL: usize = 4;

pub struct Ledger {
    slots: &'static [Slot],
    own: &'static Slot,
}

impl Ledger {
    /// Joins a job's ledger, or starts one. `None` if the system has no shared memory, or the ledger is full.
    pub fn join(job: u64, inherited: u64) -> Option<Self> {
        let (slots, _) = shared_table::join::<{ SLOTS * FIELDS }>(job)?.as_chunks();
        let own_pid = std::process::id().into();
        let own = slots.iter().find(|slot| {
            let pid = slot[PID].load(SeqCst);
            (pid == 0 || pid == own_pid || !process::is_running(pid as u32))
                && slot[PID].compare_exchange(pid, own_pid, SeqCst, SeqCst).is_ok()
        })?;
        own[INHERITED].store(inherited, SeqCst);
        own[CLAIMED].store(0, SeqCst);
        Some(Self { slots, own })
    }

    /// Says that this process, which has `memory` now, is about to touch `bytes` more.
    pub fn claim(&self, memory: u64, bytes: u64) {
        self.own[UNTIL].store((coarse_time() + CLAIM_TIME).as_secs(), SeqCst);
        self.own[EXPECTED].store(memory.saturating_add(bytes), SeqCst);
        self.own[CLAIMED].store(bytes, SeqCst);
    }

    /// Takes back a part of the claim, of which `untouched` bytes have not become memory.
    pub fn release(&self, claimed: u64, untouched: u64) {
        for (figure, bytes) in [(&self.own[CLAIMED], claimed), (&self.own[EXPECTED], untouched)] {
            figure.store(figure.load(SeqCst).saturating_sub(bytes), SeqCst);
        }
    }

    /// What the other processes have claimed and not touched, and, if it is wanted, what they have touched.
    pub fn others(&self, wants_touched: bool) -> (u64, u64) {
        let (now, mut untouched, mut touched) = (coarse_time().as_secs(), 0, 0);
        for slot in self.slots.iter().filter(|&slot| !ptr::eq(slot, self.own)) {
            let pid = slot[PID].load(SeqCst);
            let claimed = if slot[UNTIL].load(SeqCst) >= now { slot[CLAIMED].load(SeqCst) } else { 0 };
            if pid == 0 || claimed == 0 && !wants_touched {
                continue;
            }
            match Status::of(pid as u32).memory() {
                Some(memory) => {
                    untouched += claimed.min(slot[EXPECTED].load(SeqCst).saturating_sub(memory));
                    touched += memory.saturating_sub(slot[INHERITED].load(SeqCst));
                }
                None if process::is_gone(pid as u32) => {
                    _ = slot[PID].compare_exchange(pid, 0, SeqCst, SeqCst)
                }
                None => {}
            }
        }
        (untouched, touched)
    }
}
