//! Turns on the runtime's hooks.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_void;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tenure_runtime::heap;
use tenure_runtime::hooks::framework::FRAMEWORKS;
use tenure_runtime::hooks::{onnxruntime, torch, torch_autograd, torch_cuda};

use crate::pool::default_pool;

/// Notes that a framework is hooked, or why it is not.
#[pyfunction]
pub fn note_hook(name: &str, reason: Option<String>) {
    FRAMEWORKS.iter().find(|framework| framework.name == name).inspect(|framework| framework.note(reason));
}

#[pyfunction]
pub fn hook_malloc() -> PyResult<()> {
    default_pool().map(|_| heap::take_over())?;
    // Loading has read its relocations, and run much code that will not run again.
    tenure_os::linkage::evict_own_code();
    Ok(())
}

#[pyfunction]
pub fn dismiss_preloaded() {
    heap::dismiss();
}

#[pyfunction]
pub fn hook_torch() -> PyResult<()> {
    torch::hook().map_err(PyRuntimeError::new_err)
}

/// `module_call` is the code of `nn.Module.__call__`.
#[pyfunction]
pub fn hook_autograd(module_call: Bound<'_, PyAny>) -> PyResult<()> {
    crate::profile::set_module_call(module_call)?;
    torch_autograd::hook().map_err(PyRuntimeError::new_err)
}

#[pyfunction]
pub fn hook_torch_cuda() -> PyResult<()> {
    torch_cuda::hook().map_err(PyRuntimeError::new_err)
}

#[pyfunction]
pub fn torch_cuda_stats(device: i8) -> (torch_cuda::Figures, HashMap<&'static str, u64>) {
    torch_cuda::stats(device)
}

#[pyfunction]
pub fn torch_cuda_segments() -> Vec<torch_cuda::Segment> {
    torch_cuda::segments()
}

#[pyfunction]
pub fn torch_cuda_owns(address: usize) -> bool {
    torch_cuda::owns(address)
}

/// Called by ONNX Runtime's `SessionOptions.register_custom_ops_library`.
#[unsafe(no_mangle)]
extern "C" fn RegisterCustomOps(_options: *mut c_void, base: &onnxruntime::ApiBase) -> onnxruntime::Status {
    onnxruntime::register(base)
}
