//! Handles to memory, and typed views of it.

#[cfg(feature = "ndarray")]
mod arrays;
mod memory;
mod shared;
mod unique;

pub use shared::SharedBuffer;
pub use unique::Buffer;
