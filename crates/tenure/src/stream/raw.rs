//! Copies and fills at bare addresses.
#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use super::{Queue, Stream, Word};
use crate::{Error, Pod, Result};

impl Stream {
    /// Queues a copy between any memory of the host or the stream's device. Nothing is marked or ordered.
    ///
    /// # Safety
    /// The ranges are apart. Until the copy has run they stay valid, nothing else uses `to`, and
    /// nothing writes `from`.
    pub unsafe fn copy_raw(&self, to: NonNull<u8>, from: NonNull<u8>, bytes: usize) -> Result<()> {
        self.timeline().check_running()?;
        // SAFETY: the caller's promise is the same.
        unsafe { self.timeline().queue.copy(to, from, bytes, None) }.map_err(Error::Backend)
    }

    /// Queues the filling of pinned or device memory with `count` times a value, which may be a slice
    /// of bytes. Nothing is marked or ordered.
    ///
    /// # Safety
    /// Until the fill has run the range stays valid, and nothing else uses it.
    pub unsafe fn fill_raw<T: Pod>(&self, at: NonNull<u8>, value: &[T], count: usize) -> Result<()> {
        self.timeline().check_running()?;
        let bytes = size_of_val(value).checked_mul(count).ok_or(Error::TooLarge)?;
        // SAFETY: the caller's promise is the same.
        unsafe { fill(&*self.timeline().queue, at, bytemuck::cast_slice(value), bytes) }
            .map_err(Error::Backend)
    }
}

/// Repeats a pattern over `bytes`, which is a multiple of its length.
///
/// # Safety
/// As for [`Stream::fill_raw`].
pub(crate) unsafe fn fill(
    queue: &dyn Queue,
    at: NonNull<u8>,
    pattern: &[u8],
    bytes: usize,
) -> io::Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let offset = |offset: usize| at.map_addr(|start| start.saturating_add(offset));
    let byte = |index: usize| pattern[index % pattern.len()];
    let repeats = |period: usize| (0..pattern.len()).all(|index| byte(index) == byte(index + period));
    // SAFETY: every call stays inside the caller's range.
    unsafe {
        if repeats(1) {
            return queue.set(at, Word::Byte(byte(0)), bytes);
        }
        if repeats(4) && (at.addr().get() | bytes).is_multiple_of(4) {
            return queue.set(at, Word::Quad(u32::from_ne_bytes(std::array::from_fn(byte))), bytes / 4);
        }
        // Drivers have no wider words, so the first value is set and then doubled.
        (0..pattern.len()).try_for_each(|index| queue.set(offset(index), Word::Byte(byte(index)), 1))?;
        let mut filled = pattern.len();
        while filled < bytes {
            let more = filled.min(bytes - filled);
            queue.copy(offset(filled), at, more, None)?;
            filled += more;
        }
    }
    Ok(())
}
