//! The class of streams, which buffers and pools take. Its methods take buffers, so they are in `cuda`.

use pyo3::prelude::*;

/// A CUDA stream. Work on a buffer follows that of the other streams which have used it.
///
/// A new stream, which does not wait for the default one.
#[pyclass(frozen, module = "tenure")]
pub struct Stream(pub tenure::Stream);
