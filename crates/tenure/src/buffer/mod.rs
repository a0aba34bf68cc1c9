//! Handles to memory, and typed views of it.

mod allocation;
#[cfg(feature = "ndarray")]
mod arrays;
mod growable;
mod memory;
mod ordering;
mod shared;
mod transfer;
mod typed;
mod unique;

pub use growable::GrowableBuffer;
pub use shared::SharedBuffer;
pub use transfer::Source;
pub use typed::HostBuffer;
pub use unique::Buffer;
