//! What a space is asked for, and what it answers.

use std::ops::Range;

use super::extents::{ExtentId, ListId};

/// A block to be placed.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    /// A multiple of the pool's alignment.
    pub size: usize,
    pub align: usize,
    /// The block starts this far past an aligned address. Only a host pool is asked for any.
    pub skew: usize,
    pub zeroed: bool,
    /// The caller expects to write every page.
    pub dense: bool,
    /// The bytes of used extents that only wait in the caller's cache, and so do not count in the peak of use.
    pub cached: usize,
    /// A private list whose memory the block may have, before idle memory.
    pub private: Option<ListId>,
}

/// How hard to try for memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Use only memory that is already committed.
    Reuse,
    /// Also move idle pages and ask the back end for more.
    Grow,
    /// The alternative is to fail: give up every free byte that stands in the way.
    LastResort,
}

pub(crate) struct Placement {
    pub id: ExtentId,
    pub start: usize,
    /// A part of the block that is known to be zero.
    pub zeros: Range<usize>,
}

/// A free extent that holds a block's addresses, all committed.
pub(crate) struct Room {
    pub id: ExtentId,
    pub start: usize,
    /// Some of its pages are new.
    pub is_fresh: bool,
}

/// A room that counts as used while its pages are being mapped.
#[must_use]
pub(crate) struct Booking {
    pub(super) room: Room,
    /// It came from a private list.
    pub(super) is_private: bool,
}
