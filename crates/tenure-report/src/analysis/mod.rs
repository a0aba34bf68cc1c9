//! The figures of a report. They are its JSON, and the text and the page are made from them.

mod growth;
mod hints;
pub mod lines;

use std::cmp::Reverse;

use serde::Serialize;
use tenure_profile::{Account, Ending, Place, Process, Resident};

use crate::job::{Job, Kind};
use hints::Evidence;
pub use hints::Hint;
use lines::{Line, Location, by_line};

/// A line that has grown by less is no leak, unless that is a twentieth of the peak and an eighth of this.
const LEAST_LEAK_BYTES: u64 = 256 << 10;

#[derive(Debug, Serialize)]
pub struct Figures {
    pub file: String,
    pub kind: Kind,
    pub complete: bool,
    pub ending: String,
    pub seconds: Option<f64>,
    pub allocations: u64,
    pub steps: u64,
    /// The device with the highest peak, or the host if no device was used.
    #[serde(flatten)]
    pub main: Peak,
    pub other_places: Vec<Peak>,
    pub leaks: Vec<Leak>,
    pub refusal: Option<Refusal>,
    /// Of the process whose RSS was highest.
    pub rss: Option<Rss>,
    pub hints: Vec<Hint>,
    pub processes: Vec<ProcessFigures>,
    pub warnings: Vec<String>,
}

/// The moment at which all processes together had the most in a place.
#[derive(Debug, Serialize)]
pub struct Peak {
    pub place: String,
    pub peak_live_bytes: u64,
    pub peak_seconds: Option<f64>,
    pub peak: Vec<Line>,
}

