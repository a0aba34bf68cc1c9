//! Planning problems and plans: MiniMalloc's CSV, with columns of our own for sub-buffers and overlaps.

mod escape;
mod lists;
mod read;
mod write;

use std::path::Path;

use tenure_plan::{Buffer, Problem};

use crate::Error;
use crate::table::Table;
use crate::trace::{self, Event, Trace};
pub use write::write_plan;

const ID: &[&str] = &["id", "buffer", "buffer_id"];
const LOWER: &[&str] = &["lower", "start", "begin"];
const UPPER: &[&str] = &["upper", "end"];
const SIZE: &[&str] = &["size"];
const OFFSET: &[&str] = &["offset"];

/// The columns that make a table a problem.
pub const COLUMNS: &[&[&str]] = &[ID, LOWER, UPPER, SIZE];

/// A problem, and where in its file each buffer is stated.
#[derive(Debug)]
pub struct ProblemFile {
    /// The problem.
    pub problem: Problem,
    file: String,
    lines: Vec<u32>,
}

impl ProblemFile {
    /// Reads a problem, or the lifetimes in a trace. `alignment` is required of every outermost buffer.
    pub fn open(path: &Path, alignment: u64) -> Result<Self, Error> {
        Self::from_table(Table::open(path, &[COLUMNS, trace::COLUMNS])?, alignment)
    }

    /// Reads a table that has [`COLUMNS`] or [`trace::COLUMNS`].
    pub fn from_table(mut table: Table<'_>, alignment: u64) -> Result<Self, Error> {
        let mut file = Self::named(&table);
        if table.has_columns(COLUMNS) {
            let pin = |row: &Table<'_>, column| row.optional_number(column);
            read::rows(&mut table, alignment, &mut file, pin)?;
        } else {
            file.add_trace(Trace::from_table(table)?, alignment)?;
        }
        Ok(file)
    }

    /// Reads a plan: a problem with an offset in every row. The offsets are not checked.
    pub fn open_plan(path: &Path) -> Result<(Self, Vec<u64>), Error> {
        let mut table = Table::open(path, &[&[ID, LOWER, UPPER, SIZE, OFFSET]])?;
        let (mut file, mut offsets) = (Self::named(&table), Vec::new());
        read::rows(&mut table, 1, &mut file, |row, column| {
            offsets.push(row.optional_number(column)?.ok_or_else(|| row.error("the row has no offset"))?);
            Ok(None)
        })?;
        Ok((file, offsets))
    }

    /// The planner's error, with the lines of the buffers that it names.
    pub fn explain(&self, error: &tenure_plan::Error) -> Error {
        let line = |at: usize| error.buffers().get(at).and_then(|&buffer| self.lines.get(buffer));
        let other = line(1).map(|line| format!(" (see also line {line})")).unwrap_or_default();
        Error {
            file: self.file.clone(),
            line: line(0).map(|&line| line.into()),
            cause: format!("{error}{other}"),
        }
    }

    fn named(table: &Table<'_>) -> Self {
        Self { problem: Problem::new(), file: table.error("").file, lines: Vec::new() }
    }

    fn fault(&self, buffer: usize, cause: String) -> Error {
        Error { file: self.file.clone(), line: Some(self.lines[buffer].into()), cause }
    }

    /// Adds a buffer, aligned also to `alignment`.
    fn add(&mut self, buffer: Buffer, alignment: u64, line: u64) -> Result<usize, Error> {
        self.lines.push(line as u32);
        let both = least_common_multiple(buffer.alignment(), alignment);
        self.problem.add(buffer.with_alignment(both)).map_err(|error| self.explain(&error))
    }

    /// Time is the row's number. A block that is never freed lives to the end.
    fn add_trace(&mut self, trace: Trace, alignment: u64) -> Result<(), Error> {
        let mut lifetimes = vec![0..trace.events.len() as i64; trace.blocks.len()];
        for (time, event) in (0..).zip(trace.events) {
            match event {
                Event::Alloc(block) => lifetimes[block as usize].start = time,
                Event::Free(block) => lifetimes[block as usize].end = time,
                Event::Step => {}
            }
        }
        for (block, lifetime) in trace.blocks.into_iter().zip(lifetimes) {
            let buffer = Buffer::new(block.id, lifetime, block.size).with_alignment(block.align.into());
            self.add(buffer, alignment, block.line)?;
        }
        Ok(())
    }
}

/// Saturates, which the planner then reports as an overflow.
fn least_common_multiple(a: u64, b: u64) -> u64 {
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor.max(1)).saturating_mul(b)
}
