//! Names each `nn.Module` by its path from a variable.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::objects::{Object, fields};
use super::variables::Variables;
use crate::modules::{class, item};
use crate::text::text_of;

const MOST_MODULES: usize = 100_000;

/// The path of each module that a variable holds, such as `model.layers.0`, by its address.
pub fn module_paths(variables: &Variables<'_>) -> HashMap<usize, String> {
    let Some(module_type) = class(variables.py, "torch.nn.modules.module", "Module") else {
        return HashMap::default();
    };
    // SAFETY: both are types.
    let is_module = |it: &Object<'_>| unsafe { ffi::PyType_IsSubtype(it.get_type_ptr(), module_type.as_ptr().cast()) } != 0;
    let roots: Vec<_> = variables.all.iter().filter(|it| is_module(&it.value)).collect();
    let mut children = HashMap::default();
    let mut pending: Vec<_> = roots.iter().map(|it| it.value.clone()).collect();
    while let Some(module) = pending.pop().filter(|_| children.len() < MOST_MODULES) {
        children.entry(module.as_ptr().addr()).or_insert_with(|| {
            let mut inner = submodules(&module).unwrap_or_default();
            inner.retain(|(_, it)| is_module(it));
            pending.extend(inner.iter().map(|(_, module)| module.clone()));
            inner.into_iter().map(|(name, module)| (name, module.as_ptr().addr())).collect::<Vec<_>>()
        });
    }
    // A variable that holds a part of a model, such as a loop's `layer`, does not name it.
    let parts: HashSet<usize> = children.values().flatten().map(|&(_, module)| module).collect();
    let roots = roots.iter().map(|it| (it.value.as_ptr().addr(), it.name.clone()));
    let mut pending: VecDeque<_> = roots.filter(|(module, _)| !parts.contains(module)).collect();
    let mut paths = HashMap::default();
    while let Some((module, path)) = pending.pop_front() {
        let inner = children.remove(&module).unwrap_or_default();
        let named = |key: &str| format!("{path}.{}", if is_name(key) { key } else { "*" });
        pending.extend(inner.into_iter().map(|(key, inner)| (inner, named(&key))));
        paths.entry(module).or_insert(path);
    }
    paths
}

/// Any other key may be the program's data, such as a URL with a password.
pub fn is_name(key: &str) -> bool {
    key.chars().all(|it| it.is_alphanumeric() || "_-".contains(it))
}

fn submodules<'py>(module: &Object<'py>) -> Option<Vec<(String, Object<'py>)>> {
    let modules = item(&fields(module)?, "_modules")?;
    Some(modules.cast::<PyDict>().ok()?.iter().filter_map(|(name, it)| Some((text_of(&name)?, it))).collect())
}
