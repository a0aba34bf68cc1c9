//! A trace has no stacks, so its blocks are told apart by size.

use tenure::ByteSize;
use tenure_formats::trace::{Event, Trace};
use tenure_profile::{Change, Frame, FrameKind, Invalid, Place, Process, Record};

use crate::job::{Job, Kind};

pub fn into_job(file: String, trace: Trace) -> Result<Job, Invalid> {
    let mut process = Process::default();
    // The stack of sizes up to 2^n is number n + 1.
    for power in 0..63 {
        let name = format!("blocks of {} to {}", ByteSize(1 << power >> 1), ByteSize(1 << power));
        let frame = process.stacks.add_frame(Frame::marker(FrameKind::Label, &name))?;
        process.stacks.add_stack(0, frame)?;
    }
    for event in trace.events {
        let change = |block: u32, sign: i8| {
            let size = trace.blocks[block as usize].size;
            let (stack, bytes) = (size.next_power_of_two().ilog2() + 1, size as i64 * i64::from(sign));
            Record::Change(1, Change { place: Place::Host, stack, bytes, blocks: sign })
        };
        process.apply(&match event {
            Event::Alloc(block) => change(block, 1),
            Event::Free(block) => change(block, -1),
            Event::Step => Record::Step,
        })?;
    }
    let warnings: Vec<_> = trace.warning.iter().map(|warning| format!("{file}: {warning}")).collect();
    Ok(Job { is_whole: warnings.is_empty(), warnings, ..Job::single(file, Kind::Trace, false, process) })
}
