//! Names the objects in which things pile up, by their paths from a variable.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

use super::module_paths::is_name;
use super::objects::{self, Object};
use super::search::Search;
use crate::modules::builtin_class;
use crate::text::text_of;

/// A path goes on into each object that leads to this share of the weight.
const LEAST_SHARE: f64 = 0.3;
const MOST_LEVELS: usize = 48;
/// An item of a longer sequence is one of a pile, and has no name.
const MOST_ITEMS: usize = 4;

pub struct Path {
    pub text: String,
    /// The names in it, from the variable on, each with the length of the text up to its end.
    pub names: Vec<(String, usize)>,
    pub variable: usize,
    /// The indices of the items that it leads to.
    pub items: Vec<usize>,
    /// Whether it ends at its one item.
    pub is_exact: bool,
}

/// What the object at the end of a path is to the one before it.
#[derive(Clone, Default)]
enum Role {
    #[default]
    Value,
    Attributes,
    /// The dictionary of a module's submodules.
    Modules,
    /// A function's closure or defaults, which have these names.
    Named(Vec<String>),
}

struct Item {
    index: usize,
    /// The nodes that lead to it, from its variable's on.
    chain: Vec<usize>,
    weight: f64,
}

/// Divides nodes, each with a weight, among the paths that best say where they are.
pub fn find(search: &Search<'_, '_>, nodes: impl Iterator<Item = (usize, f64)>) -> Vec<Path> {
    let item = |(index, (node, weight))| {
        let chain: Vec<_> = search.ancestors(node).collect();
        Item { index, chain: chain.into_iter().rev().take(MOST_LEVELS).collect(), weight }
    };
    let mut paths = Vec::new();
    for (root, items) in by_node(nodes.enumerate().map(item).collect(), 0) {
        let Some(variable) = root.map(|root| search.nodes[root].variable) else { continue };
        let text = search.variables.all[variable].name.clone();
        let names = text.rsplit('.').take(1).map(|name| (name.to_owned(), text.len())).collect();
        descend(
            search,
            Path { text, names, variable, items: Vec::new(), is_exact: false },
            Role::Value,
            items,
            0,
            &mut paths,
        );
    }
    paths
}

fn by_node(items: Vec<Item>, level: usize) -> BTreeMap<Option<usize>, Vec<Item>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    items.into_iter().for_each(|item| groups.entry(item.chain.get(level).copied()).or_default().push(item));
    groups
}

fn descend(
    search: &Search<'_, '_>,
    mut path: Path,
    role: Role,
    items: Vec<Item>,
    level: usize,
    paths: &mut Vec<Path>,
) {
    let weight = |items: &[Item]| items.iter().map(|item| item.weight).sum::<f64>();
    let (least, parent) = (weight(&items) * LEAST_SHARE, &search.nodes[items[0].chain[level]].object);
    path.is_exact = items.iter().all(|item| item.chain.len() == level + 1);
    for (child, items) in by_node(items, level + 1) {
        let next = child.and_then(|child| match role {
            _ if weight(&items) >= least => step(parent, &role, &search.nodes[child].object),
            // Each of many layers may keep a little, in an attribute of the same name.
            Role::Modules => {
                Some((if path.text.ends_with('*') { "" } else { ".*" }.to_owned(), None, Role::Value))
            }
            _ => None,
        });
        match next {
            Some((text, name, role)) => {
                let names =
                    path.names.iter().cloned().chain(name.zip(Some(path.text.len() + text.len()))).collect();
                let next = Path { text: path.text.clone() + &text, names, items: Vec::new(), ..path };
                descend(search, next, role, items, level + 1, paths);
            }
            None => path.items.extend(items.iter().map(|item| item.index)),
        }
    }
    // Steps that add no text lead to the same path.
    match paths.iter_mut().find(|known| (known.variable, &known.text) == (path.variable, &path.text)) {
        Some(known) => known.items.append(&mut path.items),
        None => paths.extend((!path.items.is_empty()).then_some(path)),
    }
}

