//! What is known about one process's memory, in a bounded space, and the file that holds it.
//!
//! A [`Process`] is built by applying [`Record`]s. The recorder applies each one and appends it to the
//! file; a reader applies the same ones. When the file has grown, the recorder replaces it with
//! [`Process::records`], which say the same in less room.
//!
//! The format is stable. This crate's Rust interface is internal and is not.
#![forbid(unsafe_code)]

mod account;
pub mod file;
mod finding;
mod frame;
mod process;
mod program;
mod record;
mod series;
mod site;
pub mod source;
mod stacks;
pub mod symbols;
mod timeline;

pub use account::Account;
pub use finding::{Finding, Holding, Link, Role};
pub use frame::{Content, Frame, FrameKind};
pub use process::Process;
pub use record::{Change, Ending, Identity, Member, Place, Record, Refusal, Resident, Spill};
pub use site::{Site, Window};
pub use stacks::{FrameId, StackId, Stacks};
pub use timeline::{Moment, Timeline};

/// The most bytes that may be live in one place. A whole job's sum then fits in an `i64`.
pub const MAX_LIVE_BYTES: u64 = 1 << 48;

/// Why a record cannot follow those before it.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

#[inline]
fn require(condition: bool, otherwise: &'static str) -> Result<(), Invalid> {
    if condition { Ok(()) } else { Err(Invalid(otherwise)) }
}
