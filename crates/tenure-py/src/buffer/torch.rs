//! Keeps the memory of a PyTorch tensor.
//!
//! What PyTorch exports through DLPack keeps only the tensor alive. `resize_`, `set_` and `share_memory_`
//! give that other memory, and free the old.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use pyo3::prelude::*;

use crate::modules::loaded;
use crate::storage::{Deleter, Storage};

/// A tensor's storage.
pub struct Lender<'py> {
    object: Bound<'py, PyAny>,
    storage: *mut Storage,
    is_shared: bool,
}

impl<'py> Lender<'py> {
    /// `None` unless the object is a tensor of PyTorch's.
    pub fn of(tensor: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        // A subclass cannot override what is asked of these.
        let class = |name| loaded(tensor.py(), "torch._C")?.getattr(name).ok();
        let Some((tensors, storages)) = class("TensorBase").zip(class("StorageBase")) else {
            return Ok(None);
        };
        if !tensor.is_instance(&tensors).unwrap_or(false) {
            return Ok(None);
        }
        let object = tensors.call_method1("untyped_storage", (tensor,))?;
        let address = storages.getattr("_cdata")?.call_method1("__get__", (&object,))?.extract()?;
        let is_shared = storages.call_method1("is_shared", (&object,))?.extract()?;
        Ok(Some(Self { object, storage: ptr::with_exposed_provenance_mut(address), is_shared }))
    }

    /// Keeps these addresses valid until the result is dropped. `None` if they are not the storage's.
    pub fn keep(self, addresses: Range<usize>, is_pageable: bool) -> Option<Box<dyn Send>> {
        // SAFETY: the object keeps the storage alive. Only a thread that resizes it uses these fields, and a
        // program may not do that to a tensor which it is passing here.
        unsafe {
            let (storage, start) = (self.storage, (*self.storage).data);
            let end = start.checked_add(usize::try_from((*storage).bytes).ok()?)?;
            if addresses.start < start || addresses.end > end {
                return None;
            }
            // PyTorch knows device, pinned and shared memory by its deleter, so that must stay.
            // `Tensor.numpy` too turns resizing off.
            if self.is_shared || !is_pageable {
                (*storage).is_resizable = false;
                return Some(Box::new(Reference(Some(self.object.unbind()))));
            }
            if !ptr::fn_addr_eq((*storage).deleter, drop_share as Deleter) {
                let memory = Arc::new(Memory { deleter: (*storage).deleter, context: (*storage).context });
                ((*storage).deleter, (*storage).context) =
                    (drop_share, Arc::into_raw(memory).cast_mut().cast());
            }
            let memory = (*storage).context.cast::<Memory>();
            Arc::increment_strong_count(memory);
            Some(Box::new(Arc::from_raw(memory)))
        }
    }
}

/// Memory that a storage used to own alone, and now shares with buffers.
struct Memory {
    deleter: Deleter,
    context: *mut c_void,
}

// SAFETY: PyTorch frees memory on any thread.
unsafe impl Send for Memory {}
// SAFETY: only the drop uses it.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        if !self.context.is_null() {
            // SAFETY: this is the call that the storage would have made.
            unsafe { (self.deleter)(self.context) }
        }
    }
}

#[inline(never)] // Its address is compared.
unsafe extern "C-unwind" fn drop_share(memory: *mut c_void) {
    // SAFETY: the storage gives up the share that it was given with this deleter.
    drop(unsafe { Arc::from_raw(memory.cast::<Memory>()) });
}

/// Dropped without the GIL, a plain `Py` is left to the next thread that takes it, such as the profiler's.
struct Reference(Option<Py<PyAny>>);

impl Drop for Reference {
    fn drop(&mut self) {
        Python::try_attach(|_| self.0 = None);
    }
}
