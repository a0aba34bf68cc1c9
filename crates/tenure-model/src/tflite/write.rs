//! Puts a plan, and its order, into a model.

use super::PLAN_ENTRY;
use super::flatbuffer::{File, Table};
use super::prepend::{Value, add_buffer, old_tables, with_root_fields};
use super::schema::{metadata, model, subgraph};
use crate::Error;
use crate::error::Result;

const PLAN_VERSION: u32 = 1;

pub fn with_plan(old: &[u8], offsets: &[Option<u64>], order: Option<&[usize]>) -> Result<Vec<u8>> {
    let file = File::new(old);
    let root = file.root()?;
    let header = [PLAN_VERSION, root.tables(model::SUBGRAPHS)?.len() as u32, offsets.len() as u32];
    let words = offsets.iter().map(|offset| offset.map_or(u32::MAX, |offset| offset as u32));
    let mut buffers = old_tables(&root.tables(model::BUFFERS)?);
    let plan = add_buffer(&mut buffers, header.into_iter().chain(words).flat_map(u32::to_le_bytes).collect());

    let mut entries = Vec::new();
    for entry in root.tables(model::METADATA)? {
        if entry.text(metadata::NAME)? != PLAN_ENTRY {
            entries.push(Value::Old(entry.position));
        }
    }
    entries
        .push(Value::Table(vec![(metadata::NAME, Value::Text(PLAN_ENTRY.into())), (metadata::BUFFER, plan)]));
    let fields = vec![(model::BUFFERS, Value::Tables(buffers)), (model::METADATA, Value::Tables(entries))];
    let mut output = with_root_fields(old, root, fields)?;
    if let Some(order) = order {
        let shift = output.len() - old.len();
        reorder(root, order, &mut output[shift..])?;
    }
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