#[derive(Debug, Serialize)]
pub struct Leak {
    #[serde(flatten)]
    pub line: Line,
    pub place: String,
    pub bytes_per_step: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Refusal {
    #[serde(flatten)]
    pub location: Location,
    pub bytes: u64,
    pub place: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rss {
    pub pid: u32,
    pub bytes: u64,
    pub tensor_bytes: u64,
    pub cache_bytes: u64,
    pub malloc_bytes: u64,
    pub other_bytes: u64,
    pub file_bytes: u64,
    pub shared_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct ProcessFigures {
    pub pid: u32,
    pub parent: u32,
    pub rank: Option<u32>,
    /// Such as "main", "rank 1" or "worker".
    pub role: String,
    pub command: String,
    pub complete: bool,
    pub ending: String,
    /// Its own peak, in the place where that was highest.
    pub peak_live_bytes: u64,
    pub peak: Vec<Line>,
    pub rss: Option<Rss>,
}

impl Figures {
    pub fn of(job: &Job) -> Self {
        let mut peaks: Vec<_> = job.places().into_iter().map(|place| (place, Peak::of(job, place))).collect();
        peaks.sort_by_key(|(place, peak)| (*place == Place::Host, Reverse(peak.peak_live_bytes)));
        let mut peaks = peaks.into_iter().map(|(_, peak)| peak);
        let (leaks, hints) = leaks_and_hints(job);
        let processes: Vec<_> =
            (0..job.processes.len()).map(|index| ProcessFigures::of(job, index)).collect();
        let accounts = job.processes.iter().flat_map(|process| &process.accounts);
        let refusal = job.processes.iter().find_map(|process| {
            let it = process.refusal?;
            Some(Refusal {
                location: Location::of(&process.stacks, it.stack),
                bytes: it.bytes,
                place: it.place.to_string(),
            })
        });
        let ending = job.processes.first().and_then(|first| first.ending);
        Self {
            file: job.file.clone(),
            kind: job.kind,
            complete: job.is_complete(),
            ending: if !job.is_whole {
                let other_causes =
                    if ending.is_none() { "it was killed or is still running, or " } else { "" };
                format!("{other_causes}its file was cut short")
            } else {
                describe(ending)
            },
            seconds: seconds(job, job.duration()),
            allocations: accounts.map(Account::clock).fold(0, u64::saturating_add),
            steps: job.processes.iter().map(|process| process.steps).max().unwrap_or(0),
            main: peaks.next().unwrap_or_else(|| Peak::of(job, Place::Host)),
            other_places: peaks.collect(),
            leaks,
            refusal,
            rss: processes.iter().filter_map(|process| process.rss).max_by_key(|rss| rss.bytes),
            hints,
            processes,
            warnings: job.warnings.clone(),
        }
    }
}

fn seconds(job: &Job, time: u64) -> Option<f64> {
    job.has_clock.then_some(time as f64 / 1e6)
}

fn describe(ending: Option<Ending>) -> String {
    match ending {
        None => "it was killed, or is still running".to_owned(),
        Some(Ending::Status(0)) => "it ended normally".to_owned(),
        Some(Ending::Status(status)) => format!("it ended with status {status}"),
        Some(Ending::Terminated) => "it was ended by SIGTERM".to_owned(),
        Some(Ending::Exception) => "it ended with an exception".to_owned(),
    }
}

impl Peak {
    fn of(job: &Job, place: Place) -> Self {
        let sum = job.sum(place);
        let moment = sum.timeline.peak();
        let state = moment.map_or_else(Vec::new, |moment| sum.timeline.state(moment, sum.sites.len()));
        let shares = sum.sites.iter().zip(state);
        let moment = moment.map(|moment| sum.timeline.moments()[moment]);
        Self {
            place: place.to_string(),
            peak_live_bytes: moment.map_or(0, |moment| moment.bytes),
            peak_seconds: moment.and_then(|moment| seconds(job, moment.time)),
            peak: by_line(
                shares.map(|(&(process, site), bytes)| (&job.processes[process].stacks, site.stack, bytes)),
            ),
        }
    }
}

impl ProcessFigures {
    fn of(job: &Job, index: usize) -> Self {
        const LINES: usize = 5;
        let process = &job.processes[index];
        let identity = &process.identity;
        let states = process.accounts.iter().map(|account| (account, at_peak(account)));
        let highest = states.max_by_key(|(_, state)| state.iter().sum::<u64>());
        let shares = highest.iter().flat_map(|(account, state)| account.sites().iter().zip(state));
        let mut peak = by_line(shares.map(|(site, &bytes)| (&process.stacks, site.stack, bytes)));
        let peak_live_bytes = peak.iter().map(|line| line.bytes).sum();
        peak.truncate(LINES);
        // A rank's workers inherit its number.
        let parent = job.processes.iter().find(|other| other.identity.pid == identity.parent);
        let role = match identity.rank {
            Some(rank) if parent.is_some_and(|it| it.identity.rank == identity.rank) => {
                format!("worker of rank {rank}")
            }
            Some(rank) => format!("rank {rank}"),
            None => if index == 0 { "main" } else { "worker" }.to_owned(),
        };
        Self {
            pid: identity.pid,
            parent: identity.parent,
            rank: identity.rank,
            role,
            command: identity.command.clone(),
            complete: process.ending == Some(Ending::Status(0)),
            ending: describe(process.ending),
            peak_live_bytes,
            peak,
            rss: Rss::highest(process),
        }
    }
}

impl Rss {
    fn highest(process: &Process) -> Option<Self> {
        // RSS stays level after a peak, while the pool keeps what was freed. The peak itself says more.
        let most = process.resident.iter().map(Resident::total).max()?;
        let highest = process.resident.iter().filter(|sample| sample.total() >= most - most / 100);
        let sample = highest.max_by_key(|sample| (sample.tensors >> 20, sample.total()))?;
        let [tensor_bytes, cache_bytes, malloc_bytes, other_bytes, file_bytes, shared_bytes] = sample.parts();
        let (pid, bytes) = (process.identity.pid, sample.total());
        Some(Self {
            pid,
            bytes,
            tensor_bytes,
            cache_bytes,
            malloc_bytes,
            other_bytes,
            file_bytes,
            shared_bytes,
        })
    }

    /// The parts, named for people.
    pub fn parts(&self) -> [(&'static str, u64); 6] {
        [
            ("tensors and arrays", self.tensor_bytes),
            ("tenure's cache", self.cache_bytes),
            ("other mallocs", self.malloc_bytes),
            ("Python's objects, changed pages of files, and the like", self.other_bytes),
            ("mapped files: libraries and weights", self.file_bytes),
            ("shared memory", self.shared_bytes),
        ]
    }
}

/// Each site's bytes at the account's own peak.
fn at_peak(account: &Account) -> Vec<u64> {
    let (timeline, sites) = (account.timeline(), account.sites().len());
    timeline.peak().map_or_else(|| vec![0; sites], |moment| timeline.state(moment, sites))
}

fn leaks_and_hints(job: &Job) -> (Vec<Leak>, Vec<Hint>) {
    let (mut leaks, mut hints, mut comparisons) = (Vec::new(), Vec::new(), growth::MOST_COMPARISONS);
    for place in job.places() {
        let (mut shares, mut steps) = (Vec::new(), 0);
        for process in &job.processes {
            let Some(account) = process.account(place) else { continue };
            let at_peak = at_peak(account);
            let least = (at_peak.iter().sum::<u64>() / 20).clamp(LEAST_LEAK_BYTES / 8, LEAST_LEAK_BYTES);
            let mut found = growth::leaks(process, account, &mut comparisons);
            let share = |leak: &growth::Growth<'_>| (&process.stacks, leak.site.stack, leak.bytes);
            let lines = by_line(found.iter().map(share)).into_iter().filter(|line| line.bytes >= least);
            let lines: std::collections::HashSet<_> =
                lines.map(|it| it.location.file.zip(it.location.line)).collect();
            found.retain(|it| {
                lines.contains(&process.stacks.own_line(it.site.stack).map(|it| (it.file.clone(), it.line)))
            });
            shares.extend(found.iter().map(share));
            steps = steps.max(process.steps);
            hints.extend(
                Evidence { kind: job.kind, process, account, leaks: &found, at_peak: &at_peak }.hints(),
            );
        }
        let leak = |line: Line| Leak {
            place: place.to_string(),
            bytes_per_step: line.bytes.checked_div(steps),
            line,
        };
        leaks.extend(by_line(shares).into_iter().map(leak));
    }
    hints.extend(job.processes.iter().filter_map(hints::growth_outside));
    leaks.sort_by_key(|leak| Reverse(leak.line.bytes));
    // Ranks and workers run the same code, and need the same advice once.
    hints.sort_by_key(|hint| Reverse(hint.bytes));
    let mut seen = std::collections::HashSet::new();
    hints.retain(|hint| seen.insert((hint.kind, hint.location.file.clone(), hint.location.line)));
    (leaks, hints)
}
