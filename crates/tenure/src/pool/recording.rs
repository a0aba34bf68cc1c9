use std::fmt;
use std::io::{self, Write};

use super::handle::Pool;
use super::trace::{Event, Writer};
use crate::{Error, Result, Shortage};

/// A trace that is being recorded. It ends when this is finished or dropped.
#[must_use = "the recording ends when this is dropped"]
pub struct Recording {
    pool: Pool,
    /// `None` once finished.
    writer: Option<Writer>,
}

// A writer's panic is caught on its own thread, and becomes the recording's error.
impl std::panic::UnwindSafe for Recording {}
impl std::panic::RefUnwindSafe for Recording {}

impl Pool {
    /// Writes each later allocation, and its free, to `output` as a trace for `tenure replay`.
    ///
    /// A thread of the recording's own calls `output`, so no allocation waits for it. If it falls four
    /// million rows behind, the recording fails. A child process does not go on with its parent's.
    pub fn record(&self, output: impl Write + Send + 'static) -> Result<Recording> {
        match Writer::start(&self.engine().trace, output, !self.place().is_host_visible()) {
            Ok(None) => Err(Error::AlreadyRecording),
            Ok(writer) => Ok(Recording { pool: self.clone(), writer }),
            Err(_no_thread) => Err(self.out_of_memory(0, Shortage::Records)),
        }
    }
}

impl Recording {
    /// Marks the end of one iteration of the program. A replay times the steps after the first few.
    pub fn step(&self) {
        self.pool.engine().trace.push(|| Event::Step);
    }

    /// Ends the trace. Returns the first error or panic in writing it, which never disturbs the pool.
    ///
    /// This and the drop wait for the writer, so the caller must not hold a lock that it needs.
    pub fn finish(mut self) -> io::Result<()> {
        self.writer.take().map_or(Ok(()), Writer::finish)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(writer) = self.writer.take() {
            let _ = writer.finish();
        }
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("pool", &self.pool).finish()
    }
}
