//! Recording traces.

use std::ffi::c_char;
use std::path::Path;

use tenure::Recording;
use tenure_output::{Kind, Output};

use crate::boundary::{Failure, new_handle, owned, required, status, tenure_status, text};
use crate::pool::tenure_pool;

/// A trace that is being recorded.
pub struct tenure_recording(Recording);

/// Writes each later allocation of a pool, and its free, to a file for `tenure replay`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_recording_start(
    pool: Option<&tenure_pool>,
    path: *const c_char,
) -> *mut tenure_recording {
    new_handle(|| {
        // SAFETY: the path is a C string.
        let (pool, path) = (required(pool)?, unsafe { text(path) }?);
        let file = Output::claim(Path::new(path), Kind::TRACE, &[])
            .and_then(Output::grow)
            .map_err(Failure::other)?;
        Ok(tenure_recording(pool.0.record(file)?))
    })
}

/// Marks the end of one iteration of the program.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_recording_step(recording: Option<&tenure_recording>) -> tenure_status {
    status(|| required(recording).map(|recording| recording.0.step()))
}

/// Ends the trace and destroys the handle, even if writing failed.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_recording_finish(recording: Option<Box<tenure_recording>>) -> tenure_status {
    status(|| owned(recording)?.0.finish().map_err(Failure::other))
}
