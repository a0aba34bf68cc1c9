//! Reading a profile, a trace or a snapshot.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pyclass(frozen, module = "tenure._planning")]
pub struct Report(tenure_report::Report);

#[pymethods]
impl Report {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        // A missing file gets Python's usual exception.
        py.import("os")?.call_method1("stat", (&path,))?;
        let report = py.detach(|| tenure_report::Report::open(&path));
        report.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn text(&self) -> String {
        self.0.text()
    }

    fn json(&self) -> String {
        self.0.json()
    }

    fn html(&self) -> String {
        self.0.html()
    }
}
