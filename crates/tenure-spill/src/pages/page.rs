use std::time::{Duration, Instant};

use crate::disk::Slot;
use crate::policy::{Direction, Name};

const LONG_AGO: Duration = Duration::from_secs(5);

/// Where a page's bytes are, as far as the pager has seen.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Presence {
    /// On disk only.
    Absent,
    Fetching,
    /// In the page cache but not in the page table, so that a touch shows.
    Armed,
    Evicting,
    Mapped,
}

impl Presence {
    pub const COUNT: usize = Self::Mapped as usize + 1;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Foreseen,
    Neighbour(Direction),
}

pub struct Page {
    pub slot: Slot,
    pub name: Name,
    /// Its place in the order in which the pages were allocated.
    pub rank: u64,
    pub(super) presence: Presence,
    /// The blocks that lie on it, and the shelf if more may come.
    pub(super) users: u32,
    /// Its addresses are the pool's.
    pub is_adopted: bool,
    /// It has never been touched, so there is nothing to read.
    pub is_blank: bool,
    /// The program has locked it, or changed its access, so that it could not be moved at the last try.
    pub is_stuck: bool,
    /// When its presence last changed.
    pub since: Instant,
    /// When it was last touched or fetched.
    pub used: Instant,
    /// How long it stays mapped after a touch. That grows while it is in constant use.
    pub rest: Duration,
    /// Why it was wanted, if it has not been touched since.
    pub reason: Option<Reason>,
}

impl Page {
    pub fn new(slot: Slot, name: Name, rank: u64) -> Self {
        let now = Instant::now();
        Self {
            slot,
            name,
            rank,
            presence: Presence::Absent,
            users: 1,
            is_adopted: false,
            is_blank: true,
            is_stuck: false,
            since: now,
            used: now,
            rest: Duration::ZERO,
            reason: None,
        }
    }

    /// It has lain in anonymous memory, where no touch shows, and counts as long unused.
    pub fn adopted(slot: Slot, name: Name, rank: u64, is_blank: bool) -> Self {
        let page = Self::new(slot, name, rank);
        Self {
            is_adopted: true,
            is_blank,
            used: page.used.checked_sub(LONG_AGO).unwrap_or(page.used),
            ..page
        }
    }

    pub fn presence(&self) -> Presence {
        self.presence
    }
}
