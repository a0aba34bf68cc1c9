//! The lines that grow, and what keeps their blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use tenure_profile::{Finding, Frame, Holding, Link, Place, Process, Resident};

use super::growth::{self, Growth};
use super::lines::{Line, Location, by_line, is_import, key};
use crate::job::Job;

/// A path is named if it keeps this share of what the first one does.
const LEAST_SHARE: u64 = 10;
const MOST_PATHS: usize = 5;

#[derive(Debug, Serialize)]
pub struct Leak {
    #[serde(flatten)]
    pub line: Line,
    pub place: String,
    pub bytes_per_step: Option<u64>,
    pub held_by: Vec<String>,
    /// The statement that stores in the first of those.
    pub stored_at: Option<Location>,
}

/// A site that leaks.
pub struct Pile<'a> {
    pub process: usize,
    pub place: Place,
    pub growth: Growth<'a>,
    holdings: Vec<(&'a Holding, f64)>,
}

pub fn piles(job: &Job) -> Vec<Pile<'_>> {
    let (mut piles, mut comparisons) = (Vec::new(), growth::MOST_COMPARISONS);
    for (index, process) in job.processes.iter().enumerate() {
        let first = piles.len();
        for account in &process.accounts {
            let found = growth::leaks(process, account, account.at_peak().iter().sum(), &mut comparisons);
            piles.extend(found.into_iter().map(|growth| Pile {
                process: index,
                place: account.place,
                holdings: growth::holdings(process, growth.site.stack),
                growth,
            }));
        }
        add_saved_inputs(process, &mut piles[first..]);
    }
    piles
}

/// A graph that no backward pass has emptied keeps its inputs too, which lie on lines that record no node.
fn add_saved_inputs<'a>(process: &'a Process, piles: &mut [Pile<'a>]) {
    let with_results =
        piles.iter().filter(|pile| growth::is_recorded(&process.stacks, pile.growth.site.stack));
    let graph = with_results
        .flat_map(|pile| &pile.holdings)
        .map(|it| it.0)
        .find(|holding| holding.link != Link::Plain);
    for pile in piles.iter_mut().filter(|pile| pile.holdings.is_empty() && pile.place != Place::Process) {
        pile.holdings.extend(graph.zip(Some(1.0)));
    }
}

pub fn by_size(job: &Job, piles: &[Pile<'_>]) -> Vec<Leak> {
    // The host's tensors and its other memory are listed together.
    let mut groups: BTreeMap<_, Vec<&Pile<'_>>> = BTreeMap::new();
    for pile in piles {
        let line = job.processes[pile.process].stacks.own_line(pile.growth.site.stack);
        groups.entry((pile.place.to_string(), line.map(key))).or_default().push(pile);
    }
    let leak = |((place, _), piles): (_, Vec<&Pile<'_>>)| {
        let line = by_line(
            piles.iter().map(|it| (&job.processes[it.process].stacks, it.growth.site.stack, it.growth.bytes)),
        )
        .pop()?;
        let marked = piles.iter().filter(|pile| job.processes[pile.process].steps > 0);
        let bytes_per_step =
            marked.map(|pile| pile.growth.bytes / pile.growth.steps).reduce(u64::saturating_add);
        let mut paths: BTreeMap<&str, (u64, Option<&Frame>)> = BTreeMap::new();
        for (holding, kept) in piles.iter().flat_map(|pile| pile.keepers()) {
            let (bytes, store) = paths.entry(&holding.path).or_default();
            (*bytes, *store) = (bytes.saturating_add(kept), store.or(holding.store.as_ref()));
        }
        let mut paths: Vec<_> = paths.into_iter().collect();
        paths.sort_by_key(|(_, (bytes, _))| Reverse(*bytes));
        let (most, store) = paths.first().map_or((0, None), |first| first.1);
        let named = paths.iter().take(MOST_PATHS).filter(|it| it.1.0 >= most / LEAST_SHARE);
        let held_by = named.map(|it| it.0.to_owned()).collect();
        Some(Leak { line, place, bytes_per_step, held_by, stored_at: store.map(Location::from) })
    };
    let mut leaks: Vec<_> = groups.into_iter().filter_map(leak).collect();
    leaks.sort_by_key(|leak| Reverse(leak.line.bytes));
    leaks
}

impl<'a> Pile<'a> {
    /// Its holdings, each with the bytes that it keeps.
    pub fn keepers(&self) -> impl DoubleEndedIterator<Item = (&'a Holding, u64)> {
        self.holdings
            .iter()
            .map(|&(holding, share)| (holding, (self.growth.bytes as f64 * share.min(1.0)) as u64))
    }

    /// In a profile of version 1: the variables that hold a graph, if it may be what keeps this.
    pub fn graph_variables(&self, process: &'a Process) -> impl Iterator<Item = &'a str> + use<'a> {
        let stack = self.growth.site.stack;
        let is_detached =
            process.findings.iter().any(|it| matches!(it, &Finding::Detached { stack: own } if own == stack));
        let may_be_kept = growth::is_recorded(&process.stacks, stack) && !is_detached;
        process.findings.iter().filter(move |_| may_be_kept).filter_map(|finding| match finding {
            Finding::Graph { variable, .. } => Some(variable.as_str()),
            _ => None,
        })
    }
}

/// How far a process's memory has risen all through its work, whatever the cause. Imports are no work.
pub fn steady_growth(process: &Process) -> u64 {
    const PARTS: u64 = 5;
    const LEAST_BYTES: u64 = 4 << 20;
    const LEAST_SHARE: u64 = 50;
    let stacks = &process.stacks;
    let imported: Vec<(u64, u64)> = process.account(Place::Process).map_or(Vec::new(), |account| {
        let sums = account
            .timeline()
            .sums(&account.sites().iter().map(|it| is_import(stacks, it.stack)).collect::<Vec<_>>());
        account.timeline().moments().iter().map(|moment| moment.time).zip(sums).collect()
    });
    let all = imported.iter().map(|it| it.1).max().unwrap_or(0);
    let start = imported.iter().find(|it| it.1 >= all - all / 10).map_or(0, |it| it.0);
    let own = |sample: &Resident| {
        let at = imported.partition_point(|it| it.0 <= sample.time).checked_sub(1);
        (sample.total() - sample.files - sample.cache).saturating_sub(at.map_or(0, |at| imported[at].1))
    };
    let length = process.duration().saturating_sub(start) / PARTS;
    let floor = |part: u64| {
        let times = start + length * part..start + length * (part + 1);
        process.resident.iter().filter(|sample| times.contains(&sample.time)).map(own).min()
    };
    let floors: Vec<_> = (1..PARTS).filter_map(floor).collect();
    let [first, _, .., last] = floors[..] else { return 0 };
    let bytes = last.saturating_sub(first);
    let is_steady = floors.is_sorted_by(|a, b| a + bytes / 10 <= *b);
    if is_steady && bytes >= LEAST_BYTES.max((last + all) / LEAST_SHARE) { bytes } else { 0 }
}
