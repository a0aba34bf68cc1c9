//! Copies and fills, and the order of streams' work on a buffer.
//!
//! Python shares buffers freely, so each transfer follows every stream that has used them.
#![allow(unsafe_code)]

use std::ptr;

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use tenure::backend::Cuda;
use tenure::{Place, SharedBuffer, Stream};

use crate::errors::OrRaise;

/// The memory that a transfer is asked to write.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub memory: &'a SharedBuffer,
    pub writable: bool,
}

impl<'a> Target<'a> {
    fn writable(self) -> PyResult<&'a SharedBuffer> {
        self.writable.then_some(self.memory).ok_or_else(|| PyBufferError::new_err("the buffer is read-only"))
    }

    fn repeats(self, pattern: &[u8]) -> PyResult<usize> {
        let (size, length) = (self.memory.size(), pattern.len());
        let misfit = || PyValueError::new_err(format!("a pattern of {length} bytes does not fill {size}"));
        size.checked_div(length).filter(|count| count * length == size).ok_or_else(misfit)
    }
}

/// The stream with a handle that Python gave.
pub fn wrap(handle: usize, device: u32) -> PyResult<Stream> {
    let handle = ptr::with_exposed_provenance_mut(handle);
    // SAFETY: the documentation of `Stream.wrap` asks this of the caller.
    Cuda::new(device).and_then(|cuda| unsafe { cuda.transient_stream(handle) }).or_raise()
}

pub fn copy(py: Python<'_>, stream: &Stream, target: Target<'_>, source: &SharedBuffer) -> PyResult<()> {
    let target = target.writable()?;
    // SAFETY: Rust never takes a slice of Python's buffers.
    py.detach(|| unsafe { stream.copy_shared(target, source) }).or_raise()
}

pub fn fill(py: Python<'_>, stream: &Stream, target: Target<'_>, pattern: &[u8]) -> PyResult<()> {
    let (memory, count) = (target.writable()?, target.repeats(pattern)?);
    if ![Place::Pinned, stream.place()].contains(&memory.place()) {
        let (stream, memory) = (stream.place(), memory.place());
        return Err(PyValueError::new_err(format!(
            "a stream of {stream} cannot fill the memory of {memory}"
        )));
    }
    let fill = || {
        stream.acquire(memory)?;
        // SAFETY: the range is the buffer's, and acquiring it keeps it until the fill has run.
        unsafe { stream.fill_raw(memory.address(), pattern, count) }
    };
    py.detach(fill).or_raise()
}

/// The default stream of the device that the memory lies on, if it lies on one.
fn default_stream(memory: &SharedBuffer) -> PyResult<Option<Stream>> {
    if let Place::Device(number) = memory.place() { wrap(0, number).map(Some) } else { Ok(None) }
}

/// Waits for the streams that have used the memory.
pub fn wait(py: Python<'_>, memory: &SharedBuffer) -> PyResult<()> {
    py.detach(|| memory.synchronize()).or_raise()
}

pub fn copy_now(py: Python<'_>, target: Target<'_>, source: &SharedBuffer) -> PyResult<()> {
    if let Some(stream) = default_stream(target.memory)?.or(default_stream(source)?) {
        return copy(py, &stream, target, source)
            .and_then(|()| py.detach(|| stream.synchronize()).or_raise());
    }
    let (to, from) = (target.writable()?, source);
    if to.size() != from.size() {
        let (to, from) = (to.size(), from.size());
        return Err(PyValueError::new_err(format!("{from} bytes cannot be copied into a buffer of {to}")));
    }
    wait(py, to).and(wait(py, from))?;
    // SAFETY: both are host memory of this size, and may overlap.
    unsafe { to.address().copy_from(from.address(), to.size()) };
    Ok(())
}

pub fn fill_now(py: Python<'_>, target: Target<'_>, pattern: &[u8]) -> PyResult<()> {
    if let Some(stream) = default_stream(target.memory)? {
        return fill(py, &stream, target, pattern)
            .and_then(|()| py.detach(|| stream.synchronize()).or_raise());
    }
    let (memory, count) = (target.writable()?, target.repeats(pattern)?);
    wait(py, memory)?;
    for index in 0..count {
        // SAFETY: the buffer is host memory, and holds exactly `count` patterns.
        unsafe {
            memory.address().as_ptr().add(index * pattern.len()).copy_from(pattern.as_ptr(), pattern.len())
        };
    }
    Ok(())
}

/// Orders the stream that a DLPack consumer names after the buffer's, and marks it. With −1 the
/// consumer sees to the order itself.
pub fn hand_to_consumer(py: Python<'_>, memory: &SharedBuffer, stream: Option<isize>) -> PyResult<()> {
    match (memory.place(), stream.unwrap_or(1)) {
        (Place::Device(_), -1) => Ok(()),
        (Place::Device(_), ..0) => Err(PyValueError::new_err("a stream's handle cannot be negative")),
        (Place::Device(number), 0 | 1) => wrap(0, number)?.acquire(memory).or_raise(),
        (Place::Device(number), handle) => {
            let (stream, cuda) = (wrap(handle as usize, number)?, Cuda::new(number).or_raise()?);
            // The consumer may destroy its stream as soon as it has the buffer.
            py.detach(|| stream.wait_for_users(memory))
                .map(|()| memory.mark_used_by(cuda.any_stream()))
                .or_raise()
        }
        _ => wait(py, memory),
    }
}

/// A DLPack producer that is given no stream orders the default one after its own work.
pub fn note_producer(memory: &SharedBuffer) -> PyResult<()> {
    default_stream(memory).map(|stream| stream.iter().for_each(|stream| memory.mark_used_by(stream)))
}
