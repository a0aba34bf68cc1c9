//! Measures the room that the job has left, and admits blocks into it.

use std::time::Duration;

use tenure::{ByteSize, Pool};
use tenure_os::cgroup::{Cgroup, Usage};
use tenure_os::clock::coarse_time;
use tenure_os::process::{self, Status};

use super::bounds::{self, Bound};
use super::ledger::Ledger;
use super::relief::relieve;
use crate::share::Share;

/// After a measurement, this share of the room may be allocated without another, for this long.
const CREDIT_SHARE: u64 = 16;
const CREDIT_TIME: Duration = Duration::from_millis(100);
/// Even with no room, a process may have this much in small blocks, so that it can handle the exception.
const SMALL_BYTES: u64 = 256 << 10;
const GRACE_BYTES: u64 = 2 << 20;
/// Blocks from this size on are followed until they have been touched.
const LARGE_BYTES: usize = 256 << 10;

pub struct Guard {
    share: Share,
    /// The pool, under `--ram`. It then admits blocks by itself, and the guard only watches the rest.
    pub spilling: Option<&'static Pool>,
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
        let page = process::page_size();
        let pages = address / page * page..(address + self.size).next_multiple_of(page);
        self.size.saturating_sub(process::resident_bytes(pages)) as u64
    }
}

/// What is left under one limit.
pub struct Room {
    pub bytes: u64,
    pub limit: u64,
    pub name: String,
}

impl Guard {
    /// `job` is a number that all of the job's processes have.
    pub fn new(
        share: Share,
        cgroups: Vec<Cgroup>,
        job: u64,
        is_forked: bool,
        spilling: Option<&'static Pool>,
    ) -> Self {
        let inherited = if is_forked { Status::own().memory().unwrap_or(0) } else { 0 };
        let (ledger, (credit, credit_until, untouched)) = (Ledger::join(job, inherited), Default::default());
        Self {
            share,
            spilling,
            cgroups,
            ledger,
            inherited,
            credit,
            credit_until,
            grace: GRACE_BYTES,
            untouched,
        }
    }

    /// The most that the pool could ever hold.
    pub fn most(&self) -> Option<u64> {
        bounds::read(&self.cgroups, &Status::own()).iter().map(|bound| self.share.of(bound.usage.limit)).min()
    }

    /// Returns how many of the bytes it has claimed in the ledger.
    #[inline]
    pub fn admit(&mut self, pool: &Pool, bytes: u64) -> Result<u64, String> {
        if bytes <= self.credit && coarse_time() < self.credit_until {
            self.credit -= bytes;
            return Ok(0);
        }
        self.measure_and_admit(pool, bytes).map(|()| bytes)
    }

    /// Notes a block that was admitted.
    #[inline]
    pub fn follow(&mut self, address: usize, size: usize, claimed: u64) {
        if size >= LARGE_BYTES {
            self.untouched.insert(address, Untouched { size, claimed });
        }
    }

    pub fn forget(&mut self, address: usize) {
        if let Some(block) = self.untouched.remove(&address).filter(|block| block.claimed > 0)
            && let Some(ledger) = &self.ledger
        {
            ledger.release(block.claimed, block.claimed.min(block.missing_bytes(address)));
        }
    }

    #[cold]
    fn measure_and_admit(&mut self, pool: &Pool, bytes: u64) -> Result<(), String> {
        let mut room = self.claim(bytes);
        if room.bytes < bytes {
            relieve(pool);
            room = self.claim(bytes);
        }
        self.credit_until = coarse_time() + CREDIT_TIME;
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
    fn claim(&mut self, bytes: u64) -> Room {
        let mut untouched = 0u64;
        self.untouched.retain(|&address, block| {
            block.claimed = block.missing_bytes(address);
            untouched += block.claimed;
            block.claimed > 0
        });
        let status = Status::own();
        self.ledger
            .iter()
            .for_each(|it| it.claim(status.memory().unwrap_or(0), untouched.saturating_add(bytes)));
        self.measure(&status, Some(untouched))
    }

    /// The room beside what is resident now. Limits on addresses do not count, since the kernel itself refuses there.
    pub fn room(&self) -> Room {
        let room = self.measure(&Status::own(), None);
        let within_ram = self.spilling.and_then(Pool::spill_stats).map(|stats| Room {
            bytes: stats.size_bytes.saturating_sub(stats.least_bytes) as u64,
            limit: stats.size_bytes as u64,
            name: "--ram for the memory that cannot go to disk".to_owned(),
        });
        within_ram.filter(|it| it.bytes < room.bytes).unwrap_or(room)
    }

    /// With this process's untouched bytes, those of the whole job count as used.
    fn measure(&self, status: &Status, untouched: Option<u64>) -> Room {
        let others =
            self.ledger.as_ref().map_or((0, 0), |it| it.others(matches!(self.share, Share::Percent(_))));
        let touched = status.memory().unwrap_or(0).saturating_sub(self.inherited) + others.1;
        let coming = untouched.map_or(0, |own| own + others.0);
        let rooms = |Bound { name, usage: Usage { limit, used }, is_on_addresses }| {
            let (all, own) = if is_on_addresses { (used, used) } else { (used + coming, touched + coming) };
            let within_share = match self.share {
                Share::Auto => None,
                Share::Percent(percent) => {
                    let limit = self.share.of(limit);
                    Some(Room {
                        bytes: limit.saturating_sub(own),
                        limit,
                        name: format!("{}% of {name}", (percent * 100.0).round() / 100.0),
                    })
                }
            };
            [Some(Room { bytes: Share::Auto.of(limit).saturating_sub(all), limit, name }), within_share]
        };
        let bounds = bounds::read(&self.cgroups, status)
            .into_iter()
            .filter(|it| untouched.is_some() || !it.is_on_addresses);
        let tightest = bounds.flat_map(rooms).flatten().min_by_key(|room| room.bytes);
        tightest.unwrap_or(Room { bytes: u64::MAX, limit: u64::MAX, name: String::new() })
    }
}
