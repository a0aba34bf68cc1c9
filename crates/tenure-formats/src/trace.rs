//! Allocation traces: `alloc,ID,BYTES`, `free,ID,` and `step,,` under the header `op,id,size`.

use std::collections::HashMap;
use std::path::Path;

use crate::table::Table;
use crate::{Error, quoted};

/// The columns that make a table a trace.
pub const COLUMNS: &[&[&str]] = &[&["op"], &["id"], &["size"]];
/// The most bytes in one block, and live at once.
pub const MAX_BYTES: u64 = 1 << 62;
/// The largest alignment.
pub const MAX_ALIGN: u32 = 2 << 20;
/// The most streams in a trace.
pub const MAX_STREAMS: usize = 4096;

/// One row of a trace. Blocks are numbered from 0 in the order of their allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The block is allocated.
    Alloc(u32),
    /// The block is freed.
    Free(u32),
    /// An iteration of the program ends.
    Step,
}

/// What one allocation asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its id in the file.
    pub id: Box<str>,
    /// Bytes.
    pub size: u64,
    /// A power of two; 1 where the file gives none.
    pub align: u32,
    /// Whether it must read as zero.
    pub zeroed: bool,
    /// Its stream: 0 where the file gives none, and others from 1 in the order of their first block.
    pub stream: u32,
    /// The line that allocates it.
    pub line: u64,
}

/// A valid trace: each block is allocated once, and freed at most once, later.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// The rows, in order.
    pub events: Vec<Event>,
    /// The blocks that the events number.
    pub blocks: Vec<Block>,
    /// The most bytes live at once.
    pub peak_live_bytes: u64,
    /// Set if the last row was cut short, by a kill or a full disk, and is left out.
    pub warning: Option<String>,
}

impl Trace {
    /// Reads and checks a file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::from_table(Table::open(path, &[COLUMNS])?)
    }

    /// Reads and checks the rows of a table that has [`COLUMNS`].
    pub fn from_table(mut table: Table<'_>) -> Result<Self, Error> {
        let mut reader = Reader::new(&table)?;
        let mut rows_are_full = true;
        while table.advance()? {
            // What is left of a torn row may read as a smaller size or another id. A whole one has as many
            // cells as those before it.
            let is_short = table.width() < table.headings().len();
            let may_be_torn = table.is_unended() && is_short;
            let event = if may_be_torn && rows_are_full { None } else { Some(reader.event(&table)) };
            match event {
                Some(Ok(event)) => reader.trace.events.push(event),
                Some(Err(error)) if !(may_be_torn || reader.lacks_its_size(&table)) => return Err(error),
                _ => {
                    reader.trace.warning =
                        Some(format!("line {} was cut short, and is left out", table.line()))
                }
            }
            rows_are_full &= !is_short;
        }
        Ok(reader.trace)
    }
}

struct Reader {
    op: usize,
    id: usize,
    size: usize,
    align: Option<usize>,
    zeroed: Option<usize>,
    stream: Option<usize>,
    streams: HashMap<Box<str>, u32>,
    /// The block of each id that is not the block's own number, which the recorder's ids are.
    renamed: HashMap<Box<str>, u32>,
    /// The line that frees each block, or 0.
    freed: Vec<u64>,
    live_bytes: u64,
    trace: Trace,
}

impl Reader {
    fn new(table: &Table<'_>) -> Result<Self, Error> {
        let column =
            |name| table.column(&[name]).ok_or_else(|| table.error(format!("no column is named {name}")));
        Ok(Self {
            op: column("op")?,
            id: column("id")?,
            size: column("size")?,
            align: table.column(&["align"]),
            zeroed: table.column(&["zeroed"]),
            stream: table.column(&["stream"]),
            streams: HashMap::from([("".into(), 0)]),
            renamed: HashMap::new(),
            freed: Vec::new(),
            live_bytes: 0,
            trace: Trace::default(),
        })
    }

