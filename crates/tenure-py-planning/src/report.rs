//! Reading a profile, a trace or a snapshot.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tenure::ByteSize;

fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// The bytes in a size such as "4GiB".
#[pyfunction]
pub fn parse_size(text: &str) -> PyResult<u64> {
    text.parse().map(|ByteSize(bytes)| bytes).map_err(value_error)
}

#[pyclass(frozen, module = "tenure._planning")]
pub struct Report(tenure_report::Report);

#[pymethods]
impl Report {
    #[new]
    fn new(
        py: Python<'_>,
        paths: Vec<PathBuf>,
        ram: Option<String>,
        against: Vec<PathBuf>,
    ) -> PyResult<Self> {
        // A missing file gets Python's usual exception.
        for path in paths.iter().chain(&against).filter(|path| !path.with_added_extension("parts").exists()) {
            py.import("os")?.call_method1("stat", (path,))?;
        }
        let open =
            |paths, ram| py.detach(|| tenure_report::Report::open_all(paths, ram)).map_err(value_error);
        let mut report = open(&paths, ram.as_deref().map(parse_size).transpose()?)?;
        if !against.is_empty() {
            report.compare(&open(&against, None)?);
        }
        Ok(Self(report))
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
