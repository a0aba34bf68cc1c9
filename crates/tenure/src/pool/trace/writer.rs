//! The thread that turns a recording's events into rows.

use std::collections::HashMap;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::queue::{Batch, Event, IS_WRITER, MAX_EVENTS, Queue};
use tenure_os::worker::{Paused, Shift, Worker};

/// A process that is killed loses the rows of about this long.
const INTERVAL: Duration = Duration::from_millis(20);
const EVENTS_PER_WRITE: usize = 1024;

pub(crate) struct Writer {
    queue: Arc<Queue>,
    worker: Worker<io::Result<()>>,
}

impl Writer {
    /// `None` if the queue has a writer already.
    pub fn start(
        queue: &Arc<Queue>,
        output: impl Write + Send + 'static,
        has_streams: bool,
    ) -> io::Result<Option<Self>> {
        if !queue.open() {
            return Ok(None);
        }
        let rows = Rows { has_streams, ..Rows::default() };
        let mut trace = Trace { queue: queue.clone(), rows, output, outcome: None };
        match Worker::spawn("tenure-trace", move |shift| trace.write(shift)) {
            Ok(worker) => Ok(Some(Self { queue: queue.clone(), worker })),
            Err(error) => {
                queue.close();
                queue.exchange(Batch::new());
                Err(error)
            }
        }
    }

    /// Waits for the last row, and returns the first error.
    pub fn finish(self) -> io::Result<()> {
        if !self.worker.is_own() {
            std::mem::forget(self.worker);
            return Ok(());
        }
        self.queue.close();
        if self.worker.is_current() {
            return Ok(());
        }
        self.worker
            .join()
            .unwrap_or_else(|| Err(io::Error::other("the trace's writer panicked, or lost its thread")))
    }
}

struct Trace<W> {
    queue: Arc<Queue>,
    rows: Rows,
    output: W,
    /// `None` before the header.
    outcome: Option<io::Result<()>>,
}

impl<W: Write> Trace<W> {
    /// After a failure it still empties the queue, up to the last batch.
    fn write(&mut self, shift: &Shift) -> Result<io::Result<()>, Paused> {
        IS_WRITER.set(true);
        let Self { queue, rows, output, outcome } = self;
        let guarded = |write: &mut dyn FnMut() -> io::Result<()>| {
            let panicked = |_| Err(io::Error::other("the trace's writer panicked"));
            catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(panicked)
        };
        let outcome =
            outcome.get_or_insert_with(|| guarded(&mut || output.write_all(rows.header().as_bytes())));
        let mut spare = Batch::new();
        while let Some(mut batch) = queue.exchange(spare) {
            if outcome.is_ok() {
                *outcome = guarded(&mut || rows.write(&batch, output));
            }
            if batch.is_last {
                break;
            }
            shift.sleep(if batch.events.len() < EVENTS_PER_WRITE { INTERVAL } else { Duration::ZERO })?;
            batch.events.clear();
            spare = batch;
        }
        Ok(std::mem::replace(outcome, Ok(())).and_then(|()| guarded(&mut || output.flush())))
    }
}

#[derive(Default)]
struct Rows {
    has_streams: bool,
    /// The id of each live block, by address.
    ids: HashMap<usize, u64>,
    next_id: u64,
    /// Streams are numbered from 1, in the order of their first block.
    streams: HashMap<u64, usize>,
}

impl Rows {
    fn header(&self) -> &'static str {
        if self.has_streams { "op,id,size,align,zeroed,stream\n" } else { "op,id,size,align,zeroed\n" }
    }

    /// Each write is of whole rows.
    fn write(&mut self, batch: &Batch, output: &mut impl Write) -> io::Result<()> {
        let mut text = Vec::new();
        for events in batch.events.chunks(EVENTS_PER_WRITE) {
            text.clear();
            events.iter().try_for_each(|&event| self.format(event, &mut text))?;
            output.write_all(&text)?;
        }
        if batch.overflowed {
            let cause = format!("the trace's writer fell {MAX_EVENTS} rows behind, or memory ran out");
            return Err(io::Error::other(cause));
        }
        Ok(())
    }

    fn format(&mut self, event: Event, text: &mut Vec<u8>) -> io::Result<()> {
        let no_stream = if self.has_streams { "," } else { "" };
        match event {
            Event::Alloc { address, request, stream } => {
                self.ids.try_reserve(1)?;
                let id = self.next_id;
                self.next_id += 1;
                self.ids.insert(address, id);
                write!(text, "alloc,{id},{},{},{}", request.bytes, request.align, u8::from(request.zeroed))?;
                let Some(stream) = stream else { return writeln!(text, "{no_stream}") };
                let next = self.streams.len() + 1;
                writeln!(text, ",{}", self.streams.entry(stream).or_insert(next))
            }
            Event::Free { address } => {
                self.ids.remove(&address).map_or(Ok(()), |id| writeln!(text, "free,{id},,,{no_stream}"))
            }
            Event::Step => writeln!(text, "step,,,,{no_stream}"),
        }
    }
}
