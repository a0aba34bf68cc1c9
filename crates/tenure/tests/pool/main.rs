//! Back ends, pools and their handles, through the public interface.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod buffers;
mod collections;
mod conformance;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cuda;
mod footprint;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod manager;
mod outside_streams;
mod random_programs;
mod recording;
mod registry;
mod support;
mod threads;
mod typed;
