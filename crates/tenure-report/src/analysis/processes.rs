//! Each process of a job, and how it ended.

use serde::Serialize;
use tenure_profile::{Account, Ending, Member, Place, Process};

use super::lines::{Line, by_line};
use super::resident::{Census, Rss};
use crate::job::Job;

const LINES: usize = 5;
/// A descendant that recorded nothing is listed from this size on.
const LEAST_HELPER_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, Serialize)]
pub struct ProcessFigures {
    pub pid: u32,
    pub parent: u32,
    pub rank: Option<u32>,
    pub machine: Option<String>,
    /// Such as "main", "rank 1" or "worker".
    pub role: String,
    pub command: String,
    pub complete: bool,
    pub ending: String,
    /// Its own peak, in the place where that was highest.
    pub peak_live_bytes: u64,
    pub peak: Vec<Line>,
    pub resident_bytes: Option<u64>,
    pub resident: Vec<Line>,
    pub rss: Option<Rss>,
}

pub fn of_tensors(process: &Process) -> impl Iterator<Item = &Account> {
    process.accounts.iter().filter(|account| account.place != Place::Process)
}

/// Those that have recorded, in the job's order, and then those that were only seen from outside.
pub fn all(job: &Job) -> Vec<ProcessFigures> {
    let unrecorded = unrecorded(job).filter(|(_, member)| member.bytes >= LEAST_HELPER_BYTES);
    let helpers = unrecorded.map(|(leader, member)| ProcessFigures {
        pid: member.pid,
        parent: leader.identity.pid,
        machine: machine(leader),
        role: if member.is_recorded { "worker" } else { "helper" }.to_owned(),
        command: member.name.clone(),
        complete: !member.is_recorded,
        ending: if member.is_recorded { "its lines are missing" } else { "it was seen only from outside" }
            .to_owned(),
        resident_bytes: Some(member.bytes),
        ..ProcessFigures::default()
    });
    (0..job.processes.len()).map(|index| ProcessFigures::of(job, index)).chain(helpers).collect()
}

/// The descendants that the job has no records of, each with its leader.
fn unrecorded(job: &Job) -> impl Iterator<Item = (&Process, &Member)> {
    let mut known: std::collections::HashSet<_> =
        job.processes.iter().map(|it| (&it.machine, it.identity.pid)).collect();
    let leaders = job.processes.iter().filter(|_| !job.is_one_process_of_many);
    let members = leaders.flat_map(|leader| leader.members.values().map(move |member| (&**leader, member)));
    members.filter(move |(leader, member)| known.insert((&leader.machine, member.pid)))
}

fn machine(process: &Process) -> Option<String> {
    Some(process.machine.clone()).filter(|name| !name.is_empty())
}

impl ProcessFigures {
    fn of(job: &Job, index: usize) -> Self {
        let process = &job.processes[index];
        let identity = &process.identity;
        let states = of_tensors(process).map(|account| (account, account.at_peak()));
        let highest = states.max_by_key(|(_, state)| state.iter().sum::<u64>());
        let shares = highest.iter().flat_map(|(account, state)| account.sites().iter().zip(state));
        let mut peak = by_line(shares.map(|(site, &bytes)| (&process.stacks, site.stack, bytes)));
        let peak_live_bytes = peak.iter().map(|line| line.bytes).sum();
        let Census { resident_bytes, mut resident, .. } = Census::of(process);
        peak.truncate(LINES);
        resident.truncate(LINES);
        // A rank's workers inherit its number.
        let parent = job
            .processes
            .iter()
            .find(|it| it.identity.pid == identity.parent && it.machine == process.machine);
        let role = match identity.rank {
            Some(rank) if parent.is_some_and(|it| it.identity.rank == identity.rank) => {
                format!("worker of rank {rank}")
            }
            Some(rank) => format!("rank {rank}"),
            None => if job.leaders.contains(&index) { "main" } else { "worker" }.to_owned(),
        };
        // That is how `multiprocessing` ends a pool.
        let is_dismissed =
            process.ending == Some(Ending::Terminated) && parent.is_some() && identity.rank.is_none();
        Self {
            pid: identity.pid,
            parent: identity.parent,
            rank: identity.rank,
            machine: machine(process),
            role,
            command: identity.command.clone(),
            complete: process.ending == Some(Ending::Status(0)) || is_dismissed,
            ending: ending(job, index),
            peak_live_bytes,
            peak,
            resident_bytes,
            resident,
            rss: Rss::highest(process),
        }
    }
}

pub fn ending(job: &Job, index: usize) -> String {
    match job.processes[index].ending {
        None if job.running.contains(&index) => "it is running".to_owned(),
        None if job.was_killed(index) => "it was killed".to_owned(),
        None => "it was killed, or is still running".to_owned(),
        Some(Ending::Status(0)) => "it ended normally".to_owned(),
        Some(Ending::Status(status)) => format!("it ended with status {status}"),
        Some(Ending::Terminated) => "it was ended by SIGTERM".to_owned(),
        Some(Ending::Exception) => "it ended with an exception".to_owned(),
        Some(Ending::Interrupted) => "it was interrupted".to_owned(),
    }
}

/// Of workers that were killed, and of those whose files are missing.
pub fn warnings(job: &Job) -> Vec<String> {
    let list = |pids: Vec<u32>| {
        let named: Vec<_> = pids.iter().take(8).map(u32::to_string).collect();
        let (noun, more) = (
            if pids.len() == 1 { "process" } else { "processes" },
            if pids.len() > 8 { " and others" } else { "" },
        );
        (!pids.is_empty()).then(|| format!("{noun} {}{more}", named.join(", ")))
    };
    let workers = (0..job.processes.len()).filter(|index| !job.leaders.contains(index));
    let killed =
        workers.filter(|&index| job.was_killed(index)).map(|index| job.processes[index].identity.pid);
    let missing =
        unrecorded(job).filter(|(leader, it)| it.is_recorded && leader.ending.is_none()).map(|it| it.1.pid);
    let killed = list(killed.collect())
        .map(|it| format!("a signal killed {it}, as the kernel does for want of memory"));
    let missing = list(missing.collect())
        .map(|it| format!("the lines of {it} are missing: copy the profile's .parts folder along with it"));
    killed.into_iter().chain(missing).collect()
}
