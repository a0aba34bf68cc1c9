//! The way in for a runtime that walks its graph: start and finish tensors, then plan.

mod blobs;
mod layout;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

pub use layout::{Block, Layout, Location, Totals};

use crate::{Buffer, Error, Planner, Problem};

/// A cache line, and enough for any vector instruction.
const DEFAULT_ALIGNMENT: u64 = 64;

/// What a tensor is for. Each role is planned and reported apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Written once and read by every run, like weights.
    Constant,
    /// Passed from operator to operator within a run.
    Activation,
    /// One operator's working memory.
    Scratch,
}

/// A handle to a tensor of one [`Lifetimes`], and of the layouts planned from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    owner: u64,
    index: usize,
    bytes: u64,
}

impl Tensor {
    /// How many tensors were started before this one.
    pub fn index(self) -> usize {
        self.index
    }

    /// The size in bytes.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// The same tensor with another size, for a run on a shorter input. It starts at the same
    /// place. A size above the planned one is refused when the handle is used.
    #[must_use]
    pub fn resized(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }
}

#[derive(Debug)]
struct Record {
    name: Option<Box<str>>,
    role: Role,
    bytes: u64,
    alignment: u64,
    parent: Option<(usize, u64)>,
    start: i64,
    end: Option<i64>,
}

/// Records when tensors start and finish. Two tensors can share bytes if one finishes before the
/// other starts, so start an operator's outputs before you finish its inputs.
///
/// ```
/// use tenure_plan::{Lifetimes, Role};
///
/// let mut lifetimes = Lifetimes::new();
/// let input = lifetimes.start(4096);
/// let hidden = lifetimes.start(8192);
/// lifetimes.finish(input)?;
/// let output = lifetimes.start(1024);
/// lifetimes.finish(hidden)?;
/// lifetimes.finish(output)?;
///
/// let layout = lifetimes.plan()?;
/// assert_eq!(layout.totals(Role::Activation).planned_bytes, 4096 + 8192);
/// # Ok::<(), tenure_plan::Error>(())
/// ```
#[derive(Debug)]
pub struct Lifetimes {
    id: u64,
    records: Vec<Record>,
    clock: i64,
}

impl Default for Lifetimes {
    fn default() -> Self {
        Self::new()
    }
}

impl Lifetimes {
    /// A record with no tensors.
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), records: Vec::new(), clock: 0 }
    }

    /// Starts an activation, aligned to 64 bytes.
    pub fn start(&mut self, bytes: u64) -> Tensor {
        self.start_as(Role::Activation, bytes)
    }

    /// Starts a tensor of any role, aligned to 64 bytes. Constants last for ever, and need no finishing.
    pub fn start_as(&mut self, role: Role, bytes: u64) -> Tensor {
        self.push(role, bytes, DEFAULT_ALIGNMENT, None)
    }

    /// Starts a sub-tensor, `offset` bytes into `parent`. It has its parent's role, and keeps all of
    /// the parent's bytes in use until it is finished, even if the parent is finished first.
    ///
    /// # Errors
    /// If it reaches outside the parent, or the parent is finished.
    pub fn start_inside(&mut self, parent: Tensor, offset: u64, bytes: u64) -> Result<Tensor, Error> {
        let &mut Record { role, bytes: room, end, .. } = self.record(parent)?;
        let fault = if end.is_some() {
            "which is finished".into()
        } else if offset.checked_add(bytes).is_none_or(|end| end > room) {
            format!("which has only {room} bytes")
        } else {
            return Ok(self.push(role, bytes, 1, Some((parent.index, offset))));
        };
        let name = self.name(parent.index);
        let message =
            format!("a sub-tensor of {bytes} bytes cannot lie at offset {offset} in {name:?}, {fault}");
        Err(Error::bad_input(&[parent.index], message))
    }

    /// Ends a tensor's lifetime.
    ///
    /// # Errors
    /// If it is already finished, or is another record's.
    pub fn finish(&mut self, tensor: Tensor) -> Result<(), Error> {
        let now = self.clock;
        match &mut self.record(tensor)?.end {
            Some(_) => Err(self.fault(tensor.index, "is finished twice")),
            end => {
                *end = Some(now);
                Ok(())
            }
        }
    }

    /// Gives a tensor a unique name for errors to use. The default is `#` and its index.
    ///
    /// # Errors
    /// If the tensor is another record's.
    pub fn set_name(&mut self, tensor: Tensor, name: impl Into<Box<str>>) -> Result<(), Error> {
        self.record(tensor)?.name = Some(name.into());
        Ok(())
    }

    /// Sets the alignment of a tensor's address.
    ///
    /// # Errors
    /// If that is not a power of two, or the tensor is another record's.
    pub fn set_alignment(&mut self, tensor: Tensor, alignment: u64) -> Result<(), Error> {
        let record = self.record(tensor)?;
        if alignment.is_power_of_two() {
            record.alignment = alignment;
            return Ok(());
        }
        Err(self
            .fault(tensor.index, &format!("has an alignment of {alignment}, which is not a power of two")))
    }

    /// The tensor with this [index](Tensor::index), if there is one.
    pub fn tensor(&self, index: usize) -> Option<Tensor> {
        self.records.get(index).map(|record| Tensor { owner: self.id, index, bytes: record.bytes })
    }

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

    fn push(&mut self, role: Role, bytes: u64, alignment: u64, parent: Option<(usize, u64)>) -> Tensor {
        self.records.push(Record {
            name: None,
            role,
            bytes,
            alignment,
            parent,
            start: self.clock,
            end: None,
        });
        self.clock += 1;
        Tensor { owner: self.id, index: self.records.len() - 1, bytes }
    }

    fn record(&mut self, tensor: Tensor) -> Result<&mut Record, Error> {
        self.records.get_mut(tensor.index).filter(|_| tensor.owner == self.id).ok_or_else(|| foreign(tensor))
    }

    fn name(&self, index: usize) -> Box<str> {
        self.records[index].name.clone().unwrap_or_else(|| format!("#{index}").into())
    }

    fn fault(&self, index: usize, fault: &str) -> Error {
        Error::bad_input(&[index], format!("tensor {:?} {fault}", self.name(index)))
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

/// The tensors of one role, as a problem.
struct Group {
    role: Role,
    problem: Problem,
    /// Each buffer's tensor.
    tensors: Vec<usize>,
    total_bytes: u64,
}

impl Group {
    fn plan(&self, planner: &Planner) -> Result<crate::Plan, Error> {
        planner.plan(&self.problem).map_err(|error| error.renumbered(&self.tensors))
    }

    fn alignment(&self) -> u64 {
        self.problem.buffers().iter().map(Buffer::alignment).max().unwrap_or(1)
    }
}

fn foreign(tensor: Tensor) -> Error {
    Error::bad_input(&[], format!("tensor #{} belongs to another set of lifetimes", tensor.index))
}
