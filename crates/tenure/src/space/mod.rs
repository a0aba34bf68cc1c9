//! Where blocks lie, and the memory behind them. Nothing here knows of locks, streams, pools or buffers.

mod allocator;
mod annex;
mod census;
pub(crate) mod classes;
mod demand;
mod extents;
mod free_list;
mod memory;
mod paged;
mod ranges;
mod regions;
mod retention;
mod slabs;
pub(crate) mod source;
#[cfg(test)]
mod tests;

pub(crate) use allocator::Space;
pub(crate) use annex::Annex;
pub(crate) use demand::{Demand, Effort, Placement};
pub(crate) use extents::{Extent, ExtentId, ID_BITS, ListId};
pub(crate) use memory::Supply;
#[cfg(target_os = "linux")]
pub(crate) use retention::LEAST_TO_WITHHOLD;
pub(crate) use retention::{DECAY_TICKS, Policy, is_worth_a_thread};
pub(crate) use slabs::{SlabId, Slabs, Slot};
