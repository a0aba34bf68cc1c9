//! Choosing a back end and settings.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use tenure::backend::{Heap, Pinned, Simulated};
use tenure::{Pool, PoolBuilder};

use crate::boundary::{Failure, destroy, new_handle, required, status, tenure_status, text};

/// The settings for new pools. One thread at a time may change it.
pub struct tenure_builder(pub(crate) PoolBuilder);

/// Settings for the back end "host" (the platform's best for host memory), "heap" or "pinned".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_builder_new(backend: *const c_char) -> *mut tenure_builder {
    // SAFETY: the name is a C string.
    new_handle(|| match unsafe { text(backend) }? {
        "host" => Ok(tenure_builder(PoolBuilder::default())),
        "heap" => Ok(tenure_builder(Pool::builder(Heap::new()))),
        "pinned" => Ok(tenure_builder(Pool::builder(Pinned::new()?))),
        other => {
            Err(Failure::invalid(format!("no back end is named {other:?}: expected host, heap or pinned")))
        }
    })
}

/// Settings for a simulated device of this capacity, whose addresses lead nowhere.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_new_simulated(capacity: usize) -> *mut tenure_builder {
    new_handle(|| Ok(tenure_builder(Pool::builder(Simulated::new(capacity)))))
}

fn change(
    builder: Option<&mut tenure_builder>,
    change: impl FnOnce(PoolBuilder) -> PoolBuilder,
) -> tenure_status {
    status(|| required(builder).map(|builder| builder.0 = change(builder.0.clone())))
}

/// Sets the most memory to hold, live or cached: 4 KiB or more. By default there is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_set_limit(
    builder: Option<&mut tenure_builder>,
    bytes: usize,
) -> tenure_status {
    change(builder, |builder| builder.limit(bytes))
}

/// Sets the most free memory to keep. With 0, each request goes straight to the back end.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_set_cache_limit(
    builder: Option<&mut tenure_builder>,
    bytes: usize,
) -> tenure_status {
    change(builder, |builder| builder.cache_limit(bytes))
}

/// Sets how long memory may stay idle: 10 ms or more, by default 10 s. With 0 it stays until a trim,
/// and the pool starts no thread.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_set_decay(
    builder: Option<&mut tenure_builder>,
    milliseconds: u64,
) -> tenure_status {
    change(builder, |builder| builder.decay((milliseconds > 0).then(|| Duration::from_millis(milliseconds))))
}

/// Sets whether host memory that is used densely may have huge pages: 0 for no. By default it may.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_set_huge_pages(
    builder: Option<&mut tenure_builder>,
    allowed: c_int,
) -> tenure_status {
    change(builder, |builder| builder.huge_pages(allowed != 0))
}

/// Sets the most physical memory that the process and its forks may take: 32 MiB or more. Near it, the pool
/// keeps its idle blocks in a file. One pool of a process can have this, on the Linux host back end.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_set_ram(
    builder: Option<&mut tenure_builder>,
    bytes: usize,
) -> tenure_status {
    change(builder, |builder| builder.ram(bytes))
}

/// Sets the folder of that file, on a local disk. By default the pool finds one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_builder_set_spill_dir(
    builder: Option<&mut tenure_builder>,
    folder: *const c_char,
) -> tenure_status {
    status(|| {
        // SAFETY: the folder is a C string.
        let (builder, folder) = (required(builder)?, unsafe { text(folder) }?);
        builder.0 = builder.0.clone().spill_dir(folder);
        Ok(())
    })
}

/// Destroys the settings. Pools made from them go on.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_builder_destroy(builder: Option<Box<tenure_builder>>) {
    destroy(builder);
}
