//! Reads PyTorch's tensors from a thread that is not using them.
//!
//! The program may have replaced any method of a tensor, and its threads change tensors without the GIL.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use tenure_os::peek::words_at;
use tenure_runtime::hooks::torch_storage::{IN_TENSOR, Storage};

use crate::modules::{class, native_class};

pub struct Tensor {
    /// The address of its `TensorImpl`.
    pub address: usize,
    /// The address of its storage's memory.
    pub block: usize,
    pub bytes: u64,
    pub requires_grad: bool,
    pub is_parameter: bool,
}

/// While this lives, PyTorch calls no `__torch_function__` on this thread.
pub struct Tensors<'py> {
    /// A subclass may answer in Python even for its size, so only these two classes are read.
    tensor: Bound<'py, PyType>,
    parameter: Bound<'py, PyType>,
    /// The getters in C of an address and two plain numbers, which at worst are out of date.
    getters: [Bound<'py, PyAny>; 3],
    without_overrides: Bound<'py, PyAny>,
}

impl<'py> Tensors<'py> {
    /// `None` unless PyTorch is imported.
    pub fn new(py: Python<'py>) -> Option<Self> {
        let base = native_class(py, "torch._C", "TensorBase")?;
        let derived = |module, name| {
            // SAFETY: both are types.
            class(py, module, name)
                .filter(|it| unsafe { ffi::PyType_IsSubtype(it.as_type_ptr(), base.as_type_ptr()) } != 0)
        };
        let (tensor, parameter) = (derived("torch", "Tensor")?, derived("torch.nn.parameter", "Parameter")?);
        let getter = |name| base.getattr(name).ok();
        let getters = [getter("_cdata")?, getter("nbytes")?, getter("requires_grad")?];
        let without_overrides = native_class(py, "torch._C", "DisableTorchFunction")?.call0().ok()?;
        without_overrides.call_method0("__enter__").ok()?;
        Some(Self { tensor, parameter, getters, without_overrides })
    }

    pub fn includes(&self, object: &Bound<'py, PyAny>) -> bool {
        [&self.tensor, &self.parameter].iter().any(|class| class.as_type_ptr() == object.get_type_ptr())
    }

    /// `None` for one that has no memory, as one whose sizes are symbols has not.
    pub fn read(&self, tensors: &[Bound<'py, PyAny>]) -> Vec<Option<Tensor>> {
        let [address, bytes, requires_grad] = &self.getters;
        let addresses: Vec<_> = tensors.iter().map(|tensor| get(address, tensor).unwrap_or(0)).collect();
        // `set_` on another thread may free a storage. Its word is then any number, which is only looked up.
        let blocks = words_at(&words_at(&addresses, IN_TENSOR), offset_of!(Storage, data));
        let read = |((tensor, address), block): ((&Bound<'py, PyAny>, usize), usize)| {
            Some(Tensor {
                address,
                block: Some(block).filter(|&block| block != 0)?,
                bytes: get(bytes, tensor)? as u64,
                requires_grad: get(requires_grad, tensor)? != 0,
                is_parameter: tensor.get_type_ptr() == self.parameter.as_type_ptr(),
            })
        };
        tensors.iter().zip(addresses).zip(blocks).map(read).collect()
    }
}

impl Drop for Tensors<'_> {
    fn drop(&mut self) {
        let _ = self.without_overrides.call_method1("__exit__", (None::<u8>, None::<u8>, None::<u8>));
    }
}

fn get(getter: &Bound<'_, PyAny>, object: &Bound<'_, PyAny>) -> Option<usize> {
    // SAFETY: that is the slot's type, and the call returns a new reference or sets an error.
    unsafe {
        let get: Option<ffi::descrgetfunc> =
            std::mem::transmute(ffi::PyType_GetSlot(getter.get_type_ptr(), ffi::Py_tp_descr_get));
        let value = get?(getter.as_ptr(), object.as_ptr(), ptr::null_mut());
        ffi::PyErr_Clear();
        Bound::from_owned_ptr_or_opt(object.py(), value)?.extract().ok()
    }
}
