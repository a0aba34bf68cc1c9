//! Moves live anonymous memory to the file, in place: the blocks that were made while the job still fitted, and the pages
//! that have changed since a fork. A write during the copy would be lost, so the program's threads are stopped for it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use tenure_os::hold::Hold;
use tenure_os::page_table::{self, PageTable};

use crate::disk::{Slot, memory};
use crate::mappings::Mappings;
use crate::pages::{Dead, Page, Presence};
use crate::state::State;
use crate::{PAGE, last_words};

/// The pages that are copied in one stop. Untouched ones need no copy.
const BATCH: usize = 16;
const MOST_UNTOUCHED: usize = 256;
/// After this many failures in a row, anonymous memory counts as fixed, and each try waits twice as long as the last.
const PATIENCE: u32 = 8;
const RETRIES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(4)];

#[derive(Default)]
pub struct Adoption {
    failures: u32,
    not_before: Option<Instant>,
}

struct Candidate {
    address: usize,
    /// Its block, if it has no page in the table yet.
    block: Option<usize>,
    slot: Slot,
    /// The program has not changed its mapping.
    is_plain: bool,
    outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Waiting,
    /// It is locked or protected, or cannot be copied.
    Stuck,
    Copied,
    Untouched,
    /// It is a private view that has not changed, and keeps its slot.
    Armed,
}

impl Adoption {
    /// `shortfall` is how many more pages should leave memory than the page cache can give. Returns whether any has moved.
    pub fn run(&mut self, state: &mut State, hold: &mut Hold, shortfall: usize) -> bool {
        let table = &state.filing.table;
        let is_stuck =
            |page: &Page| page.is_stuck && (!page.slot.is_frozen() || page.used.elapsed() < RETRIES[1]);
        state.locked_pages = table.with(Presence::Mapped).filter(|(_, page)| is_stuck(page)).count();
        let private =
            table.with(Presence::Mapped).filter(|(_, page)| page.slot.is_frozen() && !is_stuck(page));
        let mut private: Vec<_> = private.map(|(address, page)| (page.used, address)).collect();
        state.private_pages = private.len();
        // The longer they stay, the less room the pager has to work in.
        let hogs = || {
            3 * (state.blocks.lasting_adoptable_bytes() + private.len() * PAGE) > state.filing.cached_bytes()
        };
        let is_due = shortfall > 0 || !state.work.evictions.is_empty() && hogs();
        // The last batch is still being written.
        let is_early = state.work.evictions.len() > 2 * BATCH && shortfall == 0;
        if !is_due || is_early || state.is_pinned || self.not_before.is_some_and(|time| Instant::now() < time)
        {
            return false;
        }
        private.sort_unstable();
        let outcome = self.adopt(state, hold, private.into_iter().map(|it| it.1));
        self.failures = if outcome.is_ok() { 0 } else { self.failures + 1 };
        self.not_before = self
            .failures
            .checked_sub(PATIENCE)
            .map(|more| Instant::now() + RETRIES[1].min(RETRIES[0] * (1 << more.min(8))));
        let has_moved = matches!(outcome, Ok(true));
        state.obstacle = outcome.err().filter(|_| self.failures >= PATIENCE);
        state.measure();
        has_moved
    }

