//! Copies and fills in any place, at once or on a stream.
//!
//! Each is ordered after the ones before it on the same buffers. The record of that lies in the
//! buffer, not in a guard that could be forgotten, so the host can neither see nor free bytes that a
//! stream is still using.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::memory::Memory;
use super::{Buffer, SharedBuffer};
use crate::pool::Lease;
use crate::stream::{self, Access, Queue};
use crate::{Error, Place, Pod, Result, Stream};

/// What a copy reads: a `&Buffer` or a `&SharedBuffer`.
#[derive(Clone)]
pub struct Source<'a> {
    memory: &'a Memory,
    range: Range<usize>,
}

impl<'a> From<&'a Buffer> for Source<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self { memory: &buffer.0, range: 0..buffer.size() }
    }
}

impl<'a> From<&'a SharedBuffer> for Source<'a> {
    fn from(buffer: &'a SharedBuffer) -> Self {
        Self { memory: &buffer.memory, range: buffer.range.clone() }
    }
}

impl std::fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Source({} bytes at {:p}, {})", self.range.len(), self.address(), self.memory.place())
    }
}

impl Source<'_> {
    fn address(&self) -> NonNull<u8> {
        self.memory.address(self.range.start)
    }

    fn download<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        check_sizes(bytes.len(), self.range.len())?;
        if self.memory.place().is_host_visible() {
            return self.memory.slice(self.range.clone()).map(|source| bytes.copy_from_slice(source));
        }
        let (stream, size) = (default_stream(self.memory)?, bytes.len());
        self.memory.wait(Access::Read)?;
        // SAFETY: both are borrowed until the stream has run, and nothing is writing the source.
        let queued = unsafe { stream.copy_raw(NonNull::from(bytes).cast(), self.address(), size) };
        // Even a copy that failed may have been queued in part.
        queued.and(stream.synchronize())
    }
}

fn check_sizes(target: usize, source: usize) -> Result<()> {
    let mismatch = || Error::Mismatch(format!("{source} bytes cannot be copied into a buffer of {target}"));
    (target == source).then_some(()).ok_or_else(mismatch)
}

fn default_stream(memory: &Memory) -> Result<&Stream> {
    memory.lease().and_then(|lease| lease.backend().default_stream()).ok_or(Error::NotOnHost(memory.place()))
}

impl Stream {
    /// Queues a copy between buffers of one size, in any places. If either lies on a device, one must
    /// lie on the stream's. Only device and pinned memory is copied while the host goes on.
    ///
    /// Both buffers may be dropped at once. A view of either waits for the copy if it has to.
    pub fn copy<'a>(&self, to: &mut Buffer, from: impl Into<Source<'a>>) -> Result<()> {
        let from = from.into();
        let between = self.check_copy(&Source::from(&*to), &from)?;
        // A device's bytes are written by kernels, and reach the host as plain values.
        if from.memory.place().is_host_visible() && !from.memory.is_initialised() && to.size() > 0 {
            return Err(Error::Uninitialised);
        }
        let (target, size) = (to.address(), to.size());
        // SAFETY: the buffers are apart, as one is borrowed uniquely, and `run` keeps both.
        self.run(to, Some(from.memory), |queue| unsafe { queue.copy(target, from.address(), size, between) })
    }

    /// Returns the devices of the two sides, if both lie on one.
    fn check_copy(&self, to: &Source<'_>, from: &Source<'_>) -> Result<Option<[u32; 2]>> {
        check_sizes(to.range.len(), from.range.len())?;
        let places = [to.memory.place(), from.memory.place()];
        if !places.contains(&self.place()) {
            places.into_iter().try_for_each(|place| self.check_place(place))?;
        }
        Ok(if let [Place::Device(to), Place::Device(from)] = places { Some([to, from]) } else { None })
    }

    /// Prepares for work on a buffer that several streams change in turn: makes this stream wait for
    /// what is queued on the others that have used the buffer, and [marks](Buffer::mark_used_by) it.
    /// An error if the stream is a peer's, and the driver refuses it the memory.
    pub fn acquire(&self, buffer: &SharedBuffer) -> Result<()> {
        if let Some(lease) = buffer.memory.lease() {
            lease.backend().check_peer(self.timeline().device).map_err(Error::Backend)?;
        }
        self.join_users(buffer)
    }

    fn join_users(&self, buffer: &SharedBuffer) -> Result<()> {
        self.wait_for_users(buffer).map(|()| buffer.mark_used_by(self))
    }

    /// The first half of [`Stream::acquire`]. It is no part of the stable interface.
    #[doc(hidden)]
    pub fn wait_for_users(&self, buffer: &SharedBuffer) -> Result<()> {
        self.follow(&buffer.memory, Access::Write, true)
    }

    /// Like [`Stream::copy`], between shared buffers, which it first [acquires](Stream::acquire).
    ///
    /// # Safety
    /// No slice of `to` exists or is taken before [`SharedBuffer::synchronize`].
    pub unsafe fn copy_shared(&self, to: &SharedBuffer, from: &SharedBuffer) -> Result<()> {
        let between = self.check_copy(&to.into(), &from.into())?;
        if to.address().addr().get().abs_diff(from.address().addr().get()) < to.size() {
            return Err(Error::Mismatch("the buffers of a copy overlap".into()));
        }
        // A copy between devices needs no access.
        self.join_users(to).and_then(|()| self.join_users(from))?;
        // SAFETY: the marks keep both, and the caller sees to the slices.
        unsafe { self.timeline().queue.copy(to.address(), from.address(), to.size(), between) }
            .map_err(Error::Backend)
    }

    /// Makes the stream wait for the work that conflicts with an access.
    fn follow(&self, memory: &Memory, access: Access, marked: bool) -> Result<()> {
        self.timeline().check_running().and(memory.check_inherited())?;
        self.check_driver(memory.lease().and_then(Lease::driver))?;
        let conflicts = memory.ordering.conflicts(access, marked);
        conflicts.iter().try_for_each(|fence| self.timeline().wait_for(fence)).map_err(Error::Backend)
    }

    /// Queues the setting of every value of a pinned or device buffer.
    pub fn fill<T: Pod>(&self, buffer: &mut Buffer, value: T) -> Result<()> {
        let (at, size) = (buffer.address(), buffer.size());
        self.check_place(buffer.place())?;
        if buffer.place() == Place::Host {
            return Err(Error::Mismatch("a stream cannot fill host memory that is not pinned".into()));
        }
        if !size.is_multiple_of(size_of::<T>()) {
            let name = std::any::type_name::<T>();
            return Err(Error::Mismatch(format!("{size} bytes are not whole values of {name}")));
        }
        // SAFETY: the range is the buffer's, and `run` keeps it.
        self.run(buffer, None, |queue| unsafe { stream::fill(queue, at, bytemuck::bytes_of(&value), size) })
    }

    /// Queues work that writes all of `target`, after whatever conflicts with it.
    fn run(
        &self,
        target: &mut Buffer,
        source: Option<&Memory>,
        work: impl FnOnce(&dyn Queue) -> io::Result<()>,
    ) -> Result<()> {
        let timeline = self.timeline();
        let operands = [(&target.0, Access::Write)].into_iter().chain(source.map(|it| (it, Access::Read)));
        operands.clone().try_for_each(|(memory, access)| self.follow(memory, access, false))?;
        let queued = work(&*timeline.queue);
        // Even work that failed may have been queued in part.
        let fence = timeline.fence().recorded();
        operands
            .for_each(|(memory, access)| memory.ordering.with_uses(|uses| uses.note(access, fence.clone())));
        // SAFETY: the work writes every byte, and the host waits for it before it reads any.
        queued.map(|()| unsafe { target.assume_initialised() }).map_err(Error::Backend)
    }
}

