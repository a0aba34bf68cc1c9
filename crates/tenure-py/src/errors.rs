//! Errors as Python's exceptions.

use pyo3::exceptions::{PyBufferError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, PyResult, create_exception};
use tenure::Error;

create_exception!(
    tenure,
    OutOfMemoryError,
    PyMemoryError,
    "A pool could not provide the memory. The message has its figures."
);
create_exception!(
    tenure,
    NoDeviceError,
    PyRuntimeError,
    "The CUDA driver is missing or too old, or has no such device. The message says which."
);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for tenure::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let raise: fn(String) -> PyErr = match error {
                Error::OutOfMemory(_) | Error::TooLarge => OutOfMemoryError::new_err,
                Error::NotOnHost(_) => PyBufferError::new_err,
                Error::Backend(_) | Error::Spill(_) => PyOSError::new_err,
                Error::NoDriver(_) | Error::OldDriver { .. } | Error::NoDevice { .. } => {
                    NoDeviceError::new_err
                }
                Error::AlreadyRecording | Error::Capturing => PyRuntimeError::new_err,
                _ => PyValueError::new_err,
            };
            raise(error.to_string())
        })
    }
}

/// A pool's error may be inside.
impl<T> OrRaise<T> for std::io::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.or_else(|error| match error.downcast::<Error>() {
            Ok(inner) => Err(inner).or_raise(),
            Err(error) => Err(error.into()),
        })
    }
}
