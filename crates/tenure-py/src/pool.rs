//! Pools and their recordings.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use tenure::backend::{Cuda, Heap, Pinned};
use tenure::{ByteSize, PoolBuilder, Request};
use tenure_os::reentry;
use tenure_output::{Kind, Output};
use tenure_runtime::{onset, recording};

use crate::arguments::{Size, duration};
use crate::buffer::Buffer;
use crate::errors::OrRaise;
use crate::small_arrays::SMALL_ARRAYS;
use crate::stats::Stats;
use crate::stream::Stream;

/// A thread-safe pool. Sizes are bytes, or text such as "512MiB".
///
/// backend is "host", "heap", "pinned", or "cuda" with a device's number.
///
/// Memory idle for `decay` seconds is given back: by default after 10, and on a device never.
#[pyclass(frozen, module = "tenure")]
pub struct Pool(pub tenure::Pool);

/// The pool behind the hooks.
#[pyfunction]
pub fn default_pool() -> PyResult<Pool> {
    static DEFAULT: PyOnceLock<&tenure::Pool> = PyOnceLock::new();
    let make = || -> tenure::Result<_> {
        let pool = tenure_runtime::pool::start(tenure_runtime::pool::settings()?)?;
        heed_limit(pool);
        Ok(pool)
    };
    Python::attach(|py| DEFAULT.get_or_try_init(py, make).map(|&pool| Pool(pool.clone())).or_raise())
}

fn heed_limit(pool: &tenure::Pool) {
    if pool.place() == tenure::Place::Host && pool.limit().is_some() {
        SMALL_ARRAYS.take_all();
    }
}

/// The default of decay depends on the back end, and `None` turns it off.
const NOT_GIVEN: Option<Option<f64>> = None;

fn given(decay: &Bound<'_, PyAny>) -> PyResult<Option<Option<f64>>> {
    decay.extract().map(Some)
}

#[pymethods]
impl Pool {
    #[new]
    #[pyo3(signature = (backend = "host", *, device = 0, limit = None, cache_limit = None, decay = NOT_GIVEN))]
    fn new(
        backend: &str,
        device: u32,
        limit: Option<Size>,
        cache_limit: Option<Size>,
        #[pyo3(from_py_with = given)] decay: Option<Option<f64>>,
    ) -> PyResult<Self> {
        let builder = match backend {
            "host" => PoolBuilder::default(),
            "heap" => tenure::Pool::builder(Heap::new()),
            "cuda" => tenure::Pool::builder(Cuda::new(device).or_raise()?),
            "pinned" => tenure::Pool::builder(Pinned::new().or_raise()?),
            _ => {
                return Err(PyValueError::new_err(format!(
                    "no back end is named {backend:?}: expected host, heap, cuda or pinned"
                )));
            }
        };
        let [limit, cache_limit] = [limit, cache_limit].map(|size| size.map_or(usize::MAX, |size| size.0));
        let builder = match decay {
            Some(decay) => builder.decay(decay.map(|seconds| duration("decay", seconds)).transpose()?),
            NOT_GIVEN => builder,
        };
        builder.limit(limit).cache_limit(cache_limit).build().map(Self).or_raise()
    }

    /// A buffer of bytes, at least 64-byte aligned. Unless zeroed, its contents are arbitrary.
    ///
    /// On a stream, neither this nor dropping the buffer waits for the device.
    #[pyo3(signature = (size, *, align = 1, zeroed = false, stream = None))]
    fn allocate(
        &self,
        py: Python<'_>,
        size: Size,
        align: usize,
        zeroed: bool,
        stream: Option<&Stream>,
    ) -> PyResult<Buffer> {
        recording::note_buffer();
        let request = Request::new(size.0).align(align).zeroed(zeroed);
        let buffer = py
            .detach(|| match stream {
                Some(stream) => self.0.allocate_on(request, &stream.0),
                // A profile must not take the pool's pages for another allocator's.
                None => reentry::inside(|| self.0.allocate(request)),
            })
            .or_raise()?;
        Ok(Buffer::of_bytes(buffer.into_shared(), true))
    }

    /// The pool's figures now.
    fn stats(&self, py: Python<'_>) -> Stats {
        Stats::new(py.detach(|| self.0.stats()), Vec::new())
    }

    /// Start the peaks in `stats` again from the present.
    fn reset_peaks(&self) {
        self.0.reset_peaks();
    }

    /// Give free memory back now.
    fn trim(&self, py: Python<'_>) {
        py.detach(|| self.0.trim());
    }

    /// Write each later allocation, and its free, to a trace for `tenure replay`.
    fn record(&self, py: Python<'_>, path: PathBuf) -> PyResult<Recording> {
        onset::begin();
        // A claim takes a lock, which the GIL keeps from a fork. Opening a pipe waits for its reader.
        let output = Output::claim(&path, Kind::TRACE, &[])?;
        let trace = py.detach(|| output.grow())?;
        Ok(Recording(Some(recording::Recording::start(&self.0, trace).or_raise()?)))
    }

    /// The back end's name.
    #[getter]
    fn backend(&self) -> &str {
        self.0.backend().name()
    }

    /// Where the memory lies: "host", "pinned", or a device such as "device 0".
    #[getter]
    fn place(&self) -> String {
        self.0.place().to_string()
    }

    /// The most memory to hold, live or cached, or None. Lowering it trims the pool.
    #[getter]
    fn limit(&self) -> Option<usize> {
        self.0.limit()
    }

    #[setter]
    fn set_limit(&self, limit: Option<Size>) -> PyResult<()> {
        self.0.set_limit(limit.map(|size| size.0)).or_raise()?;
        heed_limit(&self.0);
        Ok(())
    }

    fn __repr__(&self) -> String {
        let stats = self.0.stats();
        let [live, reserved] = [stats.live_bytes, stats.reserved_bytes].map(|bytes| ByteSize(bytes as u64));
        format!("<tenure.Pool on {}: {live} live, {reserved} reserved>", self.backend())
    }
}

/// A trace that is being recorded. As a context manager, it finishes on leaving.
#[pyclass(module = "tenure")]
pub struct Recording(Option<recording::Recording>);

#[pymethods]
impl Recording {
    /// Mark the end of one iteration.
    fn step(&self) {
        self.0.iter().for_each(recording::Recording::step);
    }

    /// Write the rest of the trace, and close it.
    fn finish(this: &Bound<'_, Self>) -> PyResult<()> {
        let recording = this.try_borrow_mut()?.0.take();
        Ok(this.py().detach(|| recording.map_or(Ok(()), recording::Recording::finish))?)
    }

    fn __repr__(&self) -> String {
        format!("<tenure.Recording, {}>", if self.0.is_some() { "running" } else { "finished" })
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        Self::finish(this)
    }
}

/// The default pool's figures, and each framework's.
#[pyfunction]
pub fn stats() -> PyResult<Stats> {
    Ok(Stats::new(default_pool()?.0.stats(), tenure_runtime::hooks::framework::usages(true).collect()))
}
