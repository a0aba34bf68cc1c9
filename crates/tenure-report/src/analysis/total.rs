//! The physical memory of a whole job, with what its processes share counted once.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use tenure_profile::{Process, Resident};

use super::resident::Census;
use crate::job::Job;

#[derive(Debug, Serialize)]
pub struct Machine {
    /// Null if the profile does not say.
    pub name: Option<String>,
    pub job_bytes: u64,
}

/// There are none for a file without RSS.
pub fn machines(job: &Job) -> Vec<Machine> {
    let mut groups: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (process, span) in job.processes.iter().zip(job.spans()).filter(|it| !it.0.resident.is_empty()) {
        groups.entry(&process.machine).or_default().push((&**process, span));
    }
    let machine = |(name, processes): (&str, Vec<_>)| Machine {
        name: (!name.is_empty()).then(|| name.to_owned()),
        job_bytes: peak(&processes, job.is_one_process_of_many),
    };
    groups.into_iter().map(machine).collect()
}

/// A leader sees its descendants exactly, but only now and then. Each process sees all of its own peaks, but not what it
/// shares. So both are at most the truth.
fn peak(processes: &[(&Process, [u64; 2])], is_alone: bool) -> u64 {
    let members: HashSet<_> = processes.iter().flat_map(|it| it.0.members.keys()).collect();
    let pids: HashSet<_> = processes.iter().map(|it| it.0.identity.pid).collect();
    let is_root = |it: &Process| !members.contains(&it.identity.pid) && !pids.contains(&it.identity.parent);
    let own = |process: &Process| {
        let private = |it: &Resident| it.total() - it.files - it.shared;
        let inherited = process.resident.first().map_or(0, private);
        let bytes = |it: &Resident| {
            if is_root(process) { it.total() - it.files } else { private(it).saturating_sub(inherited) }
        };
        process.resident.iter().map(|it| (it.time, bytes(it))).collect::<Vec<_>>()
    };
    let with_family =
        |it: &Process| if it.family.is_empty() || is_alone { own(it) } else { it.family.clone() };
    let census = |it: &Process| Census::own_shares(it, is_root(it)).map(|share| share.1).sum();
    let from_inside = highest_sum(processes.iter().map(|&(it, span)| (own(it), span)));
    let from_outside =
        highest_sum(processes.iter().filter(|it| is_root(it.0)).map(|&(it, span)| (with_family(it), span)));
    processes.iter().map(|it| census(it.0)).fold(from_inside.max(from_outside), u64::max)
}

/// Each series has times and bytes, and lasts from the start to the end of its span.
fn highest_sum(series: impl Iterator<Item = (Vec<(u64, u64)>, [u64; 2])>) -> u64 {
    let mut changes = Vec::new();
    for (points, [start, end]) in series {
        let mut last = 0;
        for (time, bytes) in
            points.into_iter().map(|(time, bytes)| (start + time, bytes)).chain([(end + 1, 0)])
        {
            changes.push((time, i128::from(bytes) - i128::from(std::mem::replace(&mut last, bytes))));
        }
    }
    changes.sort_by_key(|change| change.0);
    let sums = changes.into_iter().scan(0, |sum, (_, bytes)| {
        *sum += bytes;
        Some(*sum)
    });
    sums.max().unwrap_or(0).clamp(0, u64::MAX.into()) as u64
}
