//! Devices and streams, and the copies and fills that they make.
//!
//! Python shares buffers freely, so each transfer follows every stream that has used them.
#![allow(unsafe_code)]

use std::ptr;

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use tenure::backend::Cuda;
use tenure::{Manager, Place, SharedBuffer};

use crate::buffer::Buffer;
use crate::errors::OrRaise;
use crate::pool::Pool;

/// How many devices the CUDA driver finds.
#[pyfunction]
pub fn device_count() -> PyResult<u32> {
    Cuda::device_count().or_raise()
}

/// The process's pool for a CUDA device, which the PyTorch plug-in uses.
#[pyfunction]
#[pyo3(signature = (number = 0))]
pub fn device_pool(number: u32) -> PyResult<Pool> {
    Manager::global().pool(Place::Device(number)).cloned().map(Pool).or_raise()
}

/// The process's pool of page-locked host memory.
#[pyfunction]
pub fn pinned_pool() -> PyResult<Pool> {
    Manager::global().pool(Place::Pinned).cloned().map(Pool).or_raise()
}

/// A CUDA stream. Work on a buffer follows that of the other streams which have used it.
///
/// A new stream, which does not wait for the default one.
#[pyclass(frozen, module = "tenure")]
pub struct Stream(pub tenure::Stream);

#[pymethods]
impl Stream {
    #[new]
    #[pyo3(signature = (device = 0))]
    fn new(device: u32) -> PyResult<Self> {
        Cuda::new(device).and_then(|cuda| cuda.stream()).map(Self).or_raise()
    }

    /// Another library's stream, such as `torch.cuda.Stream().cuda_stream`; 0 is the default one.
    ///
    /// It must exist for as long as the result, or a buffer that has used it, does.
    #[staticmethod]
    #[pyo3(signature = (handle, device = 0))]
    fn wrap(handle: usize, device: u32) -> PyResult<Self> {
        let handle = ptr::with_exposed_provenance_mut(handle);
        // SAFETY: the documentation asks this of the caller.
        Cuda::new(device).and_then(|cuda| unsafe { cuda.transient_stream(handle) }).map(Self).or_raise()
    }

    /// Queue a copy. A view of either buffer that is taken later waits for it.
    fn copy(&self, py: Python<'_>, target: &Buffer, source: &Buffer) -> PyResult<()> {
        let target = writable(target)?;
        // SAFETY: Rust never takes a slice of Python's buffers.
        py.detach(|| unsafe { self.0.copy_shared(target, &source.memory) }).or_raise()
    }

    /// Queue the repeating of the bytes over a pinned or device buffer.
    fn fill(&self, py: Python<'_>, buffer: &Buffer, pattern: &[u8]) -> PyResult<()> {
        let (memory, count) = (writable(buffer)?, repeats(buffer, pattern)?);
        if ![Place::Pinned, self.0.place()].contains(&memory.place()) {
            let (stream, memory) = (self.0.place(), memory.place());
            return Err(PyValueError::new_err(format!(
                "a stream of {stream} cannot fill the memory of {memory}"
            )));
        }
        let fill = || {
            self.0.acquire(memory)?;
            // SAFETY: the range is the buffer's, and acquiring it keeps it until the fill has run.
            unsafe { self.0.fill_raw(memory.address(), pattern, count) }
        };
        py.detach(fill).or_raise()
    }

    /// Make later work wait for what is queued on another stream. The host does not wait.
    fn wait_for(&self, other: &Self) -> PyResult<()> {
        self.0.wait_for(&other.0).or_raise()
    }

    /// Wait for everything that is queued.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize()).or_raise()
    }

    /// The driver's handle, a `cudaStream_t`.
    #[getter]
    fn handle(&self) -> usize {
        self.0.handle().expose_provenance()
    }

    /// Its device, such as "device 0".
    #[getter]
    fn place(&self) -> String {
        self.0.place().to_string()
    }

    fn __repr__(&self) -> String {
        format!("<tenure.Stream {:#x} of {}>", self.handle(), self.place())
    }
}

fn writable(buffer: &Buffer) -> PyResult<&SharedBuffer> {
    buffer.writable.then_some(&buffer.memory).ok_or_else(|| PyBufferError::new_err("the buffer is read-only"))
}

fn repeats(buffer: &Buffer, pattern: &[u8]) -> PyResult<usize> {
    let (size, length) = (buffer.memory.size(), pattern.len());
    let misfit = || PyValueError::new_err(format!("a pattern of {length} bytes does not fill {size}"));
    size.checked_div(length).filter(|count| count * length == size).ok_or_else(misfit)
}

/// The default stream of the device that the memory lies on, if it lies on one.
fn default_stream(memory: &SharedBuffer) -> PyResult<Option<Stream>> {
    if let Place::Device(number) = memory.place() { Stream::wrap(0, number).map(Some) } else { Ok(None) }
}

/// Waits for the streams that have used the memory.
pub fn wait(py: Python<'_>, memory: &SharedBuffer) -> PyResult<()> {
    py.detach(|| memory.synchronize()).or_raise()
}

pub fn copy_now(py: Python<'_>, target: &Buffer, source: &Buffer) -> PyResult<()> {
    if let Some(stream) = default_stream(&target.memory)?.or(default_stream(&source.memory)?) {
        return stream.copy(py, target, source).and_then(|()| stream.synchronize(py));
    }
    let (to, from) = (writable(target)?, &source.memory);
    if to.size() != from.size() {
        let (to, from) = (to.size(), from.size());
        return Err(PyValueError::new_err(format!("{from} bytes cannot be copied into a buffer of {to}")));
    }
    wait(py, to).and(wait(py, from))?;
    // SAFETY: both are host memory of this size, and may overlap.
    unsafe { to.address().copy_from(from.address(), to.size()) };
    Ok(())
}

pub fn fill_now(py: Python<'_>, buffer: &Buffer, pattern: &[u8]) -> PyResult<()> {
    if let Some(stream) = default_stream(&buffer.memory)? {
        return stream.fill(py, buffer, pattern).and_then(|()| stream.synchronize(py));
    }
    let (memory, count) = (writable(buffer)?, repeats(buffer, pattern)?);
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
        (Place::Device(number), 0 | 1) => Stream::wrap(0, number)?.0.acquire(memory).or_raise(),
        (Place::Device(number), handle) => {
            let (stream, cuda) = (Stream::wrap(handle as usize, number)?, Cuda::new(number).or_raise()?);
            // The consumer may destroy its stream as soon as it has the buffer.
            py.detach(|| stream.0.wait_for_users(memory))
                .map(|()| memory.mark_used_by(cuda.any_stream()))
                .or_raise()
        }
        _ => wait(py, memory),
    }
}

/// A DLPack producer that is given no stream orders the default one after its own work.
pub fn note_producer(memory: &SharedBuffer) -> PyResult<()> {
    default_stream(memory).map(|stream| stream.iter().for_each(|stream| memory.mark_used_by(&stream.0)))
}
