//! What the program's threads, the pager and the movers share.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tenure_os::lock::Lock;
use tenure_os::{hold, process, reentry, thread};

use crate::blocks::Blocks;
use crate::budget::{Budget, Lowest};
use crate::disk::{Slot, Store};
use crate::gauge::Gauge;
use crate::pages::{Filing, Presence};
use crate::{Figures, PAGE, Pool, Site};

/// Smaller blocks are left to the pool, until they crowd the rest out.
pub const LEAST_BYTES: usize = 128 << 10;
pub const MOVERS: usize = 4;

pub struct Shared {
    pub state: Lock<State>,
    pub pool: Box<dyn Pool>,
    /// The size from which blocks are tracked. It only falls.
    pub least_bytes: AtomicUsize,
}

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Runs our own code. What that allocates is never tracked, so the pool may be the global allocator.
pub fn as_ours<R>(action: impl FnOnce() -> R) -> R {
    let before = IS_OURS.replace(true);
    let result = thread::uncancelled(|| reentry::inside(|| hold::excused(action)));
    IS_OURS.set(before);
    result
}

pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// What the pager has asked of the movers, and what they are doing.
#[derive(Default)]
pub struct Work {
    pub fetches: VecDeque<usize>,
    pub evictions: VecDeque<usize>,
    /// Pages that were touched before they were fetched. Without huge folios, that has read only 4 KiB of each.
    pub misses: Vec<usize>,
    /// How many more pages there is room to fetch.
    pub allowance: usize,
    pub active: [Option<Slot>; MOVERS],
    pub threads: [i32; MOVERS],
    /// The freed pages that are leaving the page cache, and those that are coming for the stock.
    pub clearing: usize,
    pub preparing: usize,
}

#[derive(Default)]
pub struct Counts {
    pub written: u64,
    /// Pages that may have been clean are in it.
    pub is_written_a_bound: bool,
    pub read: u64,
    pub waited: Duration,
    /// What the touches of pages that were not there yet will add to that.
    pub owed: Duration,
    pub fetches: u32,
    pub fetching: Duration,
    /// It rises whenever memory is set free.
    pub progress: u64,
    /// The pages that the parent counts.
    pub inherited: usize,
    pub peak: usize,
    pub peak_whole: usize,
}

pub struct State {
    pub blocks: Blocks,
    pub filing: Filing,
    pub gauge: Gauge,
    pub budget: Budget,
    pub work: Work,
    pub counts: Counts,
    /// Whether lasting blocks are born in the file.
    pub is_spilling: bool,
    pub is_crowded: bool,
    pub is_closed: bool,
    /// The pool's idle bytes, and the pages that a fork has made private and that were touched since.
    pub idle: usize,
    pub private_pages: usize,
    /// The pages that the program has locked in memory.
    pub locked_pages: usize,
    /// What may be allocated before the next measurement.
    pub credit: usize,
    /// The room that threads are waiting for.
    pub demand: usize,
    /// The blocks that were filed since the pager last looked.
    pub newborn: Vec<usize>,
    /// Whether a driver may be using anonymous memory, which then must not move.
    pub is_pinned: bool,
    /// Why adoption keeps failing, if it does.
    pub obstacle: Option<io::Error>,
    pub fixed: Lowest,
}

impl State {
    pub fn new(size: usize, folder: PathBuf) -> io::Result<Self> {
        Ok(Self {
            blocks: Blocks::default(),
            filing: Filing::new(Store::new(folder)),
            gauge: Gauge::new()?,
            budget: Budget { size, ..Budget::default() },
            work: Work::default(),
            counts: Counts::default(),
            is_spilling: false,
            is_crowded: false,
            is_closed: false,
            idle: 0,
            private_pages: 0,
            locked_pages: 0,
            credit: 0,
            demand: 0,
            newborn: Vec::new(),
            is_pinned: false,
            obstacle: None,
            fixed: Lowest::default(),
        })
    }

    /// Notes a block of the pool's.
    pub fn track(&mut self, address: usize, bytes: usize, site: Site) {
        self.blocks.add(address, bytes, site, false, &self.budget);
    }

    fn cached_bytes(&self) -> usize {
        self.filing.cached_bytes() + (self.work.clearing + self.work.preparing) * PAGE
    }

    fn spilled_bytes(&self) -> usize {
        self.filing
            .table
            .count(Presence::Absent)
            .saturating_sub(self.counts.inherited + self.filing.table.blanks())
            * PAGE
    }

    pub fn measure(&mut self) {
        let can_adopt = !self.is_pinned && self.obstacle.is_none();
        let adoptable = if can_adopt { self.blocks.adoptable_bytes + self.private_pages * PAGE } else { 0 };
        let (cached, spilled) = (self.cached_bytes(), self.spilled_bytes());
        self.gauge.measure(&mut self.budget, cached, spilled, self.idle + adoptable);
        self.budget.fixed += self.locked_pages * PAGE;
        let budget = self.budget;
        let settled = Budget { fixed: budget.fixed.saturating_sub(2 * self.blocks.churn()), ..budget };
        self.is_crowded = settled.is_crowded();
        self.is_spilling |= self.is_crowded || budget.used > budget.ceiling() + self.idle;
        self.credit = (budget.slack() + self.idle).min(budget.room() / 4) / 2;
        self.fixed.note(budget.fixed);
        self.counts.peak = self.counts.peak.max(budget.used);
        self.counts.peak_whole = self.counts.peak_whole.max(budget.used + budget.spilled);
    }

    pub fn note_progress(&mut self) {
        self.counts.progress += 1;
        hold::note_progress();
    }

    /// The least size in which the job could go on. The figures of its threads and processes are not of one moment, so
    /// only what lasts counts.
    pub fn least_size(&self) -> usize {
        Budget { fixed: self.fixed.bytes(), ..self.budget }.least_size()
    }

    pub fn figures(&self) -> Figures {
        Figures {
            size_bytes: self.budget.size,
            least_bytes: self.least_size(),
            peak_bytes: self.counts.peak,
            peak_whole_bytes: self.counts.peak_whole,
            filed_bytes: (self.filing.table.len() - self.filing.table.blanks()) * PAGE,
            mapped_bytes: self.filing.table.count(Presence::Mapped) * PAGE,
            written_bytes: self.counts.written.min(
                self.counts.is_written_a_bound.then(process::written_bytes).flatten().unwrap_or(u64::MAX),
            ),
            read_bytes: self.counts.read,
            waited: self.counts.waited,
            folder: self.filing.store.folder.clone(),
        }
    }
}
