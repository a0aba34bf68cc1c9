//! The one runtime of a process: it serves memory from one pool, keeps the process within its limits, and records where
//! the memory goes. It knows no Python. The preloaded library and the wheel are its doors.
//!
//! Each module imports only those after it: `launch`, `recording`, `heap`, `hooks`, `gate`, `pressure`, `profile`, and
//! the small ones. This crate's Rust interface is internal, and may change.
#![cfg(target_os = "linux")]
#![allow(missing_docs, missing_debug_implementations)]

pub mod gate;
pub mod heap;
pub mod hooks;
pub mod job;
pub mod launch;
pub mod onset;
pub mod pool;
pub mod pressure;
pub mod profile;
pub mod ram;
pub mod recording;
mod share;
