//! Writes a pool's calls as a trace.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Pool, Request};
use crate::sys::fork::Side;
use crate::sys::lock::Lock;
use crate::{Error, Result};

thread_local! {
    /// Recording allocates, maybe from the very pool that it records.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Recorder {
    on: AtomicBool,
    /// Whether traces have the column `stream`.
    has_streams: bool,
    writer: Lock<Option<Writer>>,
}

struct Writer {
    /// Tells a recording in a child process from the one that it inherited a handle to.
    process: u32,
    output: BufWriter<Box<dyn Write + Send>>,
    ids: HashMap<usize, u64>,
    next_id: u64,
    /// Streams are numbered from 1, in the order of their first block.
    streams: HashMap<u64, usize>,
    failure: Option<io::Error>,
}

impl Recorder {
    pub fn new(has_streams: bool) -> Self {
        Self { on: AtomicBool::new(false), has_streams, writer: Lock::new(None) }
    }

    /// What ends a row that has no stream.
    fn no_stream(&self) -> &'static str {
        if self.has_streams { "," } else { "" }
    }

    #[inline]
    pub fn allocated(&self, address: usize, request: Request, stream: Option<u64>) {
        if self.on.load(Relaxed) && request.bytes > 0 {
            self.write(|writer| {
                writer.ids.try_reserve(1).or(Err(io::ErrorKind::OutOfMemory))?;
                let id = writer.next_id;
                writer.next_id += 1;
                writer.ids.insert(address, id);
                let Request { bytes, align, zeroed } = request;
                write!(writer.output, "alloc,{id},{bytes},{align},{}", u8::from(zeroed))?;
                let Some(stream) = stream else { return writeln!(writer.output, "{}", self.no_stream()) };
                let next = writer.streams.len() + 1;
                writeln!(writer.output, ",{}", writer.streams.entry(stream).or_insert(next))
            });
        }
    }

    /// Called before the address can be lent again.
    #[inline]
    pub fn freed(&self, address: usize) {
        if self.on.load(Relaxed) {
            self.write(|writer| {
                let Some(id) = writer.ids.remove(&address) else { return Ok(()) };
                writeln!(writer.output, "free,{id},,,{}", self.no_stream())
            });
        }
    }

    #[cold]
    fn write(&self, row: impl FnOnce(&mut Writer) -> io::Result<()>) {
        self.with_writer(|writer| {
            if let Some(writer) = writer.as_mut().filter(|writer| writer.failure.is_none()) {
                writer.failure = row(writer).err();
            }
        });
    }

    fn with_writer<R>(&self, action: impl FnOnce(&mut Option<Writer>) -> R) -> Option<R> {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                INSIDE.set(false);
            }
        }
        let _leave = (!INSIDE.replace(true)).then(|| Leave)?;
        Some(action(&mut self.writer.lock()))
    }

    pub fn freeze(&self) {
        self.writer.hold();
    }

    pub fn thaw(&self, side: Side) {
        if let Some(mut writer) = self.writer.resume().filter(|_| side == Side::Child) {
            self.on.store(false, Relaxed);
            // Dropping it would write the parent's buffered rows a second time.
            std::mem::forget(writer.take());
        }
    }
}

/// A trace that is being recorded. It ends when this is finished or dropped.
#[must_use = "the recording ends when this is dropped"]
pub struct Recording {
    pool: Pool,
    process: u32,
}

impl Recording {
    pub(super) fn start(pool: &Pool, output: Box<dyn Write + Send>) -> Result<Self> {
        let process = std::process::id();
        let recorder = &pool.engine().recorder;
        let mut output = BufWriter::new(output);
        let stream = if recorder.has_streams { ",stream" } else { "" };
        let failure = writeln!(output, "op,id,size,align,zeroed{stream}").err();
        let (ids, streams) = Default::default();
        let mut new = Some(Writer { process, output, ids, next_id: 0, streams, failure });
        recorder.with_writer(|writer| {
            if writer.is_none() {
                *writer = new.take();
                recorder.on.store(true, Relaxed);
            }
        });
        match new {
            None => Ok(Self { pool: pool.clone(), process }),
            Some(refused) => {
                drop(refused.output.into_parts());
                Err(Error::AlreadyRecording)
            }
        }
    }

    /// Marks the end of one iteration of the program. A replay times the steps after the first few.
    pub fn step(&self) {
        let recorder = &self.pool.engine().recorder;
        recorder.write(|writer| writeln!(writer.output, "step,,,,{}", recorder.no_stream()));
    }

    /// Ends the trace. Returns the first error in writing it, which never disturbs the pool.
    pub fn finish(mut self) -> io::Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> io::Result<()> {
        let recorder = &self.pool.engine().recorder;
        // No process has the id 0, so a second stop leaves a later recording alone.
        let process = std::mem::take(&mut self.process);
        let writer = recorder.with_writer(|writer| {
            writer.take_if(|writer| writer.process == process).inspect(|_| recorder.on.store(false, Relaxed))
        });
        writer
            .flatten()
            .map_or(Ok(()), |mut writer| writer.failure.map_or_else(|| writer.output.flush(), Err))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("pool", &self.pool).finish()
    }
}
