//! Small safe wrappers around `unsafe` code that the pool is built from.
#![allow(unsafe_code)]

pub(crate) mod fork;
pub(crate) mod lock;
pub(crate) mod panic;
pub(crate) mod poison;
pub(crate) mod radix_tree;
pub(crate) mod thread;
pub mod worker;

use std::alloc::System;

/// Records come from the system allocator, because the global one may be a pool.
pub(crate) type Records<T> = allocator_api2::vec::Vec<T, System>;

/// `len` records, or `None` if the system has no memory for them.
pub(crate) fn records<T: Clone>(len: usize, value: T) -> Option<Records<T>> {
    let mut records = Records::new_in(System);
    records.try_reserve_exact(len).ok()?;
    records.resize(len, value);
    Some(records)
}
