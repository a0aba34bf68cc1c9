//! Values that are appended to, and never move.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::slice;

use crate::pool::GrowingLease;
use crate::{Error, Pod, Pool, Request, Result};

/// Values in host memory that grow in place, such as a KV cache. It is used as a slice.
///
/// It reserves addresses for its greatest length, which costs no memory, and takes pages from the pool as
/// it grows. So nothing is copied, the address never changes, and only the part in use counts against the
/// pool's limit. That needs a host pool with [pages](crate::backend::Paging), as the default is on Linux.
/// Any other, or one that caches nothing, allocates the greatest length at the start.
///
/// ```
/// use tenure::{GrowableBuffer, PoolBuilder};
///
/// let pool = PoolBuilder::default().limit(16 << 20).build()?;
/// let mut keys = GrowableBuffer::<f32>::new(&pool, 1 << 28)?; // 1 GiB at most
/// let start = keys.as_ptr();
/// for token in 0..1000 {
///     keys.extend_from_slice(&[token as f32; 512])?;
/// }
/// assert_eq!((keys.as_ptr(), keys[999 * 512]), (start, 999.0));
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct GrowableBuffer<T> {
    lease: GrowingLease,
    /// So many values are initialised.
    len: usize,
    max_len: usize,
    values: PhantomData<T>,
}

impl<T: Pod> GrowableBuffer<T> {
    /// An empty buffer that can grow to `max_len` values.
    ///
    /// # Errors
    /// If the pool is a device's, or there are not enough addresses.
    pub fn new(pool: &Pool, max_len: usize) -> Result<Self> {
        let lease = GrowingLease::new(pool, Request::array::<T>(max_len))?;
        Ok(Self { lease, len: 0, max_len, values: PhantomData })
    }

    /// The length that it can grow to.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// Appends a copy of some values.
    ///
    /// # Errors
    /// If it would pass its greatest length, or the pool has no room. It is then as it was.
    #[inline]
    pub fn extend_from_slice(&mut self, values: &[T]) -> Result<()> {
        self.spare(values.len())?.write_copy_of_slice(values);
        self.len += values.len();
        Ok(())
    }

    /// Appends one value. The errors are those of [`extend_from_slice`](Self::extend_from_slice).
    #[inline]
    pub fn push(&mut self, value: T) -> Result<()> {
        self.extend_from_slice(&[value])
    }

    /// Sets the length, and any added values. The errors are those of
    /// [`extend_from_slice`](Self::extend_from_slice).
    pub fn resize(&mut self, len: usize, value: T) -> Result<()> {
        self.spare(len.saturating_sub(self.len))?.fill(MaybeUninit::new(value));
        self.len = len;
        Ok(())
    }

    /// Drops the values from `len` on, and keeps their memory for the next ones.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Gives back the memory beyond its length. It can grow again.
    pub fn shrink_to_fit(&mut self) {
        self.lease.shrink(self.len * size_of::<T>());
    }

    /// Room for `count` values after the last.
    #[inline]
    fn spare(&mut self, count: usize) -> Result<&mut [MaybeUninit<T>]> {
        if count > self.max_len - self.len {
            return Err(too_long(self.len, count, self.max_len));
        }
        self.lease.grow((self.len + count) * size_of::<T>())?;
        // SAFETY: the lease now has these bytes, aligned for `T`, and the borrow is unique.
        Ok(unsafe { slice::from_raw_parts_mut(self.lease.address().cast().add(self.len).as_ptr(), count) })
    }
}

#[cold]
fn too_long(len: usize, count: usize, max_len: usize) -> Error {
    Error::Mismatch(format!(
        "a buffer of {len} values cannot take {count} more: its greatest length is {max_len}"
    ))
}

impl<T> Deref for GrowableBuffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the values are ours, aligned and initialised.
        unsafe { slice::from_raw_parts(self.lease.address().cast().as_ptr(), self.len) }
    }
}

impl<T> DerefMut for GrowableBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the same, and the borrow is unique.
        unsafe { slice::from_raw_parts_mut(self.lease.address().cast().as_ptr(), self.len) }
    }
}

impl<T> AsRef<[T]> for GrowableBuffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for GrowableBuffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for GrowableBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
