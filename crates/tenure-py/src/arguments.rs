//! Arguments that several functions take.

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tenure::ByteSize;

/// Bytes, as a number or as text such as `"512MiB"`.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

impl FromPyObject<'_, '_> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let bytes: i128 = match object.extract::<String>() {
            Ok(text) => {
                text.parse::<ByteSize>().map_err(|error| PyValueError::new_err(error.to_string()))?.0.into()
            }
            Err(_) => object.extract()?,
        };
        if bytes < 0 {
            return Err(PyValueError::new_err(format!("the size {bytes} is negative")));
        }
        Ok(Self(bytes.try_into().unwrap_or(usize::MAX)))
    }
}

pub fn duration(name: &str, seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| PyValueError::new_err(format!("bad {name} {seconds}: expected seconds")))
}
