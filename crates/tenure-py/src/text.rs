//! Reads Python's strings without running any of its code.
#![allow(unsafe_code)]

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyString;

/// `None` unless it is a string.
pub fn text_of(name: &Bound<'_, PyAny>) -> Option<String> {
    // SAFETY: it is a string.
    name.is_instance_of::<PyString>().then(|| unsafe { read_text(name.as_ptr()) })
}

/// Unlike encoding, this needs no GIL, and calls no error handler for a surrogate.
///
/// # Safety
/// The object is a string.
pub unsafe fn read_text(string: *mut PyObject) -> String {
    // SAFETY: these calls only read it.
    let characters =
        unsafe { (0..ffi::PyUnicode_GetLength(string)).map(|index| ffi::PyUnicode_ReadChar(string, index)) };
    characters.map(|it| char::from_u32(it).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}
