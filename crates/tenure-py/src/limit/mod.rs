//! `--limit auto` and `--limit 90%`: refuses a block that the kernel would kill the job for.
//!
//! A pool's own limit is a fixed number. The room that a job has is not: it shrinks with the rest of
//! the process, and with the other processes. So the hooks ask here first.

mod bounds;
mod ledger;

use std::ptr::NonNull;
use std::time::Duration;

use pyo3::prelude::*;
use tenure::{ByteSize, Pool};

use crate::per_process::PerProcess;
use crate::system;
use bounds::{Bound, Cgroup};
use ledger::{Ledger, memory_of};

/// `auto` leaves a twentieth of a limit free, within these bytes, for page tables, code, and whatever the
/// program does about the exception.
const MARGIN_SHARE: u64 = 20;
const MARGIN_BYTES: [u64; 2] = [24 << 20, 1 << 30];
/// After a measurement, this share of the room may be allocated without another, for this long.
const CREDIT_SHARE: u64 = 16;
const CREDIT_TIME: Duration = Duration::from_millis(100);
/// Even with no room, a process may have this much in small blocks, so that it can handle the exception.
const SMALL_BYTES: u64 = 64 << 10;
const GRACE_BYTES: u64 = 2 << 20;
/// Blocks from this size on are followed until they have been touched.
const LARGE_BYTES: usize = 256 << 10;

static GUARD: PerProcess<Guard> = PerProcess::new();

struct Guard {
    /// The share of the tightest limit that the job may use, besides the margin.
    share: Option<f64>,
    cgroups: Vec<Cgroup>,
    ledger: Option<Ledger>,
    inherited: u64,
    credit: u64,
    credit_until: Duration,
    grace: u64,
    /// The large blocks that may not be resident yet, by address.
    untouched: foldhash::HashMap<usize, Untouched>,
}

struct Untouched {
    size: usize,
    /// Its part in the process's claim.
    claimed: u64,
}

impl Untouched {
    fn missing_bytes(&self, address: usize) -> u64 {
        (self.size - system::resident_bytes(address..address + self.size)) as u64
    }
}

/// What is left under one limit.
struct Room {
    bytes: u64,
    limit: u64,
    name: String,
}

/// Turns the guard on. Returns the most that the pool could ever hold, and the id of the job's ledger.
#[pyfunction]
pub fn guard(
    share: Option<f64>,
    cgroups: Vec<Cgroup>,
    ledger: Option<i32>,
    is_forked: bool,
) -> (Option<u64>, Option<i32>) {
    let status = system::status(None);
    let inherited = if is_forked { memory_of(&status).unwrap_or(0) } else { 0 };
    let ledger = Ledger::join(ledger, inherited);
    let id = ledger.as_ref().map(|ledger| ledger.id);
    let most = bounds::read(&cgroups, &status).iter().map(|bound| allowed(bound.limit, share)).min();
    let (credit, credit_until, untouched) = Default::default();
    GUARD.set(Guard {
        share,
        cgroups,
        ledger,
        inherited,
        credit,
        credit_until,
        grace: GRACE_BYTES,
        untouched,
    });
    (most, id)
}

#[pyfunction]
pub fn unguard() {
    GUARD.lock().map(|mut guard| guard.take());
}

fn allowed(limit: u64, share: Option<f64>) -> u64 {
    let margin = (limit / MARGIN_SHARE).clamp(MARGIN_BYTES[0], MARGIN_BYTES[1]).min(limit / 2);
    share.map_or(limit - margin, |share| (limit as f64 * share) as u64)
}

/// Runs an allocation of a block of `size`, of which `added` bytes are new, if there is room for them.
#[inline]
pub fn within(
    pool: &Pool,
    size: usize,
    added: usize,
    allocate: impl FnOnce() -> Result<NonNull<u8>, String>,
) -> Result<NonNull<u8>, String> {
    // The lock is held throughout, so that the next thread to measure counts this block.
    let mut lock = GUARD.lock();
    let Some(guard) = lock.as_deref_mut().and_then(Option::as_mut) else { return allocate() };
    let claimed = guard.admit(pool, added as u64)?;
    let block = allocate()?;
    if size >= LARGE_BYTES {
        guard.untouched.insert(block.addr().get(), Untouched { size, claimed });
    }
    Ok(block)
}

