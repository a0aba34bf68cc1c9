//! Sees which pages the program touches. An armed page is out of the page table, so a touch puts it back there.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use tenure_os::descriptor::Descriptor;
use tenure_os::page_table::{self, PageTable};

use crate::PAGE;
use crate::disk::memory;
use crate::pages::{Presence, Table};

/// A page is armed again this long after a touch. If it is touched at once, it is in constant use, and the time doubles.
const RESTS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(2)];
const AT_ONCE: Duration = Duration::from_millis(4);
/// One scan covers pages that lie this close.
const GAP: usize = 8 * PAGE;

pub struct Touches {
    pagemap: Descriptor,
    /// RSS at the last scan, if no page has been armed since.
    scanned_at: Option<[usize; 2]>,
    /// When rests were last cut short.
    hurried: Instant,
}

impl Touches {
    pub fn new() -> io::Result<Self> {
        Ok(Self { pagemap: Descriptor::open(page_table::PATH)?, scanned_at: None, hurried: Instant::now() })
    }

    /// The pages that are in the page table, and not known to be.
    pub fn find(&mut self, table: &Table, rss: [usize; 2]) -> Vec<usize> {
        let mut touched = Vec::new();
        if table.len() == 0 || self.scanned_at.replace(rss) == Some(rss) {
            return touched;
        }
        let Ok(pagemap) = self.pagemap.get() else {
            let _ = Self::new().map(|again| *self = again);
            return touched;
        };
        let mut runs: Vec<Range<usize>> = Vec::new();
        for next in table.runs() {
            match runs.last_mut() {
                Some(run) if next.start <= run.end + GAP => run.end = next.end,
                _ => runs.push(next),
            }
        }
        let is_news =
            |&address: &usize| table.get(address).is_some_and(|page| page.presence() != Presence::Mapped);
        for run in runs {
            PageTable(pagemap).each_present(run, |part| {
                let from = touched.last().map_or(0, |last| last + PAGE).max(part.start / PAGE * PAGE);
                touched.extend((from..part.end).step_by(PAGE).filter(is_news));
            });
        }
        touched
    }

    /// Arms the pages that have rested. An allocation may start another operation, so it cuts a long rest short.
    pub fn arm_rested(&mut self, table: &mut Table, has_allocated: bool) {
        let longest =
            if has_allocated && self.hurried.elapsed() > 2 * RESTS[0] { RESTS[0] } else { RESTS[1] };
        if longest == RESTS[0] {
            self.hurried = Instant::now();
        }
        let now = Instant::now();
        let rested = table
            .with(Presence::Mapped)
            .filter(|(_, page)| now - page.since >= page.rest.clamp(RESTS[0], longest));
        rested
            .map(|it| it.0)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|address| _ = self.arm(table, address));
    }

    /// False if it cannot be, as after a fork.
    pub fn arm(&mut self, table: &mut Table, address: usize) -> bool {
        let Some(page) = table.get_mut(address).filter(|page| !page.slot.is_frozen()) else { return false };
        // SAFETY: the page is a shared mapping of its slot.
        let is_armed = unsafe { memory::arm(address) };
        page.is_stuck = !is_armed;
        if !is_armed {
            (page.rest, page.used) = (RESTS[1], Instant::now());
        }
        table.set_presence(address, if is_armed { Presence::Armed } else { Presence::Mapped });
        self.scanned_at = None;
        is_armed
    }
}

/// Notes a touch. False if it only goes on from the last.
pub fn note(table: &mut Table, address: usize) -> bool {
    let Some(page) = table.get_mut(address) else { return false };
    let goes_on =
        page.presence() == Presence::Armed && page.used < page.since && page.since.elapsed() < AT_ONCE;
    page.rest = if goes_on { (2 * page.rest).clamp(2 * RESTS[0], RESTS[1]) } else { Duration::ZERO };
    (page.used, page.reason) = (Instant::now(), None);
    table.set_presence(address, Presence::Mapped);
    !goes_on
}
