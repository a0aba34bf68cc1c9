//! Changes a model without rebuilding it, which would lose unknown fields and appended files.
//!
//! References in a flatbuffer are relative and point forward. So a new root table, put before the
//! old bytes, can refer to new objects and to any of the old ones.

use super::IDENTIFIER;
use super::flatbuffer::Table;
use super::schema::{buffer, model, operator, subgraph};
use crate::Error;
use crate::error::Result;

/// The old bytes move by a multiple of this, so that weights stay aligned for any kernel.
const SHIFT_ALIGNMENT: usize = 128;
const DATA_ALIGNMENT: usize = 16;

/// What a table's field holds.
#[derive(Clone, Debug)]
pub enum Value {
    /// A scalar of up to four bytes.
    Number(u32),
    /// A table, list or string at this position in the old bytes.
    Old(usize),
    Table(Fields),
    Tables(Vec<Value>),
    Ints(Vec<i32>),
    Text(String),
    /// A tensor's content.
    Data(Vec<u8>),
}

pub type Fields = Vec<(usize, Value)>;

/// References to those of a table's fields that are present.
pub fn old_fields(table: Table, fields: impl IntoIterator<Item = usize>) -> Result<Fields> {
    let field = |field| table.target(field).map(|at| at.map(|at| (field, Value::Old(at)))).transpose();
    fields.into_iter().filter_map(field).collect()
}

pub fn old_tables(tables: &[Table]) -> Vec<Value> {
    tables.iter().map(|table| Value::Old(table.position)).collect()
}

/// Adds a buffer to a model's list, and returns its index.
pub fn add_buffer(buffers: &mut Vec<Value>, data: Vec<u8>) -> Value {
    // Buffer 0 stands for no data.
    if buffers.is_empty() {
        buffers.push(Value::Table(Vec::new()));
    }
    buffers.push(Value::Table(vec![(buffer::DATA, Value::Data(data))]));
    Value::Number(buffers.len() as u32 - 1)
}

/// The model with some of its root's fields replaced. The old bytes are the end of the result.
pub fn with_root_fields(old: &[u8], root: Table, mut fields: Fields) -> Result<Vec<u8>> {
    if !root.ends_before(model::FIELD_COUNT) {
        return Err(Error::bad_input("cannot write the model: it has a field from a newer schema"));
    }
    let kept: Vec<_> =
        (1..model::FIELD_COUNT).filter(|field| fields.iter().all(|(new, _)| new != field)).collect();
    fields.extend(old_fields(root, kept)?);
    fields.push((model::VERSION, Value::Number(root.int(model::VERSION, 0)? as u32)));

    let mut prefix = Prefix { bytes: [&[0; 4], &IDENTIFIER[..]].concat(), old_targets: Vec::new() };
    prefix.put(0, &Value::Table(fields));
    let shift = prefix.bytes.len().next_multiple_of(SHIFT_ALIGNMENT);
    for (at, target) in std::mem::take(&mut prefix.old_targets) {
        if shift + target > i32::MAX as usize {
            return Err(Error::bad_input("cannot write the model: the flatbuffer would exceed 2 GiB"));
        }
        prefix.point(at, shift + target);
    }
    let mut output = prefix.bytes;
    output.resize(shift, 0);
    output.try_reserve_exact(old.len()).map_err(Error::io)?;
    output.extend_from_slice(old);
    shift_absolute_offsets(root, shift as u64, &mut output[shift..])?;
    Ok(output)
}

/// Large models keep data after the flatbuffer, and refer to it from the start of the file.
fn shift_absolute_offsets(root: Table, shift: u64, copy: &mut [u8]) -> Result<()> {
    let mut fields: Vec<_> = root.tables(model::BUFFERS)?.into_iter().map(|b| (b, buffer::OFFSET)).collect();
    for graph in root.tables(model::SUBGRAPHS)? {
        let operators = graph.tables(subgraph::OPERATORS)?;
        fields.extend(operators.into_iter().map(|table| (table, operator::LARGE_OPTIONS_OFFSET)));
    }
    for (table, field) in fields {
        if let (Some(at), offset @ 2..) = (table.locate(field), table.long(field)?) {
            copy[at..at + 8].copy_from_slice(&offset.saturating_add(shift).to_le_bytes());
        }
    }
    Ok(())
}

/// The bytes that go before the old ones.
struct Prefix {
    bytes: Vec<u8>,
    /// References that wait for the prefix's length, each with its target in the old bytes.
    old_targets: Vec<(usize, usize)>,
}

impl Prefix {
    /// Fills the four bytes at `slot` with a value, or with a reference to it.
    fn put(&mut self, slot: usize, value: &Value) {
        match value {
            Value::Number(number) => self.set(slot, *number),
            Value::Old(position) => self.old_targets.push((slot, *position)),
            Value::Table(fields) => self.table(slot, fields),
            Value::Tables(tables) => {
                let start = self.list(slot, tables.len(), &vec![0; 4 * tables.len()]);
                (start..).step_by(4).zip(tables).for_each(|(slot, table)| self.put(slot, table));
            }
            Value::Ints(ints) => _ = self.list(slot, ints.len(), &int_bytes(ints)),
            Value::Text(text) => _ = self.list(slot, text.len(), &[text.as_bytes(), &[0]].concat()),
            Value::Data(data) => {
                self.bytes.resize((self.bytes.len() + 4).next_multiple_of(DATA_ALIGNMENT) - 4, 0);
                self.list(slot, data.len(), data);
            }
        }
    }

    fn table(&mut self, slot: usize, fields: &Fields) {
        let mut offsets = vec![0u16; fields.iter().map(|(field, _)| field + 1).max().unwrap_or(0)];
        (4..).step_by(4).zip(fields).for_each(|(offset, (field, _))| offsets[*field] = offset);
        let vtable = self.word((4 + 2 * offsets.len() as u32) | (4 + 4 * fields.len() as u32) << 16);
        self.bytes.extend(offsets.into_iter().flat_map(u16::to_le_bytes));
        let table = self.word(0);
        self.set(table, (table - vtable) as u32);
        self.point(slot, table);
        self.bytes.resize(table + 4 + 4 * fields.len(), 0);
        (table + 4..).step_by(4).zip(fields).for_each(|(slot, (_, value))| self.put(slot, value));
    }

    /// Returns where the content starts.
    fn list(&mut self, slot: usize, count: usize, content: &[u8]) -> usize {
        let list = self.word(count as u32);
        self.point(slot, list);
        self.bytes.extend(content);
        list + 4
    }

    /// Appends four aligned bytes, and returns where they are.
    fn word(&mut self, value: u32) -> usize {
        let at = self.bytes.len().next_multiple_of(4);
        self.bytes.resize(at, 0);
        self.bytes.extend(value.to_le_bytes());
        at
    }

    fn set(&mut self, at: usize, value: u32) {
        self.bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }

    fn point(&mut self, reference: usize, target: usize) {
        self.set(reference, (target - reference) as u32);
    }
}

pub fn int_bytes(ints: &[i32]) -> Vec<u8> {
    ints.iter().flat_map(|int| int.to_le_bytes()).collect()
}
