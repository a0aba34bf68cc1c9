//! What `--ram` cost a job, and what it would cost at other sizes.

use serde::Serialize;
use tenure_profile::{Content, Place, Process};

use super::resident::Census;
use crate::job::Job;

/// Smaller jobs have little to gain.
const LEAST_PEAK_BYTES: u64 = 256 << 20;
/// The sizes that are estimated, in twelfths of the peak.
const TWELFTHS: [u64; 4] = [9, 6, 4, 3];
const GIB: f64 = (1u64 << 30) as f64;
/// The seconds that a job loses for each GiB that is written or read beside its work, and those that the disk takes.
/// `docs/ram.md` says where they come from.
const LOSSES: [f64; 2] = [0.3, 0.05];
const DISK_TIMES: [f64; 2] = [0.9, 0.4];

/// The figures of a job that ran under `--ram`, over all of its processes.
#[derive(Debug, Serialize)]
pub struct Spill {
    pub ram_bytes: u64,
    pub peak_bytes: u64,
    pub written_bytes: u64,
    pub read_bytes: u64,
    /// Of the process that waited longest.
    pub waited_seconds: f64,
}

impl Spill {
    pub fn of(job: &Job) -> Option<Self> {
        let all = || job.processes.iter().filter_map(|process| process.spill);
        Some(Self {
            ram_bytes: all().next()?.ram,
            peak_bytes: all().map(|it| it.peak).max()?,
            written_bytes: all().map(|it| it.written).fold(0, u64::saturating_add),
            read_bytes: all().map(|it| it.read).fold(0, u64::saturating_add),
            waited_seconds: all().map(|it| it.waited).max()? as f64 / 1e6,
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Estimate {
    pub ram_bytes: u64,
    /// Null if the memory that cannot go to disk is too much.
    pub seconds: Option<f64>,
    pub written_bytes: u64,
    pub read_bytes: u64,
    /// Blocks that outlast the job's steps must go to disk, and the profile does not say how often they are used.
    pub is_lower_bound: bool,
}

/// A job as its memory that can go to disk, over time, and the rest.
struct Model {
    movable: Vec<u64>,
    fixed: u64,
    steps: u64,
    seconds: f64,
}

fn can_spill(content: Content) -> bool {
    matches!(content, Content::Tensors | Content::LargeBlocks)
}

fn fixed_bytes(process: &Process, leads: bool) -> u64 {
    let is_fixed = |content| !can_spill(content) && content != Content::Cache;
    Census::own_shares(process, leads)
        .filter(|share| is_fixed(process.stacks.content(share.0)))
        .map(|share| share.1)
        .sum()
}

impl Model {
    fn of(job: &Job) -> Self {
        let sum = job.sum(Place::Process);
        let counts: Vec<_> = sum
            .sites
            .iter()
            .map(|&(process, site)| can_spill(job.processes[process].stacks.content(site.stack)))
            .collect();
        let waited = Spill::of(job).map_or(0.0, |spill| spill.waited_seconds);
        Self {
            movable: sum.timeline.sums(&counts),
            fixed: job
                .processes
                .iter()
                .enumerate()
                .map(|(at, it)| fixed_bytes(it, job.leaders.contains(&at)))
                .fold(0, u64::saturating_add),
            steps: job.processes.iter().map(|process| process.steps).max().unwrap_or(0),
            seconds: (job.duration() as f64 / 1e6 - waited).max(0.0),
        }
    }

    fn peak(&self) -> u64 {
        self.fixed.saturating_add(self.movable.iter().copied().max().unwrap_or(0))
    }

    /// Whatever is allocated above the room is written, and read once. What is always live is read on each step.
    fn estimate(&self, ram_bytes: u64) -> Estimate {
        let room =
            tenure_spill::usable_bytes(ram_bytes as usize, self.fixed as usize).map(|room| room as u64);
        let (mut written, mut on_disk) = (0u64, 0);
        for &bytes in &self.movable {
            let least = bytes.saturating_sub(room.unwrap_or(u64::MAX));
            written = written.saturating_add(least.saturating_sub(on_disk));
            // Blocks are freed once they have been used, and those that are resident are used first.
            on_disk = on_disk.clamp(least, bytes);
        }
        let middle = &self.movable[self.movable.len() / 2..self.movable.len() * 7 / 8];
        let lasting = middle.iter().min().map_or(0, |bytes| bytes.saturating_sub(room.unwrap_or(u64::MAX)));
        let read = written.saturating_add(lasting.saturating_mul(self.steps.saturating_sub(1)));
        let cost = |[to_write, to_read]: [f64; 2]| (written as f64 * to_write + read as f64 * to_read) / GIB;
        let seconds = room.map(|_| (self.seconds + cost(LOSSES)).max(cost(DISK_TIMES)));
        Estimate {
            ram_bytes,
            seconds,
            written_bytes: written,
            read_bytes: read,
            is_lower_bound: lasting > 0 && self.steps == 0,
        }
    }
}

/// From the largest size. There are none for a file that has not recorded the whole process.
pub fn estimates(job: &Job, asked: Option<u64>) -> Vec<Estimate> {
    if job.processes.iter().all(|process| process.census.is_empty()) {
        return Vec::new();
    }
    let model = Model::of(job);
    let usual = TWELFTHS.map(|twelfths| (model.peak() / 12 * twelfths).next_multiple_of(16 << 20));
    let mut estimates: Vec<_> = usual.into_iter().map(|bytes| model.estimate(bytes)).collect();
    estimates
        .retain(|it| it.seconds.is_some() && model.peak() >= LEAST_PEAK_BYTES && Some(it.ram_bytes) != asked);
    estimates.extend(asked.map(|bytes| model.estimate(bytes)));
    estimates.sort_by_key(|estimate| std::cmp::Reverse(estimate.ram_bytes));
    estimates
}
