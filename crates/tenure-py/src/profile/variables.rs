//! Looks at the program's variables, for what allocations cannot tell: the names of modules, and
//! which objects keep which blocks.
//!
//! All of it happens under the GIL without running Python code, so the program never sees our references,
//! and none of them is an object's last. That rules out any attribute of a class that the program could
//! change; and `intern!` and fetching an error, whose first uses let go of the GIL.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};

use foldhash::{HashMap, HashSet};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyModule, PyString, PyType};

use super::interpreter::{Interpreter, Variable, text_of};
use super::tensors::{Tensor, Tensors};
use crate::modules::{self, class, item, native_class};

/// The most objects that one look visits.
const MOST_OBJECTS: usize = 100_000;
/// The most references that it follows, to those objects and to mere numbers and strings.
const MOST_REFERENCES: usize = 1_000_000;

/// An array or a tensor that a variable leads to.
pub struct Holder {
    /// The variable's index.
    pub variable: usize,
    /// The address of the block that it keeps.
    pub block: usize,
    /// How much of the block it covers.
    pub bytes: u64,
    pub has_graph: bool,
    /// For a view of an array: how many references to that array there are.
    pub references: Option<usize>,
}

/// The user's globals, and the locals of every thread.
pub struct Variables<'py> {
    py: Python<'py>,
    all: Vec<Variable<'py>>,
    collector_was_on: bool,
}

impl<'py> Variables<'py> {
    pub fn new(py: Python<'py>) -> Self {
        // SAFETY: the GIL is held. A collection would run the program's finalizers on this thread.
        let mut found = Self { py, all: Vec::new(), collector_was_on: unsafe { ffi::PyGC_Disable() } != 0 };
        let mut globals: Vec<_> = modules::globals(py, "__main__").map(Bound::into_any).into_iter().collect();
        let (mut own, mut others) = (Vec::new(), Vec::new());
        Interpreter::get().inspect(|interpreter| {
            interpreter.each_frame(py, |frame| match frame.variables(py) {
                Ok((its_globals, locals)) if frame.describe().is_own() => {
                    own.extend(locals);
                    if !globals.iter().any(|known| known.is(&its_globals)) {
                        globals.push(its_globals);
                    }
                }
                Ok((_, locals)) => others.extend(locals),
                Err(_) => {}
            });
        });
        for (name, value) in globals.iter().filter_map(|it| it.cast::<PyDict>().ok()).flatten() {
            found.all.extend(text_of(&name).map(|name| (name, value)));
        }
        found.all.extend(own.into_iter().chain(others));
        found
    }

    pub fn name(&self, variable: usize) -> &str {
        &self.all[variable].0
    }

    /// The path of each module that a variable holds, such as `model.layers.0`, by its address.
    pub fn module_paths(&self) -> HashMap<usize, String> {
        let Some(module_type) = class(self.py, "torch.nn.modules.module", "Module") else {
            return HashMap::default();
        };
        // SAFETY: both are types.
        let is_module = |it: &Bound<'_, PyAny>| unsafe { ffi::PyType_IsSubtype(it.get_type_ptr(), module_type.as_ptr().cast()) } != 0;
        let roots: Vec<_> = self.all.iter().filter(|(_, value)| is_module(value)).collect();
        let mut children = HashMap::default();
        let mut pending: Vec<_> = roots.iter().map(|(_, module)| module.clone()).collect();
        while let Some(module) = pending.pop().filter(|_| children.len() < MOST_OBJECTS) {
            children.entry(module.as_ptr().addr()).or_insert_with(|| {
                let inner =
                    submodules(&module).unwrap_or_default().into_iter().filter(|(_, it)| is_module(it));
                let inner: Vec<_> = inner.collect();
                pending.extend(inner.iter().map(|(_, module)| module.clone()));
                inner.into_iter().map(|(name, module)| (name, module.as_ptr().addr())).collect::<Vec<_>>()
            });
        }
        // A variable that holds a part of a model, such as a loop's `layer`, does not name it.
        let parts: HashSet<usize> = children.values().flatten().map(|&(_, module)| module).collect();
        let roots = roots.iter().map(|(name, module)| (module.as_ptr().addr(), name.clone()));
        let mut pending: VecDeque<_> = roots.filter(|(module, _)| !parts.contains(module)).collect();
        let mut paths = HashMap::default();
        while let Some((module, path)) = pending.pop_front() {
            let inner = children.remove(&module).unwrap_or_default();
            // A `ModuleDict`'s key may be the program's data, such as a URL with a password.
            let is_name = |key: &str| key.chars().all(|it| it.is_alphanumeric() || "_-".contains(it));
            let named = |key: &str| format!("{path}.{}", if is_name(key) { key } else { "*" });
            pending.extend(inner.into_iter().map(|(key, inner)| (inner, named(&key))));
            paths.entry(module).or_insert(path);
        }
        paths
    }

