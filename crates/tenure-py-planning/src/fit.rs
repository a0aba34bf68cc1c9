//! Fitting a model file.

use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tenure_model::{Fitted, Options};

use crate::arguments::Size;
use crate::source::{Dims, Shapes, Source, Values, open, options, raise, warn};

/// A model that runs in a given amount of memory.
#[pyclass(frozen, module = "tenure")]
pub struct FittedModel(Fitted);

#[pymethods]
impl FittedModel {
    /// TFLite Micro's whole arena, or ONNX Runtime's whole session.
    #[getter]
    fn ram_bytes(&self) -> u64 {
        self.0.report().ram_bytes
    }

    /// The same for the model as it was given.
    #[getter]
    fn original_ram_bytes(&self) -> u64 {
        self.0.report().original_ram_bytes
    }

    /// An estimate of the time for one run, as a multiple of the original's.
    #[getter]
    fn time_ratio(&self) -> f64 {
        self.0.report().time_ratio
    }

    /// Whether `ram_bytes` was measured in ONNX Runtime, and not predicted.
    #[getter]
    fn measured(&self) -> bool {
        self.0.report().session.is_some_and(|session| session.is_measured)
    }

    /// False if the model fitted as it was.
    #[getter]
    fn changed(&self) -> bool {
        self.0.report().changed
    }

    /// The model's file, without any external weights.
    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, self.0.report().file_bytes as usize, |bytes| Ok(self.0.write_to(bytes)?))
    }

    /// Write the model, with any external weights beside it. A name such as `model.cc` gives a C array.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| tenure_cli::save_fitted(&self.0, &path))
            .map_err(|failure| PyOSError::new_err(failure.message))
    }

    /// The report, as `tenure fit --json` gives it.
    fn to_json(&self) -> PyResult<String> {
        serde_json::to_string(self.0.report()).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __repr__(&self) -> String {
        format!("<tenure.FittedModel in {} bytes, from {}>", self.ram_bytes(), self.original_ram_bytes())
    }
}

/// A size that a model can be fitted in, and what that costs.
#[pyclass(frozen, get_all, module = "tenure")]
pub struct Tradeoff {
    /// The `ram` to give `fit_model`.
    ram_bytes: u64,
    /// How many one run then makes.
    multiplications: u64,
    /// An estimate of the time for one run, as a multiple of the original's.
    time_ratio: f64,
}

#[pymethods]
impl Tradeoff {
    fn __repr__(&self) -> String {
        format!("<tenure.Tradeoff of {} bytes in {:.2} x the time>", self.ram_bytes, self.time_ratio)
    }
}

/// Rewrite an ONNX or TFLite model to run in `ram`, with the same outputs and the least extra work.
///
/// Where ONNX Runtime is installed, it runs an ONNX model and its result, unless `check` is false.
/// If the model does not fit, `NoPlanError.least_bytes` is the least that was found.
#[pyfunction]
#[pyo3(signature = (model, ram, *, dims = None, shapes = None, values = None, target = None, unrolled = false, check = true))]
#[allow(clippy::too_many_arguments)]
pub fn fit_model(
    py: Python<'_>,
    model: Source<'_>,
    ram: Size,
    dims: Dims,
    shapes: Shapes,
    values: Values,
    target: Option<&str>,
    unrolled: bool,
    check: bool,
) -> PyResult<FittedModel> {
    let options = checked(py, options(py, dims, shapes, values, target)?.unrolled(unrolled), check)?;
    let model = open(py, model)?;
    let fitted = py.detach(|| model.fit(ram.0 as u64, &options)).map_err(|error| raise(py, error))?;
    warn(py, &fitted.report().warnings)?;
    Ok(FittedModel(fitted))
}

/// Sizes that `fit_model` can reach, from the model unsplit to the smallest.
#[pyfunction]
#[pyo3(signature = (model, *, dims = None, shapes = None, values = None, target = None, unrolled = false, check = true))]
#[allow(clippy::too_many_arguments)]
pub fn model_tradeoffs(
    py: Python<'_>,
    model: Source<'_>,
    dims: Dims,
    shapes: Shapes,
    values: Values,
    target: Option<&str>,
    unrolled: bool,
    check: bool,
) -> PyResult<Vec<Tradeoff>> {
    let options = checked(py, options(py, dims, shapes, values, target)?.unrolled(unrolled), check)?;
    let model = open(py, model)?;
    let found = py.detach(|| model.tradeoffs(&options)).map_err(|error| raise(py, error))?;
    let convert = |tenure_model::Tradeoff { ram_bytes, multiplications, time_ratio, .. }| Tradeoff {
        ram_bytes,
        multiplications,
        time_ratio,
    };
    Ok(found.into_iter().map(convert).collect())
}

fn checked(py: Python<'_>, options: Options, check: bool) -> PyResult<Options> {
    let python: Option<PathBuf> = py.import("sys")?.getattr("executable")?.extract()?;
    Ok(python.filter(|_| check).into_iter().fold(options, Options::check_with))
}
