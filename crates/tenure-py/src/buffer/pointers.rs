//! Tells whether an object's bytes include pointers, which a write through a buffer would forge.

use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyType};

use crate::modules::loaded;

/// A format says nothing of what a view was cast from, so the view's owners are asked too.
pub fn are_in(view: &Bound<'_, PyMemoryView>) -> PyResult<bool> {
    let owner = view.getattr("obj")?;
    if owner.cast().map_or(Ok(false), are_in)? {
        return Ok(true);
    }
    for view in [Ok(view.clone()), PyMemoryView::from(&owner)].into_iter().flatten() {
        if are_in_format(view.getattr("format")?.extract::<String>()?.as_bytes()) {
            return Ok(true);
        }
    }
    are_hidden_in(&owner)
}

fn are_in_format(format: &[u8]) -> bool {
    // Names of fields lie between colons. `Z` is a complex number before a type, and a string without one.
    format.split(|&letter| letter == b':').step_by(2).any(|codes| {
        codes.iter().enumerate().any(|(at, code)| match code {
            b'Z' => !matches!(codes.get(at + 1), Some(b'e' | b'f' | b'd' | b'g')),
            code => b"OPXz&".contains(code),
        })
    })
}

/// A format leaves out the fields that a NumPy array skips, and those of a union, a packed structure or a
/// base class in `ctypes`.
fn are_hidden_in(owner: &Bound<'_, PyAny>) -> PyResult<bool> {
    if let Ok(has_objects) = owner.getattr("dtype").and_then(|dtype| dtype.getattr("hasobject")) {
        return has_objects.is_truthy();
    }
    loaded(owner.py(), "_ctypes").map_or(Ok(false), |ctypes| are_in_c_type(&ctypes, &owner.get_type()))
}

fn are_in_c_type(ctypes: &Bound<'_, PyModule>, class: &Bound<'_, PyType>) -> PyResult<bool> {
    let is = |kind| class.is_subclass(&ctypes.getattr(kind)?);
    if is("Array")? {
        return are_in_c_type(ctypes, class.getattr("_type_")?.cast()?);
    }
    if is("_SimpleCData")? {
        return Ok(are_in_format(class.getattr("_type_")?.extract::<String>()?.as_bytes()));
    }
    if is("Structure")? || is("Union")? {
        for fields in class.mro().iter().filter_map(|base| base.getattr("_fields_").ok()) {
            for field in fields.try_iter()? {
                if are_in_c_type(ctypes, field?.get_item(1)?.cast()?)? {
                    return Ok(true);
                }
            }
        }
    }
    Ok(is("_Pointer")? || is("CFuncPtr")?)
}
