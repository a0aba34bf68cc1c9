//! Holds a job within a size of physical memory, by keeping its idle blocks in a file.
//!
//! A block is *filed* if it is a shared mapping of that file. The kernel then serves any touch of it, in a system call too.
//! The *pager* is a thread that watches which pages are touched, and has *movers* write and read them ahead of need.
//!
//! This crate's Rust interface is internal, and may change.
#![allow(missing_docs, missing_debug_implementations)]

mod budget;
mod terms;

#[cfg(target_os = "linux")]
mod blocks;
#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
mod gauge;
#[cfg(target_os = "linux")]
mod last_words;
#[cfg(target_os = "linux")]
mod mappings;
#[cfg(target_os = "linux")]
mod pager;
#[cfg(target_os = "linux")]
mod pages;
#[cfg(target_os = "linux")]
mod policy;
#[cfg(target_os = "linux")]
mod service;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod spill;
#[cfg(target_os = "linux")]
mod state;

pub use budget::usable_bytes;
#[cfg(target_os = "linux")]
pub use gauge::watch_peak;
pub use spill::Spill;
pub use terms::*;
