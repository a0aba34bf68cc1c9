use std::borrow::Cow;
use std::collections::HashMap;

use tenure_plan::Buffer;

use super::{ID, LOWER, OFFSET, ProblemFile, SIZE, UPPER, escape, lists};
use crate::table::Table;
use crate::{Error, quoted};

struct Columns {
    id: usize,
    lower: usize,
    upper: usize,
    /// 1 if the upper column is `end`, which is inclusive.
    extra_time: i64,
    size: usize,
    alignment: Option<usize>,
    hint: Option<usize>,
    gaps: Option<usize>,
    parent: Option<usize>,
    parent_offset: Option<usize>,
    overlaps: Option<usize>,
    escaped: Option<usize>,
    offset: Option<usize>,
}

/// One row's mention of another, which may come later in the file.
struct Reference {
    buffer: usize,
    id: String,
    relation: Relation,
}

enum Relation {
    Parent { offset: u64 },
    Overlap { distance: u64 },
}

/// Reads every row into `file`. `pin` is given each row and its offset column.
pub fn rows(
    table: &mut Table<'_>,
    alignment: u64,
    file: &mut ProblemFile,
    mut pin: impl FnMut(&Table<'_>, Option<usize>) -> Result<Option<u64>, Error>,
) -> Result<(), Error> {
    let columns = Columns::find(table)?;
    let mut references = Vec::new();
    while table.advance()? {
        let mut buffer = columns.buffer(table)?;
        if is_total(&buffer, file.problem.buffers()) {
            return Err(
                table.error(format!("the row {} sums the rows above; delete it", quoted(buffer.name())))
            );
        }
        if let Some(offset) = pin(table, columns.offset)? {
            buffer = buffer.with_pin(offset);
        }
        let alignment = if table.text(columns.parent).is_empty() { alignment } else { 1 };
        let index = file.add(buffer, alignment, table.line())?;
        columns.references(table, index, &mut references)?;
    }
    if references.is_empty() { Ok(()) } else { resolve(references, file) }
}

/// Whether a row is a spreadsheet's totals, which would otherwise pass for a huge buffer.
fn is_total(row: &Buffer, above: &[Buffer]) -> bool {
    let sums = |value: fn(&Buffer) -> i128| value(row) == above.iter().map(value).sum();
    ["total", "totals", "grand total", "sum"].iter().any(|name| row.name().eq_ignore_ascii_case(name))
        && above.len() > 1
        && sums(|buffer| buffer.size().into())
        && sums(|buffer| buffer.lifetime().start.into())
}

impl Columns {
    fn find(table: &Table<'_>) -> Result<Self, Error> {
        let needed = |names: &[&str]| {
            table.column(names).ok_or_else(|| table.error(format!("no column is named {}", names[0])))
        };
        Ok(Self {
            id: needed(ID)?,
            lower: needed(LOWER)?,
            upper: needed(UPPER)?,
            extra_time: table.column(&["upper"]).is_none().into(),
            size: needed(SIZE)?,
            alignment: table.column(&["alignment", "align"]),
            hint: table.column(&["hint"]),
            gaps: table.column(&["gaps"]),
            parent: table.column(&["parent"]),
            parent_offset: table.column(&["parent_offset", "parent offset"]),
            overlaps: table.column(&["overlaps"]),
            escaped: table.column(&[escape::COLUMN]),
            offset: table.column(OFFSET),
        })
    }

    /// A cell that holds ids.
    fn ids<'a>(&self, row: &'a Table<'_>, column: Option<usize>) -> Result<Cow<'a, str>, Error> {
        let cell = row.text(column);
        if row.optional_number(self.escaped)?.unwrap_or(0u8) == 0 {
            return Ok(cell.into());
        }
        escape::unescaped(cell)
            .ok_or_else(|| row.error(format!("the cell {} has a bad % code", quoted(cell))))
    }

    fn buffer(&self, row: &Table<'_>) -> Result<Buffer, Error> {
        let id = &*self.ids(row, Some(self.id))?;
        if id.is_empty() {
            return Err(row.error("the row has no id"));
        }
        let named =
            |error: Error| Error { cause: format!("buffer {}: {}", quoted(id), error.cause), ..error };
        self.values(id, row).map_err(named)
    }

    fn values(&self, id: &str, row: &Table<'_>) -> Result<Buffer, Error> {
        let lower = row.number(self.lower)?;
        let upper = row.number::<i64>(self.upper)?.checked_add(self.extra_time);
        let upper = upper.ok_or_else(|| row.error("the end is too large"))?;
        let mut buffer = Buffer::new(id, lower..upper, row.number(self.size)?)
            .with_alignment(row.optional_number(self.alignment)?.unwrap_or(1));
        // A negative hint means none.
        if let Some(hint) = row.optional_number::<i128>(self.hint)?.and_then(|hint| hint.try_into().ok()) {
            buffer = buffer.with_hint(hint);
        }
        for entry in lists::entries(row.text(self.gaps)) {
            let malformed = || row.error(format!("the gap {} is not like 2-5 or 2-5@0:64", quoted(entry)));
            buffer = buffer.with_gap(lists::parse_gap(entry, self.extra_time).ok_or_else(malformed)?);
        }
        Ok(buffer)
    }

    fn references(&self, row: &Table<'_>, buffer: usize, found: &mut Vec<Reference>) -> Result<(), Error> {
        let fault = |what: String| row.error(format!("buffer {}: {what}", quoted(row.text(self.id))));
        match (&*self.ids(row, self.parent)?, row.optional_number(self.parent_offset)?.unwrap_or(0)) {
            ("", 0) => {}
            ("", _) => return Err(fault("the row has a parent_offset but no parent".into())),
            (id, offset) => {
                found.push(Reference { buffer, id: id.into(), relation: Relation::Parent { offset } })
            }
        }
        for entry in lists::entries(&self.ids(row, self.overlaps)?) {
            let malformed = || fault(format!("the overlap {} is not like ID@DISTANCE", quoted(entry)));
            let (id, distance) = lists::parse_overlap(entry).ok_or_else(malformed)?;
            found.push(Reference { buffer, id, relation: Relation::Overlap { distance } });
        }
        Ok(())
    }
}

fn resolve(references: Vec<Reference>, file: &mut ProblemFile) -> Result<(), Error> {
    let buffers = file.problem.buffers();
    let indices: HashMap<_, _> = buffers.iter().map(Buffer::name).zip(0..).collect();
    let look_up = |Reference { buffer, id, .. }: &Reference| {
        let unknown =
            || format!("buffer {}: no row has the id {}", quoted(buffers[*buffer].name()), quoted(id));
        indices.get(id.as_str()).copied().ok_or_else(|| file.fault(*buffer, unknown()))
    };
    let others: Vec<usize> = references.iter().map(look_up).collect::<Result<_, _>>()?;
    for (Reference { buffer, relation, .. }, other) in references.into_iter().zip(others) {
        let outcome = match relation {
            Relation::Parent { offset } => file.problem.nest(buffer, other, offset),
            Relation::Overlap { distance } => file.problem.permit_overlap(buffer, other, distance),
        };
        outcome.map_err(|error| file.explain(&error))?;
    }
    Ok(())
}
