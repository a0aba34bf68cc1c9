//! What planning and fitting share: the model, how it will be run, and its errors.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tenure_model::{ErrorKind, Model, Options};

use crate::plan::{no_plan, raise_as};

pub type Dims = Option<BTreeMap<String, u64>>;
pub type Shapes = Option<BTreeMap<String, Vec<u64>>>;
pub type Values = Option<BTreeMap<String, Contents>>;

#[derive(FromPyObject)]
pub enum Source<'py> {
    #[pyo3(annotation = "bytes")]
    Content(Bound<'py, PyBytes>),
    #[pyo3(annotation = "a path")]
    Path(PathBuf),
}

#[derive(FromPyObject)]
pub enum Contents {
    #[pyo3(annotation = "a sequence of numbers")]
    List(Vec<f64>),
    #[pyo3(annotation = "a number")]
    One(f64),
}

pub fn raise(py: Python<'_>, error: tenure_model::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Io(kind) => std::io::Error::new(kind, error).into(),
        ErrorKind::Planner(kind) => raise_as(py, kind, error.to_string()),
        ErrorKind::DoesNotFit { least_bytes, .. } => {
            let raised = no_plan(py, error.to_string(), false);
            raised.value(py).setattr("least_bytes", least_bytes).err().unwrap_or(raised)
        }
        _ => PyValueError::new_err(error.to_string()),
    }
}

pub fn open(py: Python<'_>, source: Source<'_>) -> PyResult<Model> {
    match source {
        Source::Path(path) => Model::open(&path).map_err(|error| match error.kind() {
            ErrorKind::Io(kind) => std::io::Error::new(kind, format!("{}: {error}", path.display())).into(),
            _ => raise(py, error),
        }),
        Source::Content(content) => {
            let (content, mut copy) = (content.as_bytes(), Vec::new());
            copy.try_reserve_exact(content.len())
                .map_err(|error| PyMemoryError::new_err(error.to_string()))?;
            copy.extend_from_slice(content);
            Model::from_bytes(copy).map_err(|error| raise(py, error))
        }
    }
}

pub fn options(
    py: Python<'_>,
    dims: Dims,
    shapes: Shapes,
    values: Values,
    target: Option<&str>,
) -> PyResult<Options> {
    let mut options = Options::new();
    options = dims.into_iter().flatten().fold(options, |options, (symbol, size)| options.dim(symbol, size));
    options = shapes.into_iter().flatten().fold(options, |options, (name, shape)| options.shape(name, shape));
    options = values.into_iter().flatten().fold(options, |options, (name, contents)| match contents {
        Contents::List(numbers) => options.value(name, numbers),
        Contents::One(number) => options.value(name, [number]),
    });
    if let Some(name) = target {
        options = options.target(name.parse().map_err(|error| raise(py, error))?);
    }
    Ok(options)
}

pub fn warn(py: Python<'_>, warnings: &[String]) -> PyResult<()> {
    warnings.iter().try_for_each(|warning| py.import("warnings")?.call_method1("warn", (warning,)).map(drop))
}
