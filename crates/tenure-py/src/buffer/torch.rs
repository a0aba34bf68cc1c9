//! Keeps the memory of a PyTorch tensor.
//!
//! What PyTorch exports through DLPack keeps only the tensor alive. `resize_`, `set_` and `share_memory_`
//! give that other memory, and free the old.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use foldhash::HashMap;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use tenure::Place;

use super::alias::Alias;
use crate::modules::loaded;
use tenure_os::per_process::PerProcess;
use tenure_runtime::hooks::torch_storage::{Deleter, Storage};

/// The storages' own shares of their memory, by context. The context stays in the storage, since PyTorch
/// finds a pinned block by it.
static SHARES: PerProcess<HashMap<usize, Vec<Arc<Memory>>>> = PerProcess::new();

/// Bytes that stay valid until the owner is dropped.
pub type Kept = (NonNull<u8>, Box<dyn Send>);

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
        if tensors.call_method1("is_neg", (tensor,))?.extract()? {
            return Err(PyBufferError::new_err("the tensor's bytes have the other sign: call resolve_neg"));
        }
        let object = tensors.call_method1("untyped_storage", (tensor,))?;
        let address = storages.getattr("_cdata")?.call_method1("__get__", (&object,))?.extract()?;
        let is_shared = storages.call_method1("is_shared", (&object,))?.extract()?;
        Ok(Some(Self { object, storage: ptr::with_exposed_provenance_mut(address), is_shared }))
    }

    pub fn keep(self, start: NonNull<u8>, size: usize, place: Place) -> Result<Kept, &'static str> {
        // SAFETY: the object keeps the storage alive. Only a thread that resizes it uses these fields, and a
        // program may not do that to a tensor which it is passing here.
        let (data, bytes) = unsafe { ((*self.storage).data, (*self.storage).bytes) };
        let end = start.addr().get().checked_sub(data).and_then(|offset| offset.checked_add(size));
        end.filter(|&end| i64::try_from(end).is_ok_and(|end| end <= bytes))
            .ok_or("the tensor does not lie within its storage")?;
        // PyTorch knows shared and device memory by its deleter, so that must stay.
        match place {
            Place::Host if self.is_shared => match Alias::of(start, size) {
                Ok(Some((start, alias))) => Ok((start, Box::new(alias))),
                Ok(None) => Ok((start, Box::new(self.share()))),
                Err(_) => Err("the tensor's shared memory cannot be mapped again"),
            },
            Place::Host | Place::Pinned if !self.is_shared => Ok((start, Box::new(self.share()))),
            _ => {
                // SAFETY: as above. `Tensor.numpy` too turns resizing off.
                unsafe { (*self.storage).is_resizable = false };
                Ok((start, Box::new(Reference(Some(self.object.unbind())))))
            }
        }
    }

    /// Makes the storage one owner of its memory among others. `None` if it will never free that.
    fn share(&self) -> Option<Arc<Memory>> {
        // SAFETY: as in `keep`.
        let (deleter, context) = unsafe { ((*self.storage).deleter, (*self.storage).context) };
        SHARES.entry().get_or_insert_default();
        SHARES.with(|shares| {
            if !context.is_null() && !ptr::fn_addr_eq(deleter, drop_share as Deleter) {
                shares.entry(context.addr()).or_default().push(Arc::new(Memory { deleter, context }));
                // SAFETY: as in `keep`. The old deleter is still called once.
                unsafe { (*self.storage).deleter = drop_share };
            }
            // Slices of one storage have the same context, and the first share is the last to go.
            shares.get(&context.addr())?.first().cloned()
        })?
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
        // SAFETY: this is the call that the storage would have made.
        unsafe { (self.deleter)(self.context) }
    }
}

/// A forked child has none of its parent's shares, and so keeps that memory.
#[inline(never)] // Its address is compared.
unsafe extern "C-unwind" fn drop_share(context: *mut c_void) {
    let share = SHARES.with(|shares| {
        let mut others = shares.remove(&context.addr())?;
        let share = others.pop();
        shares.extend((!others.is_empty()).then_some((context.addr(), others)));
        share
    });
    // Its deleter may free another storage, so the lock must be open.
    drop(share);
}

/// Dropped without the GIL, a plain `Py` is left to the next thread that takes it, such as the profiler's.
struct Reference(Option<Py<PyAny>>);

impl Drop for Reference {
    fn drop(&mut self) {
        Python::try_attach(|_| self.0 = None);
    }
}
