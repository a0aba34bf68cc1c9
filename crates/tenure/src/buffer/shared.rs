use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use super::Buffer;
use super::memory::Memory;
use crate::{Error, Place, Pod, Result};

/// A share of some memory, or of a slice of it. The memory goes back when the last share drops.
///
/// ```
/// let whole = tenure::Buffer::adopt(vec![1u16, 2, 3, 4]).into_shared();
/// let middle = whole.slice(2..6)?; // in bytes
/// drop(whole);
/// assert_eq!(middle.as_slice::<u16>()?, [2, 3]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedBuffer {
    pub(super) memory: Arc<Memory>,
    pub(super) range: Range<usize>,
}

impl SharedBuffer {
    pub(super) fn new(memory: Memory) -> Self {
        Self { range: 0..memory.size(), memory: Arc::new(memory) }
    }

    /// Takes over a read-only mapped file or any other owner of values, without a copy.
    pub fn adopt<T: Pod>(owner: impl AsRef<[T]> + Send + 'static) -> Self {
        Self::new(Memory::adopt_read_only(owner))
    }

    /// The first byte's address, in the buffer's place.
    pub fn address(&self) -> NonNull<u8> {
        self.memory.address(self.range.start)
    }

    /// The bytes that were asked for, or that a slice covers.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// The bytes that this share keeps allocated. For a slice, that is the whole buffer.
    pub fn allocated_size(&self) -> usize {
        self.memory.allocated_size()
    }

    /// Where the memory lies.
    pub fn place(&self) -> Place {
        self.memory.place()
    }

    /// Whether it was zeroed, filled or copied into before it was shared.
    pub fn is_initialised(&self) -> bool {
        self.memory.is_initialised()
    }

    /// The contents. The errors are those of [`Buffer::as_slice`].
    pub fn as_slice<T: Pod>(&self) -> Result<&[T]> {
        self.memory.slice(self.range.clone())
    }

    /// A share of a range of these bytes.
    pub fn slice(&self, bytes: impl RangeBounds<usize>) -> Result<Self> {
        let start = match bytes.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match bytes.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.size(),
        };
        if start > end || end > self.size() {
            return Err(Error::Mismatch(format!(
                "{start}..{end} is not within a buffer of {} bytes",
                self.size()
            )));
        }
        Ok(Self { memory: self.memory.clone(), range: self.range.start + start..self.range.start + end })
    }

    /// The unique handle, if this is the only share, covers the whole buffer, and may write to it.
    /// Otherwise the share comes back.
    pub fn into_unique(self) -> Result<Buffer, Self> {
        if self.size() != self.memory.size() || !self.memory.is_writable() {
            return Err(self);
        }
        Arc::try_unwrap(self.memory).map(Buffer).map_err(|memory| Self { memory, range: self.range })
    }
}

impl Buffer {
    /// Turns it into a handle that can be cloned and sliced.
    pub fn into_shared(self) -> SharedBuffer {
        SharedBuffer::new(self.0)
    }
}

impl From<Buffer> for SharedBuffer {
    fn from(buffer: Buffer) -> Self {
        buffer.into_shared()
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBuffer({} bytes at {:p}, {})", self.size(), self.address(), self.place())
    }
}
