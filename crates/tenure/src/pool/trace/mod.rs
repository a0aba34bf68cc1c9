//! Recording a pool's calls. An allocation only queues an event, and a thread writes the rows, so
//! that the application's writer never runs inside an allocation.

mod queue;
mod writer;

pub(super) use queue::{Event, Queue};
pub(super) use writer::Writer;
