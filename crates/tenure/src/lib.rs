#![doc = include_str!("../README.md")]

mod arena;
pub mod backend;
mod buffer;
mod error;
mod global;
mod heuristics;
mod manager;
mod place;
mod pool;
mod registry;
mod settings;
mod size;
mod space;
mod stream;
mod sys;

pub use allocator_api2;
pub use arena::{Arena, ArenaGuard, Arenas, Operation};
pub use buffer::{Buffer, GrowableBuffer, HostBuffer, SharedBuffer, Source};
pub use bytemuck::Pod;
pub use error::{Error, OutOfMemory, Result, Shortage};
pub use global::GlobalPool;
#[cfg(feature = "half")]
pub use half;
pub use manager::Manager;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use place::Place;
pub use pool::{Pool, PoolBuilder, Recording, Request, Stats};
pub use registry::Registry;
pub use size::ByteSize;
pub use stream::Stream;
pub use tenure_plan as plan;
pub use tenure_spill::Figures as SpillStats;
