use std::{fmt, io};

use crate::{ByteSize, Place};

/// A result whose error is tenure's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Whatever it was called on is unchanged and still works.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The memory could not be had.
    OutOfMemory(OutOfMemory),
    /// The size overflows, or is more than [`Request::MAX_BYTES`](crate::Request::MAX_BYTES).
    TooLarge,
    /// The alignment is not a power of two up to [`Request::MAX_ALIGN`](crate::Request::MAX_ALIGN).
    BadAlignment(usize),
    /// The address is not the start of a live block: it is null, foreign, interior or freed.
    UnknownAddress(usize),
    /// The registry already has this address.
    AlreadyRegistered(usize),
    /// The host cannot read or write memory in this place.
    NotOnHost(Place),
    /// The buffer has not been zeroed, filled or copied into.
    Uninitialised,
    /// A type, range, shape or stream does not suit a buffer or its pool.
    Mismatch(String),
    /// A setting is misspelt or absurd.
    #[non_exhaustive]
    Setting {
        /// The setting.
        name: String,
        /// What it was given.
        value: String,
        /// What is wrong with that.
        reason: String,
    },
    /// The manager has no back end for this place.
    NoBackend(Place),
    /// The manager's pool for this place is already made.
    AlreadyConfigured(Place),
    /// The pool is already recording a trace.
    AlreadyRecording,
    /// There is no usable CUDA driver, for this reason.
    NoDriver(String),
    /// The CUDA driver is too old. Versions are 1000 × major + 10 × minor.
    #[non_exhaustive]
    OldDriver {
        /// The CUDA version that it supports.
        version: u32,
        /// The least that tenure needs.
        needed: u32,
    },
    /// The driver has no device with this number.
    #[non_exhaustive]
    NoDevice {
        /// The number that was asked for.
        number: u32,
        /// How many devices there are.
        count: u32,
    },
    /// The stream is being captured in a graph, whose replays the pool could not follow.
    Capturing,
    /// The back end failed at something other than providing memory.
    Backend(io::Error),
    /// Planning failed, or a tensor does not suit its layout.
    Plan(crate::plan::Error),
    /// The set of arenas has not been populated, or has been cleared.
    NoArenas,
}

impl From<crate::plan::Error> for Error {
    fn from(error: crate::plan::Error) -> Self {
        Self::Plan(error)
    }
}

impl Error {
    pub(crate) fn setting(name: &str, value: impl ToString, reason: impl ToString) -> Self {
        Self::Setting { name: name.to_owned(), value: value.to_string(), reason: reason.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(report) => report.fmt(f),
            Self::TooLarge => {
                f.write_str("the size overflows, or is more than the 64 TiB that a block may have")
            }
            Self::BadAlignment(align) => write!(f, "the alignment {align} is not a power of two up to 2 MiB"),
            Self::UnknownAddress(address) => write!(f, "{address:#x} is not the start of a live block"),
            Self::AlreadyRegistered(address) => write!(f, "{address:#x} is already in the registry"),
            Self::NotOnHost(place) => write!(f, "the host cannot read or write the memory of {place}"),
            Self::Uninitialised => {
                f.write_str("the buffer is uninitialised: zero it, fill it or copy into it")
            }
            Self::Mismatch(what) => f.write_str(what),
            Self::Setting { name, value, reason } => write!(f, "bad {name} {value:?}: {reason}"),
            Self::NoBackend(place) => write!(f, "no back end is configured for {place}"),
            Self::AlreadyConfigured(place) => write!(f, "the pool for {place} is already made"),
            Self::AlreadyRecording => f.write_str("the pool is already recording a trace"),
            Self::NoDriver(reason) => write!(f, "no CUDA driver: {reason}"),
            Self::OldDriver { version, needed } => {
                let [version, needed] =
                    [version, needed].map(|it| format!("{}.{}", it / 1000, it % 1000 / 10));
                write!(f, "the CUDA driver is too old: it supports CUDA {version}, and {needed} is needed")
            }
            Self::NoDevice { count: 0, .. } => f.write_str("no CUDA device: the driver finds none"),
            Self::NoDevice { number, count } => {
                write!(f, "no CUDA device has the number {number}: the driver finds {count}, numbered from 0")
            }
            Self::Capturing => {
                f.write_str("the stream is being captured in a graph: allocate and copy before the capture")
            }
            Self::Backend(error) => write!(f, "the back end failed: {error}"),
            Self::Plan(error) => error.fmt(f),
            Self::NoArenas => f.write_str("the set has no arenas: populate it first"),
        }
    }
}

impl std::error::Error for Error {}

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
        }
    }
}
