//! The files that the `tenure` command reads and writes.
//!
//! The formats are stable. This crate's Rust interface is internal and is not.

mod error;
pub mod problem;
pub mod table;
pub mod trace;

pub use error::{Error, quoted};
