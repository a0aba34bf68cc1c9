//! The processes of a job, on one clock.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use tenure_profile::{Account, Ending, Place, Process, Resident, Site, Timeline};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Profile,
    Trace,
    Snapshot,
}

#[derive(Debug)]
pub struct Job {
    pub file: String,
    pub kind: Kind,
    /// If not, time counts events.
    pub has_clock: bool,
    /// Whether the file was written to its end.
    pub is_whole: bool,
    /// The one that leads the job comes first.
    pub processes: Vec<Process>,
    pub warnings: Vec<String>,
}

/// The memory of some processes in one place, together.
pub struct Sum<'a> {
    /// By the timeline's numbers: the index of a process, and a site of it.
    pub sites: Vec<(usize, &'a Site)>,
    pub timeline: Timeline,
}

impl Job {
    /// A job of one process that ended well.
    pub fn single(file: String, kind: Kind, has_clock: bool, mut process: Process) -> Self {
        process.ending = Some(Ending::Status(0));
        Self { file, kind, has_clock, is_whole: true, processes: vec![process], warnings: Vec::new() }
    }

    pub fn is_complete(&self) -> bool {
        self.is_whole && self.processes.first().is_some_and(|first| first.ending == Some(Ending::Status(0)))
    }

    pub fn places(&self) -> BTreeSet<Place> {
        self.processes.iter().flat_map(|process| &process.accounts).map(|account| account.place).collect()
    }

    /// When each process began, after the earliest.
    pub fn starts(&self) -> Vec<u64> {
        let starts = self.processes.iter().map(|process| process.identity.start);
        let earliest = starts.clone().min().unwrap_or(0);
        starts.map(|start| (start - earliest).min(1 << 58)).collect()
    }

    pub fn duration(&self) -> u64 {
        self.starts().iter().zip(&self.processes).map(|(start, it)| start + it.duration()).max().unwrap_or(0)
    }

    /// Merges the timelines. A process's blocks end with it.
    pub fn sum(&self, place: Place) -> Sum<'_> {
        struct Source<'a> {
            account: &'a Account,
            first_site: u32,
            start: u64,
            end: u64,
        }
        let (mut sum, mut sources) = (Sum { sites: Vec::new(), timeline: Timeline::default() }, Vec::new());
        for ((index, process), start) in self.processes.iter().enumerate().zip(self.starts()) {
            let Some(account) = process.account(place) else { continue };
            // One that was killed lived until its next sample was due.
            let end = start
                + process.duration()
                + if process.ending.is_some() { 0 } else { 2 * Resident::LONGEST_GAP };
            sources.push(Source { account, first_site: sum.sites.len() as u32, start, end });
            sum.sites.extend(account.sites().iter().map(|site| (index, site)));
        }
        let job_end = self.duration();
        let time_of = |source: &Source<'_>, moment: usize| match source.account.timeline().moments() {
            moments if moment < moments.len() => Some(source.start + moments[moment].time),
            moments => (moment == moments.len() && moment > 0 && source.end < job_end).then_some(source.end),
        };
        let firsts =
            sources.iter().enumerate().filter_map(|(index, it)| Some(Reverse((time_of(it, 0)?, index, 0))));
        let mut next: BinaryHeap<_> = firsts.collect();
        while let Some(Reverse((time, index, moment))) = next.pop() {
            let source = &sources[index];
            let timeline = source.account.timeline();
            if moment < timeline.moments().len() {
                let changes = timeline.changes(moment).iter();
                sum.timeline.push(time, changes.map(|&(site, bytes)| (source.first_site + site, bytes)));
            } else {
                let left =
                    (source.first_site..).zip(timeline.state(moment - 1, source.account.sites().len()));
                sum.timeline
                    .push(time, left.filter(|it| it.1 > 0).map(|(site, bytes)| (site, -(bytes as i64))));
            }
            next.extend(time_of(source, moment + 1).map(|time| Reverse((time, index, moment + 1))));
        }
        sum
    }
}
