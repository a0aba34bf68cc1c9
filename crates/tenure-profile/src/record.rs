//! The records of a file. The order of variants and fields is the format: to change it, raise
//! [`VERSION`](crate::file::VERSION) and go on reading the old one.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Finding, Frame, FrameId, Role, Site, StackId};

/// One fact about a process. Times are microseconds since it began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// A zero byte: room that a running or killed process had not yet filled.
    Unwritten,
    /// The records that follow are about this process.
    Process(Box<Identity>),
    /// Defines the next frame.
    Frame(Box<Frame>),
    /// Sets a frame's [`detail`](Frame::detail).
    Detail(FrameId, String),
    /// Defines the next stack: an earlier one, and a frame inside it.
    Stack(StackId, FrameId),
    /// A block is allocated, resized or freed, so long after the change before it.
    Change(u64, Change),
    /// An iteration of the program ends.
    Step,
    /// The summary of a place's next site.
    Site(Place, Box<Site>),
    /// The next moment of a place's timeline: its time, and how the sites' bytes have changed.
    Moment(Place, u64, Vec<(u32, i64)>),
    /// The time that the next change counts from, and the number of steps. A summary ends with it.
    Clock(u64, u64),
    /// A sample of the process's RSS.
    Resident(Box<Resident>),
    /// The most that a place's allocator has held.
    Reserved(Place, u64),
    /// What a look at the program's objects found. It replaces the last look.
    Findings(Vec<Finding>),
    /// An allocation failed. Only the last one is kept.
    Refusal(Box<Refusal>),
    /// The recording ends.
    End(u64, Ending),
    /// The file ends. Without this it was cut short.
    Seal,
    /// What the process's memory was made of when it was highest. It replaces the last one. Since version 2.
    Census(Vec<(StackId, u64)>),
    /// Something that the recording could not see. Since version 2.
    Note(String),
    /// What `--ram` has cost so far. It replaces the last one. Since version 2.
    Spill(Box<Spill>),
    /// The name of the machine. Since version 2.
    Machine(String),
    /// A time, and the physical memory of the process and its descendants then. Since version 2.
    Family(u64, u64),
    /// What has been seen of a descendant. It replaces the last one with its id. Since version 2.
    Member(Box<Member>),
    /// The most bytes that a stack has had in a role. Since version 2.
    Role(StackId, Role, u64),
    /// In a summary: the time at which a step ended, and its number. Since version 2.
    StepTime(u64, u64),
}

/// A descendant of the process that leads a job, as that saw it from outside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// Its id.
    pub pid: u32,
    /// Its program's name.
    pub name: String,
    /// The most physical memory that it had, with its share of what processes have in common.
    pub bytes: u64,
    /// Whether it has a file of its own.
    pub is_recorded: bool,
    /// Once it has ended: when it was last seen, in microseconds since 1970.
    pub end: Option<u64>,
}

/// A process's figures under `--ram`, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spill {
    /// The size for the job.
    pub ram: u64,
    /// The most physical memory that the job has taken.
    pub peak: u64,
    /// What the process has written to disk.
    pub written: u64,
    /// What it has read back.
    pub read: u64,
    /// The microseconds that it has waited.
    pub waited: u64,
}

/// Where a block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    /// Tensors and arrays in ordinary memory.
    Host,
    /// The memory of the device with this number.
    Device(u8),
    /// All ordinary memory, tensors too. Small blocks are sampled, and a stack's last frame says what a block is
    /// unless it is a tensor. Since version 2.
    Process,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host | Self::Process => f.write_str("host"),
            Self::Device(number) => write!(f, "device {number}"),
        }
    }
}

/// Which process of a job this is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// Its id, or 0 if that is unknown.
    pub pid: u32,
    /// Its parent's id.
    pub parent: u32,
    /// When the recording began, in microseconds since 1970.
    pub start: u64,
    /// Its rank in a distributed job.
    pub rank: Option<u32>,
    /// The interpreter and the program. Files may have the arguments too, which [`Process`](crate::Process) drops.
    pub command: String,
}

/// What happens to one block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Where it lies.
    pub place: Place,
    /// What made it.
    pub stack: StackId,
    /// The bytes that become live; below zero, that cease to be.
    pub bytes: i64,
    /// 1 for an allocation, 0 for a resize and -1 for a free.
    pub blocks: i8,
}

/// A process's RSS at one time, in parts that do not overlap.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Resident {
    /// When it was measured.
    pub time: u64,
    /// Live blocks, as far as they have been touched.
    pub tensors: u64,
    /// The rest of the pool.
    pub cache: u64,
    /// The other blocks of `malloc`.
    pub malloc: u64,
    /// All other private memory, such as Python's objects and threads' stacks.
    pub other: u64,
    /// Mapped files: libraries and weights.
    pub files: u64,
    /// Shared memory, such as the batches of a data loader's workers.
    pub shared: u64,
}

impl Resident {
    /// A process that is running adds a sample, or a [`Record::Clock`], at least this often.
    pub const LONGEST_GAP: u64 = 1_000_000;

    /// The parts, in the order of the fields.
    pub fn parts(&self) -> [u64; 6] {
        [self.tensors, self.cache, self.malloc, self.other, self.files, self.shared]
    }

    /// The RSS.
    pub fn total(&self) -> u64 {
        self.parts().into_iter().fold(0, u64::saturating_add)
    }
}

/// A request that could not be met.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// Where the memory was wanted.
    pub place: Place,
    /// What asked.
    pub stack: StackId,
    /// How much it asked for.
    pub bytes: u64,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// With this exit status. 0 is also the end of a recording in a process that goes on.
    Status(u8),
    /// By `SIGTERM`.
    Terminated,
    /// The recording ended as an exception passed through it.
    Exception,
    /// By Ctrl-C. Since version 2.
    Interrupted,
}
