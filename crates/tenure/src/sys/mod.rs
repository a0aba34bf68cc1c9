//! Small safe wrappers around `unsafe` code that the pool is built from.
#![allow(unsafe_code)]

pub(crate) mod panic;
pub(crate) mod poison;
pub(crate) mod radix_tree;