/// What a reference adds to a path: its text and its name. `None` if it has no name that may be told.
fn step(parent: &Object<'_>, role: &Role, child: &Object<'_>) -> Option<(String, Option<String>, Role)> {
    let key_in =
        |dict: &Bound<'_, PyDict>| dict.iter().find(|(_, value)| value.is(child)).map(|it| it.0.unbind());
    let attribute = |key: Py<PyAny>| match text_of(key.bind(parent.py())).filter(|key| is_name(key))? {
        name if name == "_modules" => Some((String::new(), None, Role::Modules)),
        name if name == "_parameters" || name == "_buffers" => Some((String::new(), None, Role::Attributes)),
        name => Some((format!(".{name}"), Some(name), Role::Value)),
    };
    let is_native = |name, real| {
        builtin_class(parent.py(), name, real).is_some_and(|it| it.as_type_ptr() == parent.get_type_ptr())
    };
    if let Ok(dict) = parent.cast::<PyDict>() {
        let key = key_in(dict)?;
        if matches!(role, Role::Attributes | Role::Modules) {
            return attribute(key);
        }
        let key = key.bind(parent.py());
        let name = text_of(key).filter(|name| objects::is_literal(key) && is_name(name))?;
        Some((format!("[{name:?}]"), Some(name), Role::Value))
    } else if let Some(index) = index_in(parent, child) {
        match role {
            Role::Named(names) => {
                names.get(index).map(|name| (format!(".<{name}>"), Some(name.clone()), Role::Value))
            }
            _ => (objects::is_container(child) && index < MOST_ITEMS && is_short(parent))
                .then(|| (format!("[{index}]"), None, Role::Value)),
        }
    } else if is_native("CellType", "cell") {
        Some((String::new(), None, Role::Value))
    } else if let Some(tuple) = child.cast::<PyTuple>().ok().filter(|_| is_native("FunctionType", "function"))
    {
        Some((String::new(), None, Role::Named(names_in(parent, tuple)?)))
    } else {
        let fields = objects::fields(parent)?;
        if fields.is(child) {
            Some((String::new(), None, Role::Attributes))
        } else {
            attribute(key_in(&fields)?)
        }
    }
}

fn index_in(sequence: &Object<'_>, item: &Object<'_>) -> Option<usize> {
    match sequence.cast::<PyList>() {
        Ok(list) => list.iter().position(|it| it.is(item)),
        Err(_) => sequence.cast::<PyTuple>().ok()?.iter().position(|it| it.is(item)),
    }
}

fn is_short(sequence: &Object<'_>) -> bool {
    let length = sequence
        .cast::<PyList>()
        .map(|it| it.len())
        .or_else(|_| sequence.cast::<PyTuple>().map(|it| it.len()));
    length.is_ok_and(|length| length <= MOST_ITEMS)
}

/// The names of the items in a function's closure or defaults. Asking it for its code would call the program's audit hooks.
fn names_in(function: &Object<'_>, tuple: &Bound<'_, PyTuple>) -> Option<Vec<String>> {
    let py = function.py();
    let (code_type, mut code) = (builtin_class(py, "CodeType", "code")?, None);
    objects::each_referent(function, |found| {
        code = Some(found).filter(|it| it.get_type_ptr() == code_type.as_type_ptr());
        code.is_none()
    });
    let get = |object: &Object<'_>, name| object.getattr(PyString::intern(py, name)).ok().map(Bound::unbind);
    let code = code?;
    let (names, end) = if get(function, "__closure__")?.is(tuple) {
        (get(&code, "co_freevars")?, tuple.len())
    } else {
        (get(&code, "co_varnames")?, get(&code, "co_argcount")?.extract(py).ok()?)
    };
    names
        .bind(py)
        .cast::<PyTuple>()
        .ok()?
        .iter()
        .take(end)
        .skip(end.checked_sub(tuple.len())?)
        .map(|name| text_of(&name))
        .collect()
}
