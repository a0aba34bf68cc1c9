//! Python's buffer protocol, in both directions.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use tenure::{Error, Place};

use super::{Buffer, pointers, strides};
use crate::errors::OrRaise;

pub fn import(owner: &Bound<'_, PyAny>) -> PyResult<Buffer> {
    let view = PyMemoryView::from(owner)?;
    if pointers::are_in(&view)? {
        return Err(PyBufferError::new_err("memory that holds objects or pointers cannot be adopted"));
    }
    let view = PyUntypedBuffer::get(&view)?;
    if !view.is_c_contiguous() {
        return Err(PyBufferError::new_err("only contiguous memory can be adopted"));
    }
    let address = NonNull::new(view.buf_ptr().cast()).unwrap_or(NonNull::dangling());
    let (size, writable) = (view.len_bytes(), !view.readonly());
    // SAFETY: the view keeps the memory valid, and Rust never takes a slice of it.
    let memory = unsafe { tenure::Buffer::from_raw_parts(address, size, Place::Host, view) };
    Ok(Buffer::of_bytes(memory.into_shared(), writable))
}

/// # Safety
/// `view` may be written.
pub unsafe fn export(this: Bound<'_, Buffer>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
    // SAFETY: a view that is refused must have no owner.
    unsafe { (&raw mut (*view).obj).write(ptr::null_mut()) };
    let (buffer, wants) = (this.get(), |flag| flags & flag == flag);
    if !buffer.memory.place().is_host_visible() {
        return Err(Error::NotOnHost(buffer.memory.place())).or_raise();
    }
    crate::transfer::wait(this.py(), &buffer.memory)?;
    if wants(ffi::PyBUF_WRITABLE) && !buffer.writable {
        return Err(PyBufferError::new_err("the buffer is read-only"));
    }
    if wants(ffi::PyBUF_F_CONTIGUOUS) && buffer.shape.iter().filter(|&&length| length > 1).count() > 1 {
        return Err(PyBufferError::new_err("the buffer is in C order"));
    }
    let no_format =
        || PyBufferError::new_err(format!("the buffer protocol has no {}; use DLPack", buffer.element.name));
    let format = if wants(ffi::PyBUF_FORMAT) {
        buffer.element.format.ok_or_else(no_format)?.as_ptr()
    } else {
        ptr::null()
    };
    let mut strides = Box::new(strides(&buffer.shape, buffer.element.bytes as isize));
    let mut filled = ffi::Py_buffer::new();
    filled.buf = buffer.memory.address().as_ptr().cast();
    filled.len = buffer.memory.size() as isize;
    filled.itemsize = buffer.element.bytes as isize;
    filled.readonly = (!buffer.writable).into();
    filled.format = format.cast_mut();
    filled.ndim = 1;
    if wants(ffi::PyBUF_ND) {
        (filled.ndim, filled.shape) = (buffer.shape.len() as c_int, buffer.shape.as_ptr().cast_mut());
    }
    if wants(ffi::PyBUF_STRIDES) {
        filled.strides = strides.as_mut_ptr();
    }
    filled.internal = Box::into_raw(strides).cast();
    filled.obj = this.into_ptr();
    // SAFETY: the view holds the buffer, which never changes, and its strides.
    unsafe { view.write(filled) };
    Ok(())
}

/// # Safety
/// [`export`] filled in `view`, and this is called once.
pub unsafe fn release(view: *mut ffi::Py_buffer) {
    // SAFETY: `export` put this box there.
    drop(unsafe { Box::from_raw((*view).internal.cast::<Vec<isize>>()) });
}
