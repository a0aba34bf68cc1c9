use std::{fmt, io};

use crate::{ByteSize, Place};

/// A result whose error is tenure's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Whatever it was called on is unchanged and still works.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The memory could not be had.
    #[error("{0}")]
    OutOfMemory(OutOfMemory),
    /// The size overflows, or is more than [`Request::MAX_BYTES`](crate::Request::MAX_BYTES).
    #[error("the size overflows, or is more than the 64 TiB that a block may have")]
    TooLarge,
    /// The alignment is not a power of two up to [`Request::MAX_ALIGN`](crate::Request::MAX_ALIGN).
    #[error("the alignment {0} is not a power of two up to 2 MiB")]
    BadAlignment(usize),
    /// The address is not the start of a live block: it is null, foreign, interior or freed.
    #[error("{0:#x} is not the start of a live block")]
    UnknownAddress(usize),
    /// The registry already has this address.
    #[error("{0:#x} is already in the registry")]
    AlreadyRegistered(usize),
    /// The host cannot read or write memory in this place.
    #[error("the host cannot read or write the memory of {0}")]
    NotOnHost(Place),
    /// The buffer has not been zeroed, filled or copied into.
    #[error("the buffer is uninitialised: zero it, fill it or copy into it")]
    Uninitialised,
    /// A type, range, shape or stream does not suit a buffer or its pool.
    #[error("{0}")]
    Mismatch(String),
    /// A setting is misspelt or absurd.
    #[non_exhaustive]
    #[error("bad {name} {value:?}: {reason}")]
    Setting {
        /// The setting.
        name: String,
        /// What it was given.
        value: String,
        /// What is wrong with that.
        reason: String,
    },
    /// The manager has no back end for this place.
    #[error("no back end is configured for {0}")]
    NoBackend(Place),
    /// The manager's pool for this place is already made.
    #[error("the pool for {0} is already made")]
    AlreadyConfigured(Place),
    /// The pool is already recording a trace.
    #[error("the pool is already recording a trace")]
    AlreadyRecording,
    /// There is no usable CUDA driver, for this reason.
    #[error("no CUDA driver: {0}")]
    NoDriver(String),
    /// The CUDA driver is too old. Versions are 1000 × major + 10 × minor.
    #[non_exhaustive]
    #[error("the CUDA driver is too old: it supports CUDA {}, and {} is needed", release(.version), release(.needed))]
    OldDriver {
        /// The CUDA version that it supports.
        version: u32,
        /// The least that tenure needs.
        needed: u32,
    },
    /// The driver has no device with this number.
    #[non_exhaustive]
    #[error(fmt = no_device)]
    NoDevice {
        /// The number that was asked for.
        number: u32,
        /// How many devices there are.
        count: u32,
    },
    /// The stream is being captured in a graph, whose replays the pool could not follow.
    #[error("the stream is being captured in a graph: allocate and copy before the capture")]
    Capturing,
    /// The back end failed at something other than providing memory.
    #[error("the back end failed: {0}")]
    Backend(io::Error),
    /// The pool cannot spill, as when no folder will do.
    #[error("{0}")]
    Spill(io::Error),
    /// Planning failed, or a tensor does not suit its layout.
    #[error(transparent)]
    Plan(#[from] crate::plan::Error),
    /// The set of arenas has not been populated, or has been cleared.
    #[error("the set has no arenas: populate it first")]
    NoArenas,
}

impl Error {
    pub(crate) fn setting(name: &str, value: impl ToString, reason: impl ToString) -> Self {
        Self::Setting { name: name.to_owned(), value: value.to_string(), reason: reason.to_string() }
    }
}

fn release(version: &u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn no_device(number: &u32, count: &u32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match count {
        0 => f.write_str("no CUDA device: the driver finds none"),
        _ => write!(f, "no CUDA device has the number {number}: the driver finds {count}, numbered from 0"),
    }
}

/// A request that could not be met, and the state of its pool. Live and cached bytes add up to
/// reserved bytes.
#[derive(Debug)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The pool's place.
    pub place: Place,
    /// What was asked for.
    pub requested_bytes: usize,
    /// What live blocks asked for.
    pub live_bytes: usize,
    /// What the pool held besides, and could not use for this request.
    pub cached_bytes: usize,
    /// What the pool held in all.
    pub reserved_bytes: usize,
    /// What ran out.
    pub shortage: Shortage,
}

/// What ran out.
#[derive(Debug)]
#[non_exhaustive]
pub enum Shortage {
    /// The pool's own limit, of this many bytes.
    Limit(usize),
    /// The back end refused, with this error.
    Backend(io::Error),
    /// The system had no memory for the pool's records.
    Records,
    /// The [size for the job](crate::PoolBuilder::ram) cannot hold the memory that cannot go to disk.
    #[non_exhaustive]
    Ram {
        /// That size.
        size: usize,
        /// The least that would hold it now.
        least: usize,
    },
    /// Memory could not go to disk, for this reason.
    Disk(io::Error),
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: usize| ByteSize(bytes as u64);
        write!(f, "out of {} memory: asked for {}", self.place, size(self.requested_bytes))?;
        write!(f, " with {} live and {} cached; ", size(self.live_bytes), size(self.cached_bytes))?;
        match &self.shortage {
            Shortage::Limit(limit) => write!(f, "the pool's limit is {}", size(*limit)),
            Shortage::Backend(error) => write!(f, "the back end refused: {error}"),
            Shortage::Records => f.write_str("the system has no memory for the pool's records"),
            Shortage::Ram { size: ram, least } => write!(
                f,
                "the memory that cannot go to disk is too much for --ram {}; it needs at least {}MiB",
                size(*ram),
                least >> 20
            ),
            Shortage::Disk(error) => write!(f, "no more can go to disk: {error}"),
        }
    }
}
