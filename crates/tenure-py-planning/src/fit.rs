//! Fitting a model file.

use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tenure_model::Fitted;

use crate::arguments::Size;
use crate::source::{Dims, Shapes, Source, Values, open, options, raise, warn};

#[pyclass(frozen, module = "tenure")]
pub struct FittedModel(Fitted);

#[pymethods]
impl FittedModel {
    #[getter]
    fn ram_bytes(&self) -> u64 {
        self.0.report().ram_bytes
    }

    #[getter]
    fn original_ram_bytes(&self) -> u64 {
        self.0.report().original_ram_bytes
    }

    #[getter]
    fn time_ratio(&self) -> f64 {
        self.0.report().time_ratio
    }

    #[getter]
    fn changed(&self) -> bool {
        self.0.report().changed
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, self.0.report().file_bytes as usize, |bytes| Ok(self.0.write_to(bytes)?))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| tenure_cli::save_fitted(&self.0, &path))
            .map_err(|failure| PyOSError::new_err(failure.message))
    }

    fn to_json(&self) -> PyResult<String> {
        serde_json::to_string(self.0.report()).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __repr__(&self) -> String {
        format!("<tenure.FittedModel in {} bytes, from {}>", self.ram_bytes(), self.original_ram_bytes())
    }
}

#[pyclass(frozen, get_all, module = "tenure")]
pub struct Tradeoff {
    ram_bytes: u64,
    multiplications: u64,
    time_ratio: f64,
}

#[pymethods]
impl Tradeoff {
    fn __repr__(&self) -> String {
        format!("<tenure.Tradeoff of {} bytes in {:.2} x the time>", self.ram_bytes, self.time_ratio)
    }
}

#[pyfunction]
#[pyo3(signature = (model, ram, *, dims = None, shapes = None, values = None, target = None, unrolled = false))]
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
) -> PyResult<FittedModel> {
    let (options, model) = (options(py, dims, shapes, values, target)?.unrolled(unrolled), open(py, model)?);
    let fitted = py.detach(|| model.fit(ram.0 as u64, &options)).map_err(|error| raise(py, error))?;
    warn(py, &fitted.report().warnings)?;
    Ok(FittedModel(fitted))
}

#[pyfunction]
#[pyo3(signature = (model, *, dims = None, shapes = None, values = None, target = None, unrolled = false))]
pub fn model_tradeoffs(
    py: Python<'_>,
    model: Source<'_>,
    dims: Dims,
    shapes: Shapes,
    values: Values,
    target: Option<&str>,
    unrolled: bool,
) -> PyResult<Vec<Tradeoff>> {
    let (options, model) = (options(py, dims, shapes, values, target)?.unrolled(unrolled), open(py, model)?);
    let found = py.detach(|| model.tradeoffs(&options)).map_err(|error| raise(py, error))?;
    let convert = |tenure_model::Tradeoff { ram_bytes, multiplications, time_ratio, .. }| Tradeoff {
        ram_bytes,
        multiplications,
        time_ratio,
    };
    Ok(found.into_iter().map(convert).collect())
}