    fn adopt(
        &mut self,
        state: &mut State,
        hold: &mut Hold,
        private: impl Iterator<Item = usize>,
    ) -> io::Result<bool> {
        let pagemap = File::open(page_table::PATH)?;
        let pagemap = PageTable(&pagemap);
        let blocks = state.blocks.adoptable().flat_map(|(start, block)| {
            block.adoptable.clone().step_by(PAGE).map(move |address| (address, Some(start)))
        });
        let mut copies = 0;
        let pages: Vec<_> =
            (private.map(|address| (address, None)).take(BATCH / 2).chain(blocks).take(MOST_UNTOUCHED))
                .take_while(|&(address, _)| {
                    copies += usize::from(!pagemap.is_unchanged(address..address + PAGE));
                    copies <= BATCH
                })
                .collect();
        if pages.is_empty() {
            return Ok(false);
        }
        let mappings = Mappings::read()?;
        state.is_pinned = mappings.may_be_pinned();
        if state.is_pinned {
            return Ok(false);
        }
        let is_plain = |address, is_new: bool| {
            mappings
                .within(address..address + PAGE)
                .all(|it| it.has_plain_access() && it.is_anonymous == is_new)
        };
        let slots = state.filing.store.take(pages.len())?;
        let mut candidates: Vec<_> = (pages.into_iter().zip(slots))
            .map(|((address, block), slot)| Candidate {
                address,
                block,
                slot,
                is_plain: is_plain(address, block.is_some()),
                outcome: Outcome::Waiting,
            })
            .collect();
        let stopped = hold.stop(&state.work.threads, || {
            let start = Instant::now();
            for candidate in &mut candidates {
                // SAFETY: the page is a live block's, and no other thread runs.
                let outcome = unsafe { transfer(candidate, pagemap) };
                candidate.outcome =
                    outcome.unwrap_or_else(|error| last_words::say(&state.filing.store.folder, &error));
            }
            start.elapsed()
        });
        let has_moved = candidates.iter().any(|it| !matches!(it.outcome, Outcome::Waiting | Outcome::Stuck));
        candidates.into_iter().for_each(|candidate| record(state, candidate));
        state.counts.waited +=
            stopped.ok_or_else(|| io::Error::other("a thread is in a call that cannot be paused"))?;
        has_moved.then(|| state.note_progress());
        Ok(has_moved)
    }
}

/// An error means that the page may have no mapping.
///
/// # Safety
/// The page is a live block's, and nothing touches it meanwhile.
unsafe fn transfer(candidate: &Candidate, pagemap: PageTable<'_>) -> io::Result<Outcome> {
    let (address, range) = (candidate.address, candidate.address..candidate.address + PAGE);
    if !candidate.is_plain || memory::is_locked(address) {
        return Ok(Outcome::Stuck);
    }
    let Ok(place) = candidate.slot.place() else { return Ok(Outcome::Stuck) };
    // SAFETY: an unchanged page holds zeros, or what its frozen slot holds. Any other is copied before it is replaced.
    unsafe {
        let outcome = match (pagemap.is_unchanged(range.clone()), candidate.block) {
            (true, None) => return Ok(if memory::arm(address) { Outcome::Armed } else { Outcome::Stuck }),
            (true, Some(_)) => Outcome::Untouched,
            (false, _) if memory::copy(address, place).is_ok() => Outcome::Copied,
            (false, _) => return Ok(Outcome::Stuck),
        };
        memory::map(range, place, false).map(|()| outcome)
    }
}

fn record(state: &mut State, Candidate { address, block, slot, outcome, .. }: Candidate) {
    let (filing, mut page) = (&mut state.filing, None);
    if let Some((start, block)) =
        block.filter(|_| outcome != Outcome::Waiting).and_then(|it| Some((it, state.blocks.get(it)?)))
    {
        let offset = address - start;
        page = Some(Page::adopted(
            slot.clone(),
            block.name.of_page(offset.div_ceil(PAGE)),
            block.birth + offset as u64,
            outcome == Outcome::Untouched,
        ));
        state.blocks.set_adoptable(start, address + PAGE..block.adoptable.end);
    }
    match (outcome, page) {
        (Outcome::Copied | Outcome::Untouched, Some(page)) => filing.table.insert(address, page),
        (Outcome::Copied, None) => {
            let old = filing.table.get_mut(address).map(|page| std::mem::replace(&mut page.slot, slot));
            filing.dead.extend(old.map(|slot| Dead { slot, is_resident: true }));
        }
        (Outcome::Stuck, _) => {
            // A copy may have begun.
            filing.dead.push_back(Dead { slot, is_resident: false });
            filing
                .table
                .get_mut(address)
                .into_iter()
                .for_each(|page| (page.is_stuck, page.used) = (true, Instant::now()));
        }
        _ => filing.store.put(slot),
    }
    if matches!(outcome, Outcome::Copied | Outcome::Armed) {
        filing.table.set_presence(address, Presence::Armed);
    }
}
