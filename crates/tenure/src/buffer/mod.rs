//! Handles to memory, and typed views of it.

mod allocation;
#[cfg(feature = "ndarray")]
mod arrays;
mod memory;
mod ordering;
mod shared;
mod transfer;
mod unique;

pub use shared::SharedBuffer;
pub use transfer::Source;
pub use unique::Buffer;
