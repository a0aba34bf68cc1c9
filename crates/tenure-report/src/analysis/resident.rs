//! What a process's highest RSS is made of.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use tenure_profile::{Content, Process, Resident, StackId};

use super::lines::{Line, by_line};
use crate::job::Job;

/// A process's highest RSS, less clean pages of files.
#[derive(Debug, Default, Serialize)]
pub struct Census {
    /// Null for a file that has no census.
    pub resident_pid: Option<u32>,
    pub resident_bytes: Option<u64>,
    pub resident: Vec<Line>,
    /// The same bytes, by what they are.
    pub contents: Vec<Share>,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub content: Content,
    pub bytes: u64,
    pub estimate: bool,
}

impl Census {
    /// That of the process that took the most itself.
    pub fn of_job(job: &Job) -> Self {
        let own_bytes = |&index: &usize| {
            Self::own_shares(&job.processes[index], job.leaders.contains(&index))
                .map(|share| share.1)
                .sum::<u64>()
        };
        (0..job.processes.len())
            .rev()
            .max_by_key(own_bytes)
            .map(|index| Self::of(&job.processes[index]))
            .unwrap_or_default()
    }

    /// A process's stacks and bytes. Unless it leads, its earlier memory may be its parent's, and is left out.
    pub fn own_shares(process: &Process, leads: bool) -> impl Iterator<Item = (StackId, u64)> {
        process
            .census
            .iter()
            .copied()
            .filter(move |share| leads || process.stacks.content(share.0) != Content::Earlier)
    }

    pub fn of(process: &Process) -> Self {
        if process.census.is_empty() {
            return Self::default();
        }
        let mut contents: BTreeMap<Content, u64> = BTreeMap::new();
        for &(stack, bytes) in &process.census {
            *contents.entry(process.stacks.content(stack)).or_default() += bytes;
        }
        let share =
            |(content, bytes): (Content, u64)| Share { content, bytes, estimate: content.is_estimate() };
        let mut contents: Vec<_> = contents.into_iter().map(share).collect();
        contents.sort_by_key(|share| Reverse(share.bytes));
        Self {
            resident_pid: Some(process.identity.pid),
            resident_bytes: Some(process.census.iter().map(|share| share.1).sum()),
            resident: by_line(process.census.iter().map(|&(stack, bytes)| (&process.stacks, stack, bytes))),
            contents,
        }
    }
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

impl Rss {
    pub fn highest(process: &Process) -> Option<Self> {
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
