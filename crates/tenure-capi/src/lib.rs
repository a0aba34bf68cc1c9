//! The C interface. `include/tenure.h` is generated from these files, comments included.
//!
//! # Safety
//! Every `unsafe` function here asks the same of its caller: each pointer is null or is what the
//! header says, and a handle or block is not used after it is destroyed or freed.
#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc, missing_debug_implementations)]

mod arena;
mod backend;
mod boundary;
mod builder;
mod cuda;
mod identifiers;
mod layout;
mod lifetimes;
mod malloc;
mod model;
mod pool;
mod recording;
mod registry;
mod stats;
mod stream;
mod version;
