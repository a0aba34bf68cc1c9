//! Decides whether a plan goes into the model.

use super::flatbuffer::{File, Table, ints};
use super::schema::{metadata, model};
use super::{ALIGNMENT, PLAN_ENTRY, read, runtime, write};
use crate::error::Result;
use crate::graph::Scratch;
use crate::planning::{Layout, Schedule};
use crate::{Embedded, Error, Model, Report};

pub fn embed(model: &Model, stored: &Schedule, layout: &Layout, report: &Report) -> Result<Embedded> {
    if !layout.alignment.is_multiple_of(ALIGNMENT) {
        let message =
            format!("TFLite Micro needs a multiple of 16 as the alignment, not {}", layout.alignment);
        return Err(Error::bad_input(message));
    }
    let ours = report.arena_bytes.next_multiple_of(ALIGNMENT);
    if ours > i32::MAX as u64 {
        return Err(Error::bad_input(format!(
            "cannot embed an arena of {ours} bytes: TFLite Micro's offsets are 32-bit, and end at {}",
            i32::MAX
        )));
    }
    let unchanged = |explanation| Ok(Embedded { model: model.copy_after(0)?, changed: false, explanation });
    if let Some(reason) = read::stale_shape(&stored.graph) {
        return unchanged(reason);
    }
    let file = File::new(&model.bytes);
    let root = file.root()?;
    let present = present_plan(&file, root)?;
    if let Some(reason) = present.as_deref().and_then(|offsets| dependence(stored, offsets)) {
        return unchanged(format!("the model has a plan that {reason}"));
    }
    // The runtime refuses a plan of the wrong length, so any plan is better than that one.
    let is_broken = present.as_ref().is_some_and(|offsets| offsets.len() != stored.graph.tensors.len());
    let theirs = runtime::baseline(stored, present.as_deref().filter(|_| !is_broken).unwrap_or_default());
    let need = theirs.likely;
    if ours >= need && !is_broken {
        return unchanged(match present {
            None => format!("a plan would not help: TFLite Micro's own needs {need} bytes for these tensors"),
            Some(_) if need >= report.lower_bound => format!("the model has a plan as good, of {need} bytes"),
            Some(_) => format!(
                "the model has a smaller plan, of {need} bytes, which may hold only for the reference kernels"
            ),
        });
    }
    if !is_broken && (ours > theirs.at_least || !runtime::leaves_room_for_scratch(stored, layout)) {
        return unchanged("a plan might not help: the kernels' scratch may fit worse around it".into());
    }
    Ok(Embedded {
        model: write::with_plan(model, &layout.offsets(), report.order.as_deref())?,
        changed: true,
        explanation: format!("its tensors take {ours} bytes in TFLite Micro, instead of {need}"),
    })
}

/// Writes the new order into `copy`, unless the model has a plan, which holds for the old order only.
pub fn reorder_unplanned(bytes: &[u8], order: &[usize], copy: &mut [u8]) -> Result<()> {
    let file = File::new(bytes);
    let root = file.root()?;
    if present_plan(&file, root)?.is_some() {
        return Err(Error::bad_input(
            "the model has a plan that holds only for its stored order; use --embed to replace both",
        ));
    }
    write::reorder(root, order, copy)
}

/// By tensor. Of several entries, the runtime takes the last.
fn present_plan<'a>(file: &File<'a>, root: Table<'a>) -> Result<Option<Vec<Option<u64>>>> {
    for entry in root.tables(model::METADATA)?.iter().rev() {
        if entry.text(metadata::NAME)? == PLAN_ENTRY {
            let buffers = root.tables(model::BUFFERS)?;
            let content =
                read::content(file, *read::item(&buffers, entry.int(metadata::BUFFER, 0)?, "buffer")?)?;
            let count = ints(content).nth(2).unwrap_or(0) as usize;
            return Ok(Some(
                ints(content).skip(3).take(count).map(|offset| offset.try_into().ok()).collect(),
            ));
        }
    }
    Ok(None)
}

/// Why the present plan must stay, as the end of a sentence about it.
fn dependence(stored: &Schedule, offsets: &[Option<u64>]) -> Option<String> {
    // An accelerator's compiled commands, such as Vela's, hold the plan's addresses.
    match stored.graph.operators().find(|operator| operator.scratch == Scratch::Unknown) {
        Some(operator) => Some(format!("its operator {} may depend on", operator.label())),
        None => runtime::places_variables(stored, offsets).then(|| "also places its variables".into()),
    }
}
