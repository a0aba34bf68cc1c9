//! The figures of a report. They are its JSON, and the text and the page are made from them.

use std::cmp::Reverse;

use serde::Serialize;
use tenure_profile::{Account, Place};

use super::advice::{self, Hint, Target};
use super::comparison::{self, Comparison};
use super::leaks::{self, Leak};
use super::lines::{Line, Location, by_line};
use super::processes::{self, ProcessFigures, of_tensors};
use super::resident::{Census, Rss};
use super::roles::{Purpose, Roles, mapped_weights};
use super::total::{self, Machine};
use super::{ram, verdict};
use crate::job::{Job, Kind};

#[derive(Debug, Serialize)]
pub struct Figures {
    pub verdict: String,
    pub file: String,
    pub kind: Kind,
    pub complete: bool,
    pub running: bool,
    pub ending: String,
    pub seconds: Option<f64>,
    pub allocations: u64,
    pub steps: u64,
    /// Null for a file without RSS.
    pub job_bytes: Option<u64>,
    pub machines: Vec<Machine>,
    /// Of the process that had the most.
    #[serde(flatten)]
    pub census: Census,
    /// The device with the highest peak, or the host if no device was used.
    #[serde(flatten)]
    pub main: Peak,
    pub other_places: Vec<Peak>,
    /// The peak of all blocks on the host, tensors or not.
    pub all_blocks: Option<Peak>,
    pub leaks: Vec<Leak>,
    /// How far the memory rose all through the job, leak or not.
    pub growth_bytes: u64,
    pub refusal: Option<Refusal>,
    /// Of the process whose RSS was highest.
    pub rss: Option<Rss>,
    pub hints: Vec<Hint>,
    pub target_bytes: Option<u64>,
    pub advice: Vec<Hint>,
    /// Null for a job that ran without `--ram`.
    pub spill: Option<ram::Spill>,
    pub ram_estimates: Vec<ram::Estimate>,
    pub against: Option<Comparison>,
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
    /// Null unless a PyTorch model ran there.
    pub roles: Option<Roles>,
}

#[derive(Debug, Serialize)]
pub struct Refusal {
    #[serde(flatten)]
    pub location: Location,
    pub bytes: u64,
    pub place: String,
}

impl Figures {
    /// `target` is the size that the user wants the job to fit in.
    pub fn of(job: &Job, target: Option<u64>) -> Self {
        let mut peaks: Vec<_> = job.places().map(|place| (place, Peak::of(job, place))).collect();
        peaks.sort_by_key(|(place, peak)| (*place == Place::Host, Reverse(peak.peak_live_bytes)));
        let leading = peaks.first().map_or(Place::Host, |first| first.0);
        let mut peaks = peaks.into_iter().map(|(_, peak)| peak);
        let (piles, machines, ram_estimates) =
            (leaks::piles(job), total::machines(job), ram::estimates(job, target));
        let job_bytes = machines.iter().map(|machine| machine.job_bytes).reduce(u64::saturating_add);
        let aim = target
            .map(|bytes| Target { bytes, estimate: ram_estimates.iter().find(|it| it.ram_bytes == bytes) });
        let [hints, advice] = advice::give(job, &piles, job_bytes, leading, aim);
        let processes = processes::all(job);
        let refusal = job.processes.iter().find_map(|process| {
            let it = process.refusal?;
            Some(Refusal {
                location: Location::of(&process.stacks, it.stack),
                bytes: it.bytes,
                place: it.place.to_string(),
            })
        });
        let accounts = job.processes.iter().flat_map(|process| of_tensors(process));
        let mut figures = Self {
            verdict: String::new(),
            file: job.file.clone(),
            kind: job.kind,
            complete: job.is_complete(),
            running: job.leaders.iter().any(|leader| job.running.contains(leader)),
            ending: ending(job),
            seconds: seconds(job, job.duration()),
            allocations: accounts.map(Account::clock).fold(0, u64::saturating_add),
            steps: job.processes.iter().map(|process| process.steps).max().unwrap_or(0),
            job_bytes,
            machines,
            census: Census::of_job(job),
            main: peaks.next().unwrap_or_else(|| Peak::of(job, Place::Host)),
            other_places: peaks.collect(),
            all_blocks: job.accounts().contains(&Place::Process).then(|| Peak::of(job, Place::Process)),
            leaks: leaks::by_size(job, &piles),
            growth_bytes: job.processes.iter().map(|it| leaks::steady_growth(it)).max().unwrap_or(0),
            refusal,
            rss: processes.iter().filter_map(|process| process.rss).max_by_key(|rss| rss.bytes),
            hints,
            target_bytes: target,
            advice,
            spill: ram::Spill::of(job),
            ram_estimates,
            against: None,
            processes,
            warnings: job.warnings.iter().cloned().chain(processes::warnings(job)).collect(),
        };
        figures.verdict = verdict::of(&figures.evidence(job));
        figures
    }

