//! Host memory: thread caches over the pool's lock.
//!
//! Locks are taken in one order: the caches by index, then the central state.

mod allocator;
mod cache;
mod shards;

pub(super) use allocator::Cached;
