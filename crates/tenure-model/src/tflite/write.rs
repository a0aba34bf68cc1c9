//! Adds a plan without rebuilding the model, which would lose unknown fields and appended files.
//!
//! References in a flatbuffer are relative and point forward. So a new root table, put before the
//! old bytes, can refer to all of them, and to lists of buffers and metadata with one more entry.

use super::flatbuffer::{File, Table};
use super::schema::{buffer, metadata, model, operator, subgraph};
use super::{ALIGNMENT, IDENTIFIER, PLAN_ENTRY};
use crate::error::Result;
use crate::{Error, Model};

/// The old bytes move by a multiple of this, so that weights stay aligned for any kernel.
const SHIFT_ALIGNMENT: usize = 128;
const PLAN_VERSION: u32 = 1;

pub fn with_plan(source: &Model, offsets: &[Option<u64>], order: Option<&[usize]>) -> Result<Vec<u8>> {
    let file = File::new(&source.bytes);
    let root = file.root()?;
    if let Some(field) = (model::FIELD_COUNT..root.field_count()).find(|&field| root.locate(field).is_some())
    {
        let message = format!("cannot embed a plan: the model's field {field} is from a newer schema");
        return Err(Error::bad_input(message));
    }
    let mut prefix = Prefix::new(root, offsets)?;
    let shift = prefix.bytes.len().next_multiple_of(SHIFT_ALIGNMENT);
    for (at, target) in std::mem::take(&mut prefix.old_targets) {
        if shift + target > i32::MAX as usize {
            return Err(Error::bad_input("cannot embed a plan: the flatbuffer would exceed 2 GiB"));
        }
        prefix.point(at, shift + target);
    }
    let mut output = source.copy_after(shift)?;
    let (new, old) = output.split_at_mut(shift);
    new[..prefix.bytes.len()].copy_from_slice(&prefix.bytes);
    shift_absolute_offsets(root, shift as u64, old)?;
    order.map_or(Ok(()), |order| reorder(root, order, old))?;
    Ok(output)
}

/// Permutes the main graph's list of operators in `copy`.
pub fn reorder(root: Table, order: &[usize], copy: &mut [u8]) -> Result<()> {
    let main = root.tables(model::SUBGRAPHS)?[0];
    let (operators, (start, _)) = (main.tables(subgraph::OPERATORS)?, main.list(subgraph::OPERATORS, 4)?);
    for (at, &position) in (start..).step_by(4).zip(order) {
        let ahead = operators[position].position.checked_sub(at);
        let ahead = ahead.ok_or_else(|| Error::damaged("an operator lies within the list of operators"))?;
        copy[at..at + 4].copy_from_slice(&(ahead as u32).to_le_bytes());
    }
    Ok(())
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
#[derive(Default)]
struct Prefix {
    bytes: Vec<u8>,
    /// References that wait for the prefix's length, each with its target in the old bytes.
    old_targets: Vec<(usize, usize)>,
}

impl Prefix {
    fn new(root: Table, offsets: &[Option<u64>]) -> Result<Self> {
        let mut prefix = Self::default();
        let root_reference = prefix.word(0);
        prefix.bytes.extend(IDENTIFIER);

        let is_new = |field| [model::BUFFERS, model::METADATA].contains(&field);
        let present: Vec<_> =
            (0..model::FIELD_COUNT).map(|f| is_new(f) || root.locate(f).is_some()).collect();
        let slots = prefix.table(root_reference, &present);
        prefix.set(slots[model::VERSION], root.int(model::VERSION, 0)? as u32);
        for field in (1..model::FIELD_COUNT).filter(|&field| !is_new(field)) {
            prefix.old_targets.extend(root.target(field)?.map(|target| (slots[field], target)));
        }

        let buffers = root.tables(model::BUFFERS)?;
        let mut entries = Vec::new();
        for entry in root.tables(model::METADATA)? {
            if entry.text(metadata::NAME)? != PLAN_ENTRY {
                entries.push(entry);
            }
        }
        // Buffer 0 stands for no data, so the plan cannot be that one.
        let added = if buffers.is_empty() { 2 } else { 1 };
        let buffer_references = prefix.list(slots[model::BUFFERS], &buffers, added);
        let entry_references = prefix.list(slots[model::METADATA], &entries, 1);
        if let [empty, _] = buffer_references[..] {
            prefix.table(empty, &[]);
        }

        let entry = prefix.table(entry_references[0], &[true, true]);
        prefix.set(entry[metadata::BUFFER], (buffers.len() + added - 1) as u32);
        prefix.byte_list(entry[metadata::NAME], PLAN_ENTRY.as_bytes());

        let header = [PLAN_VERSION, root.tables(model::SUBGRAPHS)?.len() as u32, offsets.len() as u32];
        let words = offsets.iter().map(|offset| offset.map_or(u32::MAX, |offset| offset as u32));
        let plan: Vec<u8> = header.into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
        let data = prefix.table(buffer_references[added - 1], &[true])[buffer::DATA];
        prefix.byte_list(data, &plan);
        Ok(prefix)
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

    /// Appends a table with four bytes for every field, present or not, and returns where they are.
    fn table(&mut self, reference: usize, present: &[bool]) -> Vec<usize> {
        let count = present.len() as u32;
        let vtable = self.word((4 + 2 * count) | (4 + 4 * count) << 16);
        for (offset, &is_present) in (4u16..).step_by(4).zip(present) {
            self.bytes.extend(if is_present { offset } else { 0 }.to_le_bytes());
        }
        let table = self.word(0);
        self.set(table, (table - vtable) as u32);
        self.point(reference, table);
        present.iter().map(|_| self.word(0)).collect()
    }

    /// Appends a list of the old tables and `added` more, and returns where those references are.
    fn list(&mut self, reference: usize, old: &[Table], added: usize) -> Vec<usize> {
        let list = self.word((old.len() + added) as u32);
        self.point(reference, list);
        for table in old {
            let at = self.word(0);
            self.old_targets.push((at, table.position));
        }
        (0..added).map(|_| self.word(0)).collect()
    }

    /// Appends aligned bytes, with the terminator that a string needs.
    fn byte_list(&mut self, reference: usize, content: &[u8]) {
        self.bytes.resize((self.bytes.len() + 4).next_multiple_of(ALIGNMENT as usize) - 4, 0);
        let list = self.word(content.len() as u32);
        self.point(reference, list);
        self.bytes.extend(content);
        self.bytes.push(0);
    }
}
