//! The spill file, and the mappings of it.

mod file;
pub mod folder;
pub mod memory;
mod store;

pub use file::Slot;
pub use store::Store;
