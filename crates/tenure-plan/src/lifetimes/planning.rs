//! From recorded lifetimes to a layout, one role at a time.

use std::time::Instant;

use super::group::Group;
use super::{DEFAULT_ALIGNMENT, Layout, Lifetimes, Role, blobs};
use crate::{Buffer, Error, Planner, Problem};

impl Lifetimes {
    /// Plans in offset mode with the default [`Planner`].
    ///
    /// # Errors
    /// As for [`plan_with`](Self::plan_with).
    pub fn plan(&self) -> Result<Layout, Error> {
        self.plan_with(&Planner::new())
    }

    /// Plans in offset mode: one block holds a run's scratch and activations, and another the
    /// constants. The planner's capacity, if any, applies to the first.
    ///
    /// # Errors
    /// If a tensor was never finished, names repeat, sizes overflow, or the capacity is not met.
    pub fn plan_with(&self, planner: &Planner) -> Result<Layout, Error> {
        let start = Instant::now();
        let mut layout = self.unplaced()?;
        let constants = self.group(Role::Constant)?;
        let plan = constants.plan(&Planner::new().steps(0))?;
        let block = layout.add_block(true);
        layout.place(&constants, &plan, |_, offset| (block, offset));

        let (scratch, activations) = (self.group(Role::Scratch)?, self.group(Role::Activation)?);
        let block = layout.add_block(false);
        let plan = scratch.plan(&planner.after(start).preliminary())?;
        layout.place(&scratch, &plan, |_, offset| (block, offset));
        let [base, least] =
            [plan.arena_bytes(), plan.lower_bound()].map(|n| n.next_multiple_of(activations.alignment()));
        let plan = activations.plan(&planner.after(start).beside(base, least))?;
        layout.place(&activations, &plan, |_, offset| (block, base + offset));
        Ok(layout)
    }

    /// Plans in blob mode, for devices that cannot address into a buffer: a few whole blocks, each
    /// holding one tensor at a time, at offset 0. Only sub-tensors have other offsets.
    ///
    /// # Errors
    /// If a tensor was never finished, names repeat, or sizes overflow.
    pub fn plan_blobs(&self) -> Result<Layout, Error> {
        let mut layout = self.unplaced()?;
        for role in [Role::Constant, Role::Scratch, Role::Activation] {
            let group = self.group(role)?;
            let blobs = blobs::assign(&group.problem)?;
            let blocks: Vec<_> =
                blobs.starts.iter().map(|_| layout.add_block(role == Role::Constant)).collect();
            layout.place(&group, &blobs.plan, |buffer, offset| {
                let blob = blobs.blob_of[buffer];
                (blocks[blob], offset - blobs.starts[blob])
            });
            layout.set_planned(
                role,
                blocks.iter().map(|&block| layout.blocks()[block].bytes).sum(),
                blobs.lower_bound,
            );
        }
        Ok(layout)
    }

    fn unplaced(&self) -> Result<Layout, Error> {
        match self.records.iter().position(|record| record.end.is_none() && record.role != Role::Constant) {
            Some(index) => Err(self.fault(index, "is never finished")),
            None => Ok(Layout::new(self.id, self.records.iter().map(|record| record.bytes))),
        }
    }

    fn group(&self, role: Role) -> Result<Group, Error> {
        let mut group = Group { role, problem: Problem::new(), tensors: Vec::new(), total_bytes: 0 };
        for (index, record) in self.records.iter().enumerate().filter(|(_, record)| record.role == role) {
            let lifetime = match record.end {
                Some(end) if role != Role::Constant => record.start..end,
                _ => 0..1,
            };
            // Otherwise the search would spend its time on which tensor's padding should lie on top.
            let padded = record.bytes.checked_next_multiple_of(record.alignment.min(DEFAULT_ALIGNMENT));
            let bytes = if record.parent.is_none() { padded.unwrap_or(u64::MAX) } else { record.bytes };
            let buffer = Buffer::new(self.name(index), lifetime, bytes).with_alignment(record.alignment);
            let buffer = group.problem.add(buffer)?;
            group.tensors.push(index);
            match record.parent {
                Some((parent, offset)) => {
                    group.problem.nest(
                        buffer,
                        group.tensors.partition_point(|&tensor| tensor < parent),
                        offset,
                    )?;
                }
                None => group.total_bytes = group.total_bytes.saturating_add(bytes),
            }
        }
        group.problem.check().map_err(|error| error.renumbered(&group.tensors))?;
        Ok(group)
    }
}