/// Called before a block is freed.
#[inline]
pub fn freeing(address: usize) {
    GUARD.with(|guard| {
        if let Some(block) = guard.untouched.remove(&address).filter(|block| block.claimed > 0)
            && let Some(ledger) = &guard.ledger
        {
            ledger.release(block.claimed, block.claimed.min(block.missing_bytes(address)));
        }
    });
}

impl Guard {
    /// Returns how many of the bytes it has claimed in the ledger.
    #[inline]
    fn admit(&mut self, pool: &Pool, bytes: u64) -> Result<u64, String> {
        if bytes <= self.credit && system::coarse_time() < self.credit_until {
            self.credit -= bytes;
            return Ok(0);
        }
        self.measure_and_admit(pool, bytes).map(|()| bytes)
    }

    #[cold]
    fn measure_and_admit(&mut self, pool: &Pool, bytes: u64) -> Result<(), String> {
        let mut room = self.room(bytes);
        if room.bytes < bytes {
            pool.trim();
            crate::hooks::trim_malloc();
            room = self.room(bytes);
        }
        self.credit_until = system::coarse_time() + CREDIT_TIME;
        if let Some(left) = room.bytes.checked_sub(bytes) {
            self.credit = left / CREDIT_SHARE;
            self.grace = self.grace.max(left.min(GRACE_BYTES));
            return Ok(());
        }
        if bytes <= SMALL_BYTES && self.grace > 0 {
            (self.credit, self.grace) = (SMALL_BYTES - bytes, self.grace.saturating_sub(SMALL_BYTES));
            return Ok(());
        }
        self.credit = 0;
        self.ledger.iter().for_each(|ledger| ledger.release(bytes, bytes));
        let [asked, live, left, limit] =
            [bytes, pool.stats().live_bytes as u64, room.bytes, room.limit].map(ByteSize);
        Err(format!(
            "out of host memory: asked for {asked} with {live} live; {left} is left within {}, {limit}",
            room.name
        ))
    }

    /// Claims the bytes before it measures, so that of two processes that race, one sees the other.
    fn room(&mut self, bytes: u64) -> Room {
        let mut untouched = 0u64;
        self.untouched.retain(|&address, block| {
            block.claimed = block.missing_bytes(address);
            untouched += block.claimed;
            block.claimed > 0
        });
        let status = system::status(None);
        let memory = memory_of(&status).unwrap_or(0);
        let mut touched = memory.saturating_sub(self.inherited);
        if let Some(ledger) = &self.ledger {
            ledger.claim(memory, untouched.saturating_add(bytes));
            let others = ledger.others(self.share.is_some());
            (untouched, touched) = (untouched + others.0, touched + others.1);
        }
        let rooms = |Bound { name, limit, used, is_on_addresses }| {
            let (all, own) =
                if is_on_addresses { (used, used) } else { (used + untouched, touched + untouched) };
            let within_margin =
                Room { bytes: allowed(limit, None).saturating_sub(all), limit, name: name.clone() };
            let within_share = self.share.map(|share| {
                let (limit, name) =
                    (allowed(limit, Some(share)), format!("{}% of {name}", (share * 1e4).round() / 100.0));
                Room { bytes: limit.saturating_sub(own), limit, name }
            });
            [Some(within_margin), within_share]
        };
        let rooms = bounds::read(&self.cgroups, &status).into_iter().flat_map(rooms).flatten();
        rooms.min_by_key(|room| room.bytes).unwrap_or(Room {
            bytes: u64::MAX,
            limit: u64::MAX,
            name: String::new(),
        })
    }
}
