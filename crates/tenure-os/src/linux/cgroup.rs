//! The control groups that may limit a process's memory, in both versions.

use std::fs;
use std::path::{Component, Path, PathBuf};

use procfs::process::MountInfo;
use procfs::{FromBufRead, ProcessCGroups};

use super::process::figure;

/// A group that the process is in, or under.
#[derive(Debug, PartialEq)]
pub struct Cgroup {
    pub folder: PathBuf,
    pub version: u8,
}

pub struct Usage {
    pub limit: u64,
    /// What the system cannot take back.
    pub used: u64,
}

/// The process's memory group, and each ancestor that is mounted. `process` is its folder in `/proc`.
pub fn find(process: &Path) -> Vec<Cgroup> {
    let text = |name| String::from_utf8_lossy(&fs::read(process.join(name)).unwrap_or_default()).into_owned();
    let groups =
        ProcessCGroups::from_buf_read(text("cgroup").as_bytes()).map_or(Vec::new(), |groups| groups.0);
    let mut found = Vec::new();
    for mount in text("mountinfo").lines().filter_map(|line| MountInfo::from_line(line).ok()) {
        let (version, group) = match &*mount.fs_type {
            "cgroup2" => (2, groups.iter().find(|group| group.hierarchy == 0)),
            "cgroup" if mount.super_options.contains_key("memory") => {
                (1, groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory")))
            }
            _ => continue,
        };
        let Some(group) = group else { continue };
        let top = unescape(&mount.mount_point.to_string_lossy());
        let is_inside = |below: &&Path| {
            below.components().all(|it| it != Component::ParentDir) && top.join(below).is_dir()
        };
        // A container may see its own group at the top, under a name that only the host knows.
        let below = Path::new(&group.pathname).strip_prefix(unescape(&mount.root)).ok().filter(is_inside);
        for below in below.unwrap_or(Path::new("")).ancestors() {
            let group = Cgroup { folder: top.iter().chain(below).collect(), version };
            if !found.contains(&group) {
                found.push(group);
            }
        }
    }
    found
}

fn unescape(field: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (escape, meaning)| text.replace(escape, meaning)).into()
}

impl Cgroup {
    /// `None` if it has no limit below `most`. Past `memory.high` a job is slowed to a crawl, so that is one too.
    pub fn usage(&self, most: u64) -> Option<Usage> {
        let (limits, usage, prefix) = match self.version {
            1 => (&["memory.limit_in_bytes"][..], "memory.usage_in_bytes", "total_"),
            _ => (&["memory.max", "memory.high"][..], "memory.current", ""),
        };
        let text = |name| fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        let number = |name| text(name).trim().parse::<u64>().ok();
        let own = limits.iter().filter_map(|&name| number(name)).min().unwrap_or(u64::MAX);
        if own >= most && self.version != 1 {
            return None;
        }
        let stat = text("memory.stat");
        // Version 1 also tells of ancestors that a container cannot see.
        let limit = own.min(figure(&stat, "hierarchical_memory_limit").unwrap_or(u64::MAX));
        // The page cache counts as used, but the kernel drops it before it kills.
        let cache = ["active_file", "inactive_file", "slab_reclaimable"];
        let cache: u64 = cache.iter().filter_map(|key| figure(&stat, &format!("{prefix}{key}"))).sum();
        (limit < most).then(|| Usage { limit, used: number(usage).unwrap_or(0).saturating_sub(cache) })
    }
}

/// Those of the machine, and of each of these groups that has a lower limit.
pub fn usages(groups: &[Cgroup]) -> Option<Vec<Usage>> {
    let machine = machine()?;
    let most = machine.limit;
    Some(groups.iter().filter_map(|group| group.usage(most)).chain([machine]).collect())
}

/// The same figures for the machine. Swap is not counted on.
pub fn machine() -> Option<Usage> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let limit = figure(&text, "MemTotal")?;
    Some(Usage { limit, used: limit.saturating_sub(figure(&text, "MemAvailable")?) })
}
