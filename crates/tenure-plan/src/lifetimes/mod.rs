//! The way in for a runtime that walks its graph: start and finish tensors, then plan.

mod blobs;
mod group;
mod layout;
mod planning;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use layout::{Block, Layout, Location, Totals};

use crate::Error;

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
        Self { id: new_owner(), records: Vec::new(), clock: 0 }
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

    /// Gives a tensor a unique name, for errors and for [`Layout::find`]. The default is `#` and its index.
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
}

/// What tells one set of tensors from another.
fn new_owner() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

fn foreign(tensor: Tensor) -> Error {
    Error::bad_input(&[], format!("tensor #{} belongs to another set of lifetimes", tensor.index))
}
