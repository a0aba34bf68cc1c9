//! The pool: threads, streams and handles over a [space](crate::space). `docs/architecture.md` has a map.

mod allocator_api;
mod background;
mod builder;
mod cached;
mod central;
mod config;
mod engine;
mod growing;
mod handle;
mod lease;
mod offers;
mod ordered;
mod others;
mod page_map;
mod raw;
mod recording;
mod request;
mod segments;
mod spilling;
mod stats;
mod trace;
mod visit;

pub use builder::PoolBuilder;
pub(crate) use growing::GrowingLease;
pub use handle::Pool;
pub(crate) use lease::Lease;
pub use recording::Recording;
pub use request::Request;
pub use stats::Stats;
