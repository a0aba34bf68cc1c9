//! What passes between a pool and its spill.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

/// The unit in which memory goes to disk.
pub const PAGE: usize = 2 << 20;
/// No job runs in less.
pub const LEAST_SIZE: usize = 32 << 20;
/// Every size from this on is none.
pub const UNBOUNDED: usize = usize::MAX / 4;

/// The pool that has the blocks which are not filed.
pub trait Pool: Send + Sync + 'static {
    /// Its free memory that is resident.
    fn idle_bytes(&self) -> usize;
    /// Gives so much of that back to the system.
    fn release(&self, bytes: usize);
}

/// Where a new block goes.
pub enum Placement {
    Filed(usize),
    /// The pool is to allocate it, and then to have it tracked.
    Pool(Site),
}

/// A place in the program that allocates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site(pub(crate) u64);

/// What a block was, once it is freed.
pub enum Freed {
    Filed {
        requested: usize,
    },
    /// It is the pool's to free. This part of it was in the file, and is now untouched memory.
    Pool {
        restored: Range<usize>,
    },
}

#[derive(Debug)]
pub enum Refusal {
    /// What cannot go to disk needs a size of at least this.
    Short {
        size: usize,
        least: usize,
    },
    Disk(io::Error),
}

/// What a process has spilled, and what its job takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// The most physical memory that the job may take.
    pub size_bytes: usize,
    /// The least size in which it could go on now.
    pub least_bytes: usize,
    /// The most physical memory that it was seen to take.
    pub peak_bytes: usize,
    /// What it would have taken with nothing on disk.
    pub peak_whole_bytes: usize,
    /// What this process has in its spill file, in memory or not.
    pub filed_bytes: usize,
    /// The part of that which its RSS counts.
    pub mapped_bytes: usize,
    /// What it has written to disk.
    pub written_bytes: u64,
    /// What it has read back.
    pub read_bytes: u64,
    /// How long it has waited for the disk. The reads that nothing foresaw count at the mean time of a read.
    pub waited: Duration,
    /// The folder of the spill file.
    pub folder: PathBuf,
}
