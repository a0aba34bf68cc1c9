//! The planner.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use tenure_plan::{ErrorKind, Planner, Problem};

use crate::arguments::{Size, duration};

pyo3::create_exception!(
    tenure,
    NoPlanError,
    PyRuntimeError,
    "No plan fits the capacity, or none was found in time."
);

/// A buffer of `size` bytes, live from `lower` up to but not at `upper`. An offset pins it.
#[pyclass(frozen, get_all, module = "tenure")]
pub struct Lifetime {
    /// The first step at which it is live.
    lower: i64,
    /// The first step at which it is no longer live.
    upper: i64,
    /// Its size in bytes.
    size: u64,
    /// What errors call it. Without one, they give its index.
    name: Option<String>,
    /// What its offset must be a multiple of.
    alignment: u64,
    /// The offset that it is pinned to, if any.
    offset: Option<u64>,
}

#[pymethods]
impl Lifetime {
    #[new]
    #[pyo3(signature = (lower, upper, size, *, name = None, alignment = 1, offset = None))]
    fn new(
        lower: i64,
        upper: i64,
        size: Size,
        name: Option<String>,
        alignment: u64,
        offset: Option<u64>,
    ) -> Self {
        Self { lower, upper, size: size.0 as u64, name, alignment, offset }
    }

    fn __repr__(&self) -> String {
        format!("Lifetime({}, {}, {})", self.lower, self.upper, self.size)
    }
}

/// A verified plan.
#[pyclass(frozen, get_all, module = "tenure")]
pub struct Plan {
    /// One for each lifetime, in their order.
    offsets: Vec<u64>,
    /// The size of the arena.
    arena_bytes: u64,
    /// No plan is smaller than this.
    lower_bound: u64,
    /// Whether the arena is as small as the lower bound.
    optimal: bool,
}

#[pymethods]
impl Plan {
    fn __repr__(&self) -> String {
        format!("<tenure.Plan of {} bytes, lower bound {}>", self.arena_bytes, self.lower_bound)
    }
}

pub fn raise(py: Python<'_>, error: tenure_plan::Error) -> PyErr {
    raise_as(py, error.kind(), error.to_string())
}

pub fn raise_as(py: Python<'_>, kind: ErrorKind, message: String) -> PyErr {
    let impossible = match kind {
        ErrorKind::Impossible { .. } => true,
        ErrorKind::NotFound { .. } => false,
        ErrorKind::OutOfMemory => return PyMemoryError::new_err(message),
        _ => return PyValueError::new_err(message),
    };
    no_plan(py, message, impossible)
}

pub fn no_plan(py: Python<'_>, message: String, impossible: bool) -> PyErr {
    let raised = NoPlanError::new_err(message);
    raised.value(py).setattr("impossible", impossible).err().unwrap_or(raised)
}

/// Place buffers in the smallest arena, or in `capacity`. With `steps` the result is reproducible.
#[pyfunction]
#[pyo3(signature = (lifetimes, *, capacity = None, time_limit = 10.0, steps = None))]
pub fn plan(
    lifetimes: &Bound<'_, PyAny>,
    capacity: Option<Size>,
    time_limit: f64,
    steps: Option<u64>,
) -> PyResult<Plan> {
    let py = lifetimes.py();
    let mut problem = Problem::new();
    for (index, item) in lifetimes.try_iter()?.enumerate() {
        let item = item?;
        let lifetime = item.cast::<Lifetime>()?.get();
        let name = lifetime.name.clone().unwrap_or_else(|| index.to_string());
        let buffer = tenure_plan::Buffer::new(name, lifetime.lower..lifetime.upper, lifetime.size)
            .with_alignment(lifetime.alignment);
        problem
            .add(lifetime.offset.into_iter().fold(buffer, tenure_plan::Buffer::with_pin))
            .map_err(|error| raise(py, error))?;
    }
    let planner = planner(capacity, time_limit, steps)?;
    let plan = interruptible(py, |stop| planner.stop_flag(stop).plan(&problem))?
        .map_err(|error| raise(py, error))?;
    Ok(Plan {
        offsets: plan.offsets().to_vec(),
        arena_bytes: plan.arena_bytes(),
        lower_bound: plan.lower_bound(),
        optimal: plan.is_optimal(),
    })
}

pub fn planner(capacity: Option<Size>, time_limit: f64, steps: Option<u64>) -> PyResult<Planner> {
    let planner = Planner::new().time_limit(duration("time_limit", time_limit)?);
    let planner = capacity.into_iter().fold(planner, |planner, capacity| planner.capacity(capacity.0 as u64));
    Ok(steps.into_iter().fold(planner, Planner::steps))
}

/// Runs a search without the interpreter, and stops it for Ctrl-C.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    search: impl FnOnce(Arc<AtomicBool>) -> T + Send,
) -> PyResult<T> {
    let (stop, (sender, receiver)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    py.detach(move || {
        std::thread::scope(|scope| {
            let flag = stop.clone();
            std::thread::Builder::new().spawn_scoped(scope, move || drop(sender.send(search(flag))))?;
            loop {
                match receiver.recv_timeout(Duration::from_millis(50)) {
                    Ok(found) => return Ok(found),
                    Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())
                        .inspect_err(|_| stop.store(true, Ordering::Relaxed))?,
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(NoPlanError::new_err("the search failed"));
                    }
                }
            }
        })
    })
}
