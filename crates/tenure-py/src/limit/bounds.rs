//! The limits that the system puts on this process, and how much of each is in use.

use std::fs;
use std::path::PathBuf;

use pyo3::prelude::*;

use crate::system::{self, figure};

/// A control group that this process is in, or under. `python/tenure/_limits.py` finds them.
#[derive(FromPyObject)]
pub struct Cgroup {
    folder: PathBuf,
    version: u8,
}

pub struct Bound {
    /// Such as "the machine's memory".
    pub name: String,
    pub limit: u64,
    /// What the system cannot take back.
    pub used: u64,
    /// Whether it counts this process's addresses, and not everyone's resident memory.
    pub is_on_addresses: bool,
}

/// Limits can change while a job runs, so all are read each time. `status` is this process's.
pub fn read(cgroups: &[Cgroup], status: &str) -> Vec<Bound> {
    let machine = machine();
    let most = machine.as_ref().map_or(u64::MAX, |machine| machine.limit);
    let ulimits =
        system::address_limits().into_iter().zip([("ulimit -v", "VmSize"), ("ulimit -d", "VmData")]);
    let ulimits = ulimits.filter_map(|(limit, (name, key))| {
        Some(Bound {
            name: name.to_owned(),
            limit: limit?,
            used: figure(status, key)?,
            is_on_addresses: true,
        })
    });
    cgroups.iter().filter_map(|cgroup| cgroup.read(most)).chain(ulimits).chain(machine).collect()
}

fn machine() -> Option<Bound> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let limit = figure(&text, "MemTotal")?;
    let used = limit.saturating_sub(figure(&text, "MemAvailable")?);
    Some(Bound { name: "the machine's memory".to_owned(), limit, used, is_on_addresses: false })
}

impl Cgroup {
    /// `None` if it has no limit below `most`.
    fn read(&self, most: u64) -> Option<Bound> {
        let (limit, usage, prefix) = match self.version {
            1 => ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
            _ => ("memory.max", "memory.current", ""),
        };
        let text = |name| fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        let number = |name| text(name).trim().parse::<u64>().ok();
        let own = number(limit).unwrap_or(u64::MAX);
        if own >= most && self.version != 1 {
            return None;
        }
        let stat = text("memory.stat");
        // Version 1 also tells of ancestors that a container cannot see.
        let limit = own.min(figure(&stat, "hierarchical_memory_limit").unwrap_or(u64::MAX));
        // The page cache counts as used, but the kernel drops it before it kills.
        let cache = ["active_file", "inactive_file", "slab_reclaimable"];
        let cache: u64 = cache.iter().filter_map(|key| figure(&stat, &format!("{prefix}{key}"))).sum();
        let used = number(usage).unwrap_or(0).saturating_sub(cache);
        let name = format!("the cgroup {}", self.folder.display());
        (limit < most).then_some(Bound { name, limit, used, is_on_addresses: false })
    }
}
