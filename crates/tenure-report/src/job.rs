//! The processes of a job, on one clock.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::sync::Arc;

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
    pub processes: Vec<Arc<Process>>,
    /// By their indices: the first of each file, those that are recording now, and those that are known to have been killed.
    pub leaders: BTreeSet<usize>,
    pub running: BTreeSet<usize>,
    pub killed: BTreeSet<usize>,
    /// If so, its descendants do not count.
    pub is_one_process_of_many: bool,
    pub warnings: Vec<String>,
}

/// The memory of some processes in one place, together.
pub struct Sum<'a> {
    /// By the timeline's numbers: the index of a process, and a site of it.
    pub sites: Vec<(usize, &'a Site)>,
    pub timeline: Timeline,
}

impl Job {
    /// A job with no process yet.
    pub fn new(file: String, kind: Kind, has_clock: bool) -> Self {
        let (processes, leaders, running, killed, warnings) = Default::default();
        Self {
            file,
            kind,
            has_clock,
            is_whole: true,
            processes,
            leaders,
            running,
            killed,
            is_one_process_of_many: false,
            warnings,
        }
    }

    /// A job of one process that ended well.
    pub fn single(file: String, kind: Kind, has_clock: bool, mut process: Process) -> Self {
        process.ending = Some(Ending::Status(0));
        Self { processes: vec![process.into()], leaders: [0].into(), ..Self::new(file, kind, has_clock) }
    }

    /// Takes in another file's processes, but for those that it has already.
    pub fn absorb(&mut self, other: &Self) {
        let identity = |it: &Process| (it.machine.clone(), it.identity.pid, it.identity.start);
        let known: BTreeSet<_> = self.processes.iter().map(|it| identity(it)).collect();
        (0..other.processes.len())
            .filter(|&at| !known.contains(&identity(&other.processes[at])))
            .for_each(|at| self.add(other, at));
        self.file = format!("{}, {}", self.file, other.file);
        self.is_whole &= other.is_whole;
        self.warnings.extend(other.warnings.iter().cloned());
    }

    /// One of its processes, as a job of its own.
    pub fn only(&self, index: usize) -> Self {
        let mut job = Self {
            is_one_process_of_many: true,
            leaders: [0].into(),
            ..Self::new(self.file.clone(), self.kind, self.has_clock)
        };
        job.add(self, index);
        job
    }

    fn add(&mut self, other: &Self, index: usize) {
        let sets = [
            (&mut self.leaders, &other.leaders),
            (&mut self.running, &other.running),
            (&mut self.killed, &other.killed),
        ];
        sets.into_iter()
            .filter(|(_, theirs)| theirs.contains(&index))
            .for_each(|(own, _)| _ = own.insert(self.processes.len()));
        self.processes.push(other.processes[index].clone());
    }

    pub fn was_killed(&self, index: usize) -> bool {
        let process = &self.processes[index];
        let has_seen_its_end = |leader: &Arc<Process>| {
            leader.machine == process.machine
                && leader.members.get(&process.identity.pid).is_some_and(|it| it.end.is_some())
        };
        self.killed.contains(&index)
            || process.ending.is_none()
                && self.leaders.iter().any(|&it| has_seen_its_end(&self.processes[it]))
    }

    pub fn is_complete(&self) -> bool {
        self.is_whole
            && !self.leaders.is_empty()
            && self.leaders.iter().all(|&it| self.processes[it].ending == Some(Ending::Status(0)))
    }

    /// Where tensors lie.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.accounts().into_iter().filter(|&place| place != Place::Process)
    }

    /// Those, and the whole process if that was recorded.
    pub fn accounts(&self) -> BTreeSet<Place> {
        self.processes.iter().flat_map(|process| &process.accounts).map(|account| account.place).collect()
    }

    /// When each process began, after the earliest.
    pub fn starts(&self) -> Vec<u64> {
        let starts = self.processes.iter().map(|process| process.identity.start);
        let earliest = starts.clone().min().unwrap_or(0);
        starts.map(|start| (start - earliest).min(1 << 58)).collect()
    }

    /// When each process began and ended. One that was killed lived until its leader last saw it, or else until its next
    /// sample was due.
    pub fn spans(&self) -> Vec<[u64; 2]> {
        let members =
            self.processes.iter().flat_map(|leader| leader.members.values().map(move |it| (leader, it)));
        let ends: HashMap<_, _> =
            members.filter_map(|(leader, it)| Some(((&leader.machine, it.pid), it.end?))).collect();
        let span = |(process, start): (&Arc<Process>, u64)| {
            let seen = ends
                .get(&(&process.machine, process.identity.pid))
                .map(|end| end.saturating_sub(process.identity.start));
            let longest =
                process.duration() + if process.ending.is_some() { 0 } else { 2 * Resident::LONGEST_GAP };
            [start, start + seen.unwrap_or(longest).clamp(process.duration(), longest)]
        };
        self.processes.iter().zip(self.starts()).map(span).collect()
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
        for ((index, process), [start, end]) in self.processes.iter().enumerate().zip(self.spans()) {
            let Some(account) = process.account(place) else { continue };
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
