//! Buffers from a pool.

use super::Buffer;
use crate::{Pod, Pool, Request, Result, Stream};

impl Pool {
    /// Allocates a buffer. Unless it is zeroed, it cannot be read until it has been written whole.
    #[inline]
    pub fn allocate(&self, request: impl Into<Request>) -> Result<Buffer> {
        let request = request.into();
        self.lease(request).map(|lease| Buffer::leased(lease, request, self.place()))
    }

    /// Allocates a buffer of `count` zeros.
    pub fn zeroed<T: Pod>(&self, count: usize) -> Result<Buffer> {
        self.allocate(Request::array::<T>(count).zeroed(true))
    }

    /// Allocates a buffer with a copy of `values`.
    pub fn copy_of<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let mut buffer = self.allocate(Request::array::<T>(values.len()).dense(true))?;
        buffer.upload(values)?;
        Ok(buffer)
    }

    /// Allocates a buffer for work on a stream, without waiting for that stream.
    ///
    /// Device memory may still be in use by earlier work on the stream, and once dropped is reused by
    /// later work there at once. Any other stream must first [wait for](Stream::wait_for) this one,
    /// and be [marked](Buffer::mark_used_by). Host memory is usable at once, and is marked.
    pub fn allocate_on(&self, request: impl Into<Request>, stream: &Stream) -> Result<Buffer> {
        let request = request.into();
        let buffer = Buffer::leased(self.lease_on(request, stream)?, request, self.place());
        buffer.note_allocation(stream);
        Ok(buffer)
    }
}
