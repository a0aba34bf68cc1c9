//! Finds what the program has imported. But for [`loaded`], nothing here can run any of its code.
#![allow(unsafe_code)]

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyModule, PyString, PyType};

use crate::text::text_of;

/// A module, if it has been imported.
pub fn loaded<'py>(py: Python<'py>, name: &str) -> Option<Bound<'py, PyModule>> {
    all(py)?.get_item(name).ok()??.cast_into().ok()
}

/// The globals of such a module.
pub fn globals<'py>(py: Python<'py>, module: &str) -> Option<Bound<'py, PyDict>> {
    Some(item(&all(py)?, module)?.cast::<PyModule>().ok()?.dict())
}

/// The name and the globals of each module.
pub fn each(py: Python<'_>) -> impl Iterator<Item = (String, Bound<'_, PyDict>)> {
    let modules = all(py).into_iter().flatten();
    modules.filter_map(|(name, module)| Some((text_of(&name)?, module.cast::<PyModule>().ok()?.dict())))
}

fn all(py: Python<'_>) -> Option<Bound<'_, PyDict>> {
    // SAFETY: the call returns a borrowed reference to `sys.modules`.
    unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyImport_GetModuleDict()) }?.cast_into().ok()
}

/// One of its classes.
pub fn class<'py>(py: Python<'py>, module: &str, name: &str) -> Option<Bound<'py, PyType>> {
    item(&globals(py, module)?, name)?.cast_into().ok()
}

/// The same, if it is written in C, so that the program can neither have made it nor have changed it.
pub fn native_class<'py>(py: Python<'py>, module: &str, name: &str) -> Option<Bound<'py, PyType>> {
    class(py, module, name).filter(|class| is_native(class, name))
}

/// One of the interpreter's own classes, by its name in the module `types` and its real one.
pub fn builtin_class<'py>(py: Python<'py>, name: &str, real: &str) -> Option<Bound<'py, PyType>> {
    class(py, "types", name).filter(|class| is_native(class, real))
}

fn is_native(class: &Bound<'_, PyType>, name: &str) -> bool {
    // SAFETY: it is a type.
    let flags = unsafe { ffi::PyType_GetFlags(class.as_type_ptr()) };
    flags & ffi::Py_TPFLAGS_IMMUTABLETYPE != 0 && class.name().is_ok_and(|own| own == name)
}

/// A look-up by hash would call the `__eq__` of another key with that hash.
pub fn item<'py>(dict: &Bound<'py, PyDict>, name: &str) -> Option<Bound<'py, PyAny>> {
    let name = PyString::new(dict.py(), name);
    // SAFETY: both are strings.
    let is_it =
        |key: &Bound<'_, PyString>| unsafe { ffi::PyUnicode_Compare(key.as_ptr(), name.as_ptr()) } == 0;
    dict.iter().find(|(key, _)| key.cast().is_ok_and(is_it)).map(|(_, value)| value)
}
