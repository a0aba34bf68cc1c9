//! Memory that streams may use, on a device or pinned: a layer that orders reuse after their work.
//!
//! Such a pool has no thread caches. A request tries these in turn, and the common one makes no call
//! that waits: its stream's own list; idle memory; memory whose streams have since moved on; new
//! pages; another stream's list, behind a wait on the device; a wait on the host, and moving pages.

mod allocator;
mod deferred;
mod mapping;
mod search;
mod state;
mod streams;

pub(super) use allocator::Ordered;
