//! The report, the trace and the profile of a process. They start together, and end together in whichever way it ends.

mod closing;
mod summary;
mod trace_file;

pub use closing::{check_outputs, finish, finish_when_terminated, note_buffer, open, step};
pub use summary::summary;
pub use trace_file::Recording;
