//! What tenure needs of the operating system, behind safe functions: locks and threads that survive `fork`, the
//! kernel's figures, cgroups, signals and the dynamic linker.
//!
//! This crate's Rust interface is internal, and may change.
#![allow(unsafe_code, missing_docs, missing_debug_implementations)]

pub mod fork;
#[cfg(target_os = "linux")]
mod linux;
pub mod lock;
pub mod malloc;
pub mod pace;
pub mod reentry;
pub mod thread;
pub mod worker;

#[cfg(target_os = "linux")]
pub use linux::*;