impl Buffer {
    pub(crate) fn note_allocation(&self, stream: &Stream) {
        self.mark_used_by(stream);
        if !self.place().is_host_visible() {
            // The memory's earlier users may still be queued there.
            self.0.ordering.with_uses(|uses| uses.note(Access::Write, stream.timeline().fence()));
        }
    }

    /// Says that the application's own work on a stream uses this buffer. Its memory is not reused
    /// until the work that is queued there when it drops has run. Copies and fills need no mark.
    pub fn mark_used_by(&self, stream: &Stream) {
        self.0.ordering.with_uses(|uses| uses.mark(stream.timeline()));
    }

    /// Copies from a buffer of the same size in any place, and waits for that.
    ///
    /// Like every synchronous transfer, it first waits for a device buffer's own and marked streams.
    pub fn copy_from<'a>(&mut self, source: impl Into<Source<'a>>) -> Result<()> {
        let source = source.into();
        if source.memory.place().is_host_visible() {
            return self.upload::<u8>(source.memory.slice(source.range)?);
        }
        let stream = default_stream(source.memory).or_else(|_| default_stream(&self.0))?.clone();
        self.0.wait(Access::Write).and(source.memory.wait(Access::Read))?;
        stream.copy(self, source).and_then(|()| stream.synchronize())
    }

    /// Copies in values that have exactly the buffer's size, in any place, and waits for that.
    pub fn upload<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if self.place().is_host_visible() {
            return self.copy_from_slice(bytes).map(drop);
        }
        check_sizes(self.size(), bytes.len())?;
        let stream = default_stream(&self.0)?;
        self.0.wait(Access::Write)?;
        // SAFETY: both are borrowed until the stream has run, and then every byte is written.
        unsafe {
            let queued = stream.copy_raw(self.address(), NonNull::from(bytes).cast(), bytes.len());
            queued.and(stream.synchronize()).map(|()| self.assume_initialised())
        }
    }

    /// Copies the contents out, from any place, into values that have exactly the buffer's size.
    pub fn download<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        Source::from(self).download(values)
    }

    /// Sets every value, in any place, and waits for that.
    pub fn set_all<T: Pod>(&mut self, value: T) -> Result<()> {
        if self.place().is_host_visible() {
            return self.fill(value).map(drop);
        }
        let stream = default_stream(&self.0)?.clone();
        self.0.wait(Access::Write)?;
        stream.fill(self, value).and_then(|()| stream.synchronize())
    }
}

impl SharedBuffer {
    /// As [`Buffer::mark_used_by`], for all of the shared memory.
    pub fn mark_used_by(&self, stream: &Stream) {
        self.memory.ordering.with_uses(|uses| uses.mark(stream.timeline()));
    }

    /// Waits for what is queued on every stream that has used the memory.
    pub fn synchronize(&self) -> Result<()> {
        self.memory.check_inherited().and_then(|()| self.memory.ordering.wait(Access::Write, true))
    }

    /// As [`Buffer::download`].
    pub fn download<T: Pod>(&self, values: &mut [T]) -> Result<()> {
        Source::from(self).download(values)
    }
}
