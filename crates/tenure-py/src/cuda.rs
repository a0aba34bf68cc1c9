//! Devices, their pools, and what Python can do with a stream.

use pyo3::prelude::*;
use tenure::backend::Cuda;
use tenure::{Manager, Place};

use crate::buffer::Buffer;
use crate::errors::OrRaise;
use crate::pool::Pool;
use crate::stream::Stream;
use crate::transfer;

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
        transfer::wrap(handle, device).map(Self)
    }

    /// Queue a copy. A view of either buffer that is taken later waits for it.
    fn copy(&self, py: Python<'_>, target: &Buffer, source: &Buffer) -> PyResult<()> {
        transfer::copy(py, &self.0, target.as_target(), &source.memory)
    }

    /// Queue the repeating of the bytes over a pinned or device buffer.
    fn fill(&self, py: Python<'_>, buffer: &Buffer, pattern: &[u8]) -> PyResult<()> {
        transfer::fill(py, &self.0, buffer.as_target(), pattern)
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
