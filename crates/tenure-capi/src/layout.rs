//! The result of planning.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tenure::plan::Layout;

use crate::boundary::{Failure, destroy, required, status, tenure_status, text};
use crate::identifiers::{known, role_of};

/// Where every tensor lies. In the functions that describe one, any output may be null.
pub struct tenure_layout(pub(crate) Layout);

fn give<T>(output: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(output) = output {
        output.write(value);
    }
}

/// Destroys a layout. Arenas made for it keep their memory.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_layout_destroy(layout: Option<Box<tenure_layout>>) {
    destroy(layout);
}

/// Gives what one role's tensors would take with no reuse, what they take as planned, and the
/// least that they could.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_layout_totals(
    layout: Option<&tenure_layout>,
    role: u32,
    total_bytes: Option<&mut MaybeUninit<u64>>,
    planned_bytes: Option<&mut MaybeUninit<u64>>,
    lower_bound: Option<&mut MaybeUninit<u64>>,
) -> tenure_status {
    status(|| {
        let totals = required(layout)?.0.totals(role_of(role)?);
        give(total_bytes, totals.total_bytes);
        give(planned_bytes, totals.planned_bytes);
        give(lower_bound, totals.lower_bound);
        Ok(())
    })
}

/// Gives the number of blocks, for callers that allocate them on their own.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_layout_block_count(
    layout: Option<&tenure_layout>,
    count: Option<&mut MaybeUninit<usize>>,
) -> tenure_status {
    status(|| required(layout).map(|layout| give(count, layout.0.blocks().len())))
}

/// Gives a block's size and alignment, and 1 if it holds constants or else 0.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_layout_block(
    layout: Option<&tenure_layout>,
    block: usize,
    bytes: Option<&mut MaybeUninit<u64>>,
    alignment: Option<&mut MaybeUninit<u64>>,
    constant: Option<&mut MaybeUninit<u32>>,
) -> tenure_status {
    status(|| {
        let unknown = || Failure::invalid(format!("there is no block {block}"));
        let block = required(layout)?.0.blocks().get(block).ok_or_else(unknown)?;
        give(bytes, block.bytes);
        give(alignment, block.alignment);
        give(constant, block.constant.into());
        Ok(())
    })
}

/// Gives the number and the planned size of the tensor with a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_layout_find(
    layout: Option<&tenure_layout>,
    name: *const c_char,
    tensor: Option<&mut MaybeUninit<usize>>,
    bytes: Option<&mut MaybeUninit<u64>>,
) -> tenure_status {
    status(|| {
        // SAFETY: the name is null or a C string.
        let name = unsafe { text(name) }?;
        let unknown = || Failure::invalid(format!("there is no tensor named {name:?}"));
        let found = required(layout)?.0.find(name).ok_or_else(unknown)?;
        give(tensor, found.index());
        give(bytes, found.bytes());
        Ok(())
    })
}

/// Gives a tensor's block, and its offset in that.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_layout_locate(
    layout: Option<&tenure_layout>,
    tensor: usize,
    block: Option<&mut MaybeUninit<usize>>,
    offset: Option<&mut MaybeUninit<u64>>,
) -> tenure_status {
    status(|| {
        let layout = &required(layout)?.0;
        let location = layout.locate(known(layout.tensor(tensor), tensor)?)?;
        give(block, location.block);
        give(offset, location.offset);
        Ok(())
    })
}