    fn event(&mut self, row: &Table<'_>) -> Result<Event, Error> {
        match row.text(self.op) {
            op if op.eq_ignore_ascii_case("alloc") => self.alloc(row).map(Event::Alloc),
            op if op.eq_ignore_ascii_case("free") => self.free(row).map(Event::Free),
            op if op.eq_ignore_ascii_case("step") => Ok(Event::Step),
            op => Err(row.error(format!("the op {} is not alloc, free or step", quoted(op)))),
        }
    }

    /// Whether the file ends just before a size.
    fn lacks_its_size(&self, row: &Table<'_>) -> bool {
        row.is_unended() && row.text(self.op).eq_ignore_ascii_case("alloc") && row.text(self.size).is_empty()
    }

    fn block_named(&self, id: &str) -> Option<u32> {
        let has_this_id =
            |&number: &u32| self.trace.blocks.get(number as usize).is_some_and(|it| *it.id == *id);
        id.parse().ok().filter(has_this_id).or_else(|| self.renamed.get(id).copied())
    }

    fn id<'r>(&self, row: &'r Table<'_>) -> Result<&'r str, Error> {
        Some(row.text(self.id)).filter(|id| !id.is_empty()).ok_or_else(|| row.error("the row has no id"))
    }

    fn stream(&mut self, row: &Table<'_>) -> Result<u32, Error> {
        let (name, next) = (row.text(self.stream), self.streams.len());
        match self.streams.get(name) {
            Some(&number) => Ok(number),
            None if next > MAX_STREAMS => {
                Err(row.error(format!("a trace may have at most {MAX_STREAMS} streams")))
            }
            None => Ok(*self.streams.entry(name.into()).or_insert(next as u32)),
        }
    }

    fn alloc(&mut self, row: &Table<'_>) -> Result<u32, Error> {
        let id = self.id(row)?;
        let size: u64 = row.number(self.size)?;
        if size > MAX_BYTES - self.live_bytes {
            return Err(row.error(format!("the size {size} is too large: at most 2^62 bytes may be live")));
        }
        let align = row.optional_number::<u32>(self.align)?.unwrap_or(1).max(1);
        if !align.is_power_of_two() || align > MAX_ALIGN {
            return Err(row.error(format!("the align {align} is not a power of two up to {MAX_ALIGN}")));
        }
        let is_one_of =
            |words: [&str; 3]| words.iter().any(|it| row.text(self.zeroed).eq_ignore_ascii_case(it));
        let zeroed = match row.text(self.zeroed) {
            text if text.is_empty() || is_one_of(["0", "false", "no"]) => false,
            _ if is_one_of(["1", "true", "yes"]) => true,
            other => return Err(row.error(format!("zeroed is {}, not 0 or 1", quoted(other)))),
        };
        let stream = self.stream(row)?;
        let number = self.trace.blocks.len() as u32;
        if let Some(first) = self.block_named(id) {
            let first = self.trace.blocks[first as usize].line;
            return Err(row.error(format!("the id {} is repeated: line {first} allocates it", quoted(id))));
        }
        if id.parse() != Ok(number) {
            self.renamed.insert(id.into(), number);
        }
        self.freed.push(0);
        self.trace.blocks.push(Block { id: id.into(), size, align, zeroed, stream, line: row.line() });
        self.live_bytes += size;
        self.trace.peak_live_bytes = self.trace.peak_live_bytes.max(self.live_bytes);
        Ok(number)
    }

    fn free(&mut self, row: &Table<'_>) -> Result<u32, Error> {
        let id = self.id(row)?;
        let Some(number) = self.block_named(id) else {
            return Err(row.error(format!("the id {} is unknown: no earlier row allocates it", quoted(id))));
        };
        if let first @ 1.. = std::mem::replace(&mut self.freed[number as usize], row.line()) {
            return Err(row.error(format!("the id {} is freed twice: line {first} frees it", quoted(id))));
        }
        self.live_bytes -= self.trace.blocks[number as usize].size;
        Ok(number)
    }
}