    /// The figure to size a machine by, or the peak for a file that lacks it.
    pub fn total(&self) -> u64 {
        self.job_bytes.unwrap_or(self.main.peak_live_bytes)
    }

    /// Whole processes are compared if both runs have them, and else their tensors.
    pub fn compare(&mut self, job: &Job, old_job: &Job, old: &Self) {
        let (file, [lines, old_lines]) = (old.file.clone(), [job, old_job].map(comparison::lines));
        let is_whole = !lines.is_empty() && !old_lines.is_empty();
        let comparison = match is_whole {
            true => Comparison::new(file, (self.total(), &lines), (old.total(), &old_lines)),
            false => Comparison::new(
                file,
                (self.main.peak_live_bytes, &self.main.peak),
                (old.main.peak_live_bytes, &old.main.peak),
            ),
        };
        (self.verdict, self.against) = (verdict::of_comparison(job, &comparison), Some(comparison));
    }

    fn evidence<'a>(&'a self, job: &'a Job) -> verdict::Evidence<'a> {
        let is_on_host = self.main.place == Place::Host.to_string() && !self.census.resident.is_empty();
        let (total, lines) = if is_on_host {
            (self.total(), &self.census.resident)
        } else {
            (self.main.peak_live_bytes, &self.main.peak)
        };
        let Self { leaks, hints, advice, target_bytes: target, .. } = self;
        verdict::Evidence { job, total, lines, leaks, hints, advice, target: *target }
    }

    /// What the highest RSS is made of, named for people.
    pub fn parts(&self) -> Vec<(&'static str, u64)> {
        if self.census.contents.is_empty() {
            return self.rss.iter().flat_map(Rss::parts).filter(|part| part.1 > 0).collect();
        }
        self.census.contents.iter().map(|share| (share.content.label(), share.bytes)).collect()
    }

    /// What people are shown: the advice, and without a target the faults that save too little for it.
    pub fn suggestions(&self) -> Vec<&Hint> {
        let is_left =
            |hint: &&Hint| self.target_bytes.is_none() && self.advice.iter().all(|it| it.text != hint.text);
        self.advice.iter().chain(self.hints.iter().filter(is_left)).collect()
    }
}

/// That of the first leader that did not end well.
fn ending(job: &Job) -> String {
    let has_failed = |&index: &usize| job.processes[index].ending != Some(tenure_profile::Ending::Status(0));
    match job.leaders.iter().copied().find(has_failed) {
        Some(index) if job.is_whole || job.running.contains(&index) || job.was_killed(index) => {
            processes::ending(job, index)
        }
        Some(_) => "it was killed or is still running, or its file was cut short".to_owned(),
        None if job.is_whole => "it ended normally".to_owned(),
        None => "its file was cut short".to_owned(),
    }
}

fn seconds(job: &Job, time: u64) -> Option<f64> {
    job.has_clock.then_some(time as f64 / 1e6)
}

impl Peak {
    fn of(job: &Job, place: Place) -> Self {
        let sum = job.sum(place);
        let moment = sum.timeline.peak();
        let state = moment.map_or_else(Vec::new, |moment| sum.timeline.state(moment, sum.sites.len()));
        let shares = || {
            sum.sites.iter().zip(&state).map(|(&(index, site), &bytes)| (&*job.processes[index], site, bytes))
        };
        let moment = moment.map(|moment| sum.timeline.moments()[moment]);
        Self {
            place: place.to_string(),
            peak_live_bytes: moment.map_or(0, |moment| moment.bytes),
            peak_seconds: moment.and_then(|moment| seconds(job, moment.time)),
            peak: by_line(shares().map(|(process, site, bytes)| (&process.stacks, site.stack, bytes))),
            roles: Roles::of(shares().map(|(process, site, bytes)| (Purpose::of(process, site), bytes))).map(
                |it| Roles {
                    weights: it.weights + if place == Place::Host { mapped_weights(job) } else { 0 },
                    ..it
                },
            ),
        }
    }
}
