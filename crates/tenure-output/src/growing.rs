use std::fs::File;
use std::io::{self, Write};

use crate::Output;

/// An output that is written as its content arrives, without a buffer. Earlier content stays until the first write.
#[derive(Debug)]
pub struct Growing {
    /// The open file.
    pub file: File,
    output: Output,
    is_stale: bool,
}

impl Growing {
    pub(crate) fn new(file: File, output: Output) -> Self {
        Self { file, is_stale: output.has_content(), output }
    }

    /// What is being written.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// Whether the file still holds earlier content.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }
}

impl Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_stale {
            self.file.set_len(0)?;
            self.is_stale = false;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
