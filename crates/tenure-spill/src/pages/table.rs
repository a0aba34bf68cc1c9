//! Finds pages by address, by name, by rank and by presence.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use super::page::{Page, Presence};
use crate::PAGE;
use crate::policy::{Direction, Name, Neighbours};

#[derive(Default)]
pub struct Table {
    by_address: HashMap<usize, Page>,
    by_name: HashMap<Name, usize>,
    /// A block that grows in place may repeat the ranks of a later one.
    by_rank: BTreeSet<(u64, usize)>,
    by_presence: [HashSet<usize>; Presence::COUNT],
    blanks: usize,
    /// The ranges of addresses that have pages, by their ends.
    runs: BTreeMap<usize, usize>,
}

impl Table {
    pub fn len(&self) -> usize {
        self.by_address.len()
    }

    pub fn count(&self, presence: Presence) -> usize {
        self.by_presence[presence as usize].len()
    }

    /// How many have never been touched.
    pub fn blanks(&self) -> usize {
        self.blanks
    }

    pub fn resident(&self) -> usize {
        self.len() - self.count(Presence::Absent)
    }

    pub fn get(&self, address: usize) -> Option<&Page> {
        self.by_address.get(&address)
    }

    pub fn get_mut(&mut self, address: usize) -> Option<&mut Page> {
        self.by_address.get_mut(&address)
    }

    pub fn named(&self, name: Name) -> Option<usize> {
        self.by_name.get(&name).copied()
    }

    pub fn with(&self, presence: Presence) -> impl Iterator<Item = (usize, &Page)> {
        self.by_presence[presence as usize].iter().map(|&address| (address, &self.by_address[&address]))
    }

    /// In the order of their addresses.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().map(|(&end, &start)| start..end)
    }

    pub fn addresses(&self) -> Vec<usize> {
        self.runs().flat_map(|run| run.step_by(PAGE)).collect()
    }

    /// The pages that were allocated after or before one, from the nearest.
    pub fn neighbours(&self, address: usize, direction: Direction) -> impl Iterator<Item = usize> {
        let Direction { is_forward, is_beyond } = direction;
        self.get(address).into_iter().flat_map(move |page| {
            let key = Bound::Excluded((page.rank, address));
            let mut keys = self.by_rank.range(if is_forward {
                (key, Bound::Unbounded)
            } else {
                (Bound::Unbounded, key)
            });
            let all = std::iter::from_fn(move || if is_forward { keys.next() } else { keys.next_back() })
                .map(|key| key.1);
            let is_own = |other: &usize| self.by_address[other].name.has_block_of(page.name);
            let all = all.take(2 * Neighbours::DEEPEST).skip_while(move |it| is_beyond && is_own(it));
            all.take_while(move |it| is_beyond || is_own(it))
        })
    }

    pub fn insert(&mut self, address: usize, page: Page) {
        self.by_name.insert(page.name, address);
        self.by_rank.insert((page.rank, address));
        self.by_presence[page.presence as usize].insert(address);
        self.blanks += usize::from(page.is_blank);
        self.by_address.insert(address, page);
        let start = self.runs.remove(&address).unwrap_or(address);
        let next = self.runs.range(address..).next().filter(|&(_, &start)| start == address + PAGE);
        self.runs.insert(next.map_or(address + PAGE, |(&end, _)| end), start);
    }

    pub fn remove(&mut self, address: usize) -> Option<Page> {
        let page = self.by_address.remove(&address)?;
        if self.named(page.name) == Some(address) {
            self.by_name.remove(&page.name);
        }
        self.blanks -= usize::from(page.is_blank);
        self.by_rank.remove(&(page.rank, address));
        self.by_presence[page.presence as usize].remove(&address);
        let (&end, &start) = self.runs.range(address + 1..).next()?;
        self.runs.remove(&end);
        self.runs
            .extend([(address, start), (end, address + PAGE)].into_iter().filter(|(end, start)| start < end));
        Some(page)
    }

    pub fn set_presence(&mut self, address: usize, presence: Presence) {
        if let Some(page) = self.by_address.get_mut(&address) {
            self.by_presence[page.presence as usize].remove(&address);
            self.by_presence[presence as usize].insert(address);
            if presence == Presence::Mapped {
                self.blanks -= usize::from(std::mem::take(&mut page.is_blank));
            }
            (page.presence, page.since) = (presence, Instant::now());
        }
    }
}
