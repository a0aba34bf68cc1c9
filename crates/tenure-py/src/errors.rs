//! Errors as Python's exceptions.

use pyo3::exceptions::{PyBufferError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, PyResult, create_exception};
use tenure::Error;

create_exception!(tenure, OutOfMemoryError, PyMemoryError, "A pool could not provide the memory.");

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for tenure::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let raise: fn(String) -> PyErr = match error {
                Error::OutOfMemory(_) | Error::TooLarge => OutOfMemoryError::new_err,
                Error::NotOnHost(_) => PyBufferError::new_err,
                Error::Backend(_) => PyOSError::new_err,
                Error::AlreadyRecording => PyRuntimeError::new_err,
                _ => PyValueError::new_err,
            };
            raise(error.to_string())
        })
    }
}