    /// The arrays and tensors that the variables lead to, and whether those are all.
    pub fn holders(&self) -> (Vec<Holder>, bool) {
        let array =
            native_class(self.py, "numpy", "ndarray").map_or(std::ptr::null_mut(), |it| it.as_type_ptr());
        let tensors = Tensors::new(self.py);
        let function = class(self.py, "types", "FunctionType");
        let mut search = Search {
            seen: HashSet::default(),
            pending: VecDeque::new(),
            variable: 0,
            references: 0,
            array,
            py: self.py,
        };
        for (variable, (_, value)) in self.all.iter().enumerate() {
            search.variable = variable;
            search.add(value.clone());
        }
        let (mut holders, mut owners, mut found) = (Vec::new(), Vec::new(), Vec::new());
        while let Some((variable, object)) = search.pending.pop_front() {
            let class = object.get_type_ptr();
            if class == array {
                holders.extend(array_holder(&object, variable).ok().flatten());
            } else if tensors.as_ref().is_some_and(|tensors| tensors.includes(&object)) {
                owners.push(variable);
                found.push(object);
            // Through these, everything leads to everything.
            } else if !(object.is_instance_of::<PyType>()
                || object.is_instance_of::<PyModule>()
                || function.as_ref().is_some_and(|it| it.as_ptr() == class.cast()))
            {
                search.variable = variable;
                search.add_contents(&object);
            }
        }
        for (variable, tensor) in owners.into_iter().zip(tensors.iter().flat_map(|it| it.read(&found))) {
            let Some(Tensor { block, bytes, has_graph }) = tensor else { continue };
            holders.push(Holder { variable, block, bytes, has_graph, references: None });
        }
        (holders, search.has_room())
    }
}

impl Drop for Variables<'_> {
    fn drop(&mut self) {
        if self.collector_was_on {
            // SAFETY: the GIL is held.
            unsafe { ffi::PyGC_Enable() };
        }
    }
}

/// A breadth-first search, by the references that the garbage collector follows.
struct Search<'py> {
    py: Python<'py>,
    seen: HashSet<usize>,
    pending: VecDeque<(usize, Bound<'py, PyAny>)>,
    variable: usize,
    references: usize,
    /// NumPy's array type, whose objects the collector does not follow.
    array: *mut ffi::PyTypeObject,
}

impl<'py> Search<'py> {
    fn has_room(&self) -> bool {
        self.seen.len() < MOST_OBJECTS && self.references < MOST_REFERENCES
    }

    /// False when the search is full.
    fn add(&mut self, object: Bound<'py, PyAny>) -> bool {
        let class = object.get_type_ptr();
        // SAFETY: it is the type of a live object.
        let may_lead_on = class == self.array || unsafe { ffi::PyType_IS_GC(class) } != 0;
        if may_lead_on && self.has_room() && self.seen.insert(object.as_ptr().addr()) {
            self.pending.push_back((self.variable, object));
        }
        self.references += 1;
        self.has_room()
    }

    fn add_contents(&mut self, object: &Bound<'py, PyAny>) {
        unsafe extern "C" fn visit(object: *mut ffi::PyObject, search: *mut c_void) -> c_int {
            // SAFETY: these are a live object and the argument given below.
            unsafe {
                let search = &mut *search.cast::<Search<'_>>();
                c_int::from(!search.add(Bound::from_borrowed_ptr(search.py, object)))
            }
        }
        // SAFETY: this is what `gc.get_referents` does, but for stopping early.
        unsafe {
            let class = object.get_type_ptr();
            let traverse: Option<ffi::traverseproc> =
                std::mem::transmute(ffi::PyType_GetSlot(class, ffi::Py_tp_traverse));
            if let Some(traverse) = traverse.filter(|_| ffi::PyType_IS_GC(class) != 0) {
                traverse(object.as_ptr(), visit, std::ptr::from_mut(self).cast());
            }
        }
    }
}

fn array_holder(array: &Bound<'_, PyAny>, variable: usize) -> PyResult<Option<Holder>> {
    /// The offset of `data` in `PyArrayObject`.
    const DATA: usize = 16;
    let py = array.py();
    let base = array.getattr(PyString::intern(py, "base"))?;
    let owner = if base.is_none() { array } else { &base };
    if owner.get_type_ptr() != array.get_type_ptr() {
        return Ok(None);
    }
    // SAFETY: the owner is an array. One of its references is `base`.
    let (block, references) =
        unsafe { (*owner.as_ptr().byte_add(DATA).cast(), ffi::Py_REFCNT(owner.as_ptr()) - 1) };
    let (bytes, references) =
        (array.getattr(PyString::intern(py, "nbytes"))?.extract()?, references as usize);
    Ok(Some(Holder {
        variable,
        block,
        bytes,
        has_graph: false,
        references: (!base.is_none()).then_some(references),
    }))
}

fn submodules<'py>(module: &Bound<'py, PyAny>) -> Option<Vec<Variable<'py>>> {
    // SAFETY: the call takes any object, and returns a new reference or sets an error.
    let fields = unsafe {
        Bound::from_owned_ptr_or_err(
            module.py(),
            ffi::PyObject_GenericGetDict(module.as_ptr(), std::ptr::null_mut()),
        )
    };
    let modules = item(fields.ok()?.cast().ok()?, "_modules")?;
    Some(modules.cast::<PyDict>().ok()?.iter().filter_map(|(name, it)| Some((text_of(&name)?, it))).collect())
}
