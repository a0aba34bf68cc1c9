//! A buffer whose type and place are checked once.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::Buffer;
use crate::{Error, Pod, Pool, Request, Result};

/// Values in host or pinned memory, used as a slice. It is to a pool what `Box<[T]>` is to the heap.
///
/// Each constructor fails if the pool has no room, or is a device's. A forked child does not inherit
/// pinned memory, and must not read it.
///
/// ```
/// use tenure::{HostBuffer, PoolBuilder};
///
/// let pool = PoolBuilder::default().build()?;
/// let mut logits = HostBuffer::from_slice(&pool, &[0.5f32, 2.0, 1.0])?;
/// logits.sort_by(f32::total_cmp);
/// let doubled = HostBuffer::from_fn(&pool, logits.len(), |index| 2.0 * logits[index])?;
/// assert_eq!(*doubled, [1.0, 2.0, 4.0]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct HostBuffer<T> {
    /// The buffer's bytes. No stream has work on them, and none can get any while the buffer is here.
    values: NonNull<[T]>,
    buffer: Buffer,
}

// SAFETY: it owns its values, as a box does.
unsafe impl<T: Send> Send for HostBuffer<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HostBuffer<T> {}

impl<T: Pod> HostBuffer<T> {
    /// `len` zeros. Fresh pages cost nothing until they are used.
    pub fn zeroed(pool: &Pool, len: usize) -> Result<Self> {
        Self::over(pool.zeroed::<T>(len)?, len)
    }

    /// A copy of some values.
    pub fn from_slice(pool: &Pool, values: &[T]) -> Result<Self> {
        Self::from_fn(pool, values.len(), |index| values[index])
    }

    /// `len` values, each from its index. The memory is not zeroed first.
    pub fn from_fn(pool: &Pool, len: usize, mut value_at: impl FnMut(usize) -> T) -> Result<Self> {
        let mut slots = HostBuffer::over(pool.allocate(Request::array::<T>(len).dense(true))?, len)?;
        for (index, slot) in slots.iter_mut().enumerate() {
            MaybeUninit::write(slot, value_at(index));
        }
        // SAFETY: each has just been written.
        Ok(unsafe { slots.assume_init() })
    }

    /// Room for `len` values, for a kernel that writes them in its own order.
    ///
    /// ```
    /// # let pool = tenure::PoolBuilder::default().build()?;
    /// let mut squares = tenure::HostBuffer::<u32>::uninit(&pool, 3)?;
    /// for index in [2, 0, 1] {
    ///     squares[index].write((index * index) as u32);
    /// }
    /// // SAFETY: all three are written.
    /// assert_eq!(*unsafe { squares.assume_init() }, [0, 1, 4]);
    /// # Ok::<(), tenure::Error>(())
    /// ```
    pub fn uninit(pool: &Pool, len: usize) -> Result<HostBuffer<MaybeUninit<T>>> {
        HostBuffer::over(pool.allocate(Request::array::<T>(len))?, len)
    }

    /// The same memory as bytes, to share or to give to a stream.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}

impl<T> HostBuffer<T> {
    /// The buffer is new, and has `len` values that are valid as `T`.
    fn over(buffer: Buffer, len: usize) -> Result<Self> {
        let start = buffer.0.typed_for_writing::<T>()?.cast();
        Ok(Self { values: NonNull::slice_from_raw_parts(start, len), buffer })
    }
}

impl<T: Pod> HostBuffer<MaybeUninit<T>> {
    /// The values that were written.
    ///
    /// # Safety
    /// Every value has been written.
    pub unsafe fn assume_init(mut self) -> HostBuffer<T> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.buffer.assume_initialised() };
        let values = NonNull::slice_from_raw_parts(self.values.cast(), self.values.len());
        HostBuffer { values, buffer: self.buffer }
    }
}

/// It waits for any copy or fill on a stream. The errors are those of [`Buffer::as_slice`].
impl<T: Pod> TryFrom<Buffer> for HostBuffer<T> {
    type Error = Error;

    fn try_from(mut buffer: Buffer) -> Result<Self> {
        Ok(Self { values: NonNull::from(buffer.as_mut_slice()?), buffer })
    }
}

impl<T> Deref for HostBuffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the values are valid and ours.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for HostBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the same, and the borrow is unique.
        unsafe { self.values.as_mut() }
    }
}

impl<T> AsRef<[T]> for HostBuffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for HostBuffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
