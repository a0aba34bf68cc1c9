//! The process's recorder.
//!
//! Its lock is taken with or without an interpreter's, and under the pool's. So nothing that holds it may wait for
//! either, or run the program's code.

use tenure_os::per_process::PerProcess;
use tenure_os::standard_error::warn;

use super::recorder::Recorder;
use tenure_os::reentry::inside;

pub(super) static RECORDER: PerProcess<Recorder> = PerProcess::new();

/// Calls a function with the recorder, if there is one, even if it has stopped.
#[inline]
pub fn with_recorder<R>(call: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    RECORDER.was_set().then(|| inside(|| RECORDER.with(call)))?
}

/// The same while it records, on a thread of the program's. Only those can print a warning that is due.
#[inline]
pub(super) fn record<R>(call: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let (result, warning) = with_recorder(|recorder| {
        (!recorder.is_stopped).then(|| (call(recorder), recorder.journal.take_warning()))
    })??;
    warning.inspect(|text| inside(|| warn(text)));
    Some(result)
}
