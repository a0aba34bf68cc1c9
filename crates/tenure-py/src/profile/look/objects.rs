//! What can be read of any object without running the program's code.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyFloat, PyInt, PyList, PyString, PyType};

pub type Object<'py> = Bound<'py, PyAny>;

/// Whether the garbage collector follows its references.
pub fn is_container(object: &Object<'_>) -> bool {
    // SAFETY: it is the type of a live object.
    unsafe { ffi::PyType_IS_GC(object.get_type_ptr()) != 0 }
}

/// Whether it is a class that is not built into Python or a library.
pub fn is_made_at_run_time(class: &Object<'_>) -> bool {
    // SAFETY: it is a type.
    let flags = |class: &Bound<'_, PyType>| unsafe { ffi::PyType_GetFlags(class.as_type_ptr()) };
    class.cast().is_ok_and(|class| flags(class) & ffi::Py_TPFLAGS_HEAPTYPE != 0)
}

/// Whether it is a list or a dictionary of several objects that may keep memory of their own. Numbers and text do not.
pub fn holds_native_objects(container: &Object<'_>) -> bool {
    const LEAST: usize = 8;
    let is_other = |it: &Object<'_>| {
        !(it.is_instance_of::<PyInt>()
            || it.is_instance_of::<PyFloat>()
            || it.is_instance_of::<PyString>()
            || it.is_none())
    };
    container.cast::<PyList>().is_ok_and(|list| list.iter().take(LEAST).filter(is_other).count() == LEAST)
        || container
            .cast::<PyDict>()
            .is_ok_and(|dict| dict.iter().take(LEAST).filter(|it| is_other(&it.1)).count() == LEAST)
}

/// Calls back with each object that it refers to, until that returns false. The callback must change no object.
pub fn each_referent<'py>(object: &Object<'py>, mut call: impl FnMut(Object<'py>) -> bool) {
    type Visitor<'a> = &'a mut dyn FnMut(*mut ffi::PyObject) -> bool;
    unsafe extern "C" fn visit(object: *mut ffi::PyObject, visitor: *mut c_void) -> c_int {
        // SAFETY: it is the argument that is given below.
        c_int::from(!unsafe { (*visitor.cast::<Visitor<'_>>())(object) })
    }
    // SAFETY: this is what `gc.get_referents` does, but for stopping early. A class may lack what it would follow.
    unsafe {
        let mut visitor: Visitor<'_> = &mut |found| call(Bound::from_borrowed_ptr(object.py(), found));
        let traverse: Option<ffi::traverseproc> =
            std::mem::transmute(ffi::PyType_GetSlot(object.get_type_ptr(), ffi::Py_tp_traverse));
        if let Some(traverse) =
            traverse.filter(|_| is_container(object) && !object.is_instance_of::<PyType>())
        {
            traverse(object.as_ptr(), visit, (&raw mut visitor).cast());
        }
    }
}

/// Its `__dict__`. Python may have to make that, so it is for few objects.
pub fn fields<'py>(object: &Object<'py>) -> Option<Bound<'py, PyDict>> {
    // SAFETY: the call takes any object, and returns a new reference or sets an error.
    let fields = unsafe {
        let fields = ffi::PyObject_GenericGetDict(object.as_ptr(), std::ptr::null_mut());
        ffi::PyErr_Clear();
        Bound::from_owned_ptr_or_opt(object.py(), fields)
    };
    fields?.cast_into().ok()
}

/// Where the blocks that hold it and its items may start.
pub fn blocks(object: &Object<'_>) -> [usize; 3] {
    const HEADER: usize = 16;
    let address = object.as_ptr().addr();
    let items = match () {
        () if object.is_instance_of::<PyList>() || object.is_instance_of::<PyByteArray>() => Some(3),
        () => object.is_instance_of::<PyDict>().then_some(4),
    };
    // SAFETY: those types have a pointer to their items there.
    let items = items.map_or(0, |word| unsafe { *object.as_ptr().cast::<usize>().add(word) });
    if is_container(object) { [address - HEADER, address - 2 * HEADER, items] } else { [address, items, 0] }
}

/// Whether it is a string from a program's source, and so none of its data.
pub fn is_literal(object: &Object<'_>) -> bool {
    const FLAGS: usize = 32;
    const INTERNED: u8 = 3;
    // SAFETY: a string has its flags there.
    object.is_instance_of::<PyString>() && unsafe { *object.as_ptr().cast::<u8>().add(FLAGS) } & INTERNED != 0
}

pub struct Array<'py> {
    /// What owns its memory, if it is a view.
    pub base: Option<Object<'py>>,
    /// The address of that memory, if an array owns it.
    pub block: Option<usize>,
    pub bytes: u64,
    /// How many references to its base there are.
    pub references: Option<usize>,
}

impl<'py> Array<'py> {
    /// # Safety
    /// Its class is NumPy's own.
    pub unsafe fn read(array: &Object<'py>) -> Option<Self> {
        /// The offset of `data` in `PyArrayObject`.
        const DATA: usize = 16;
        let get = |name| array.getattr(PyString::intern(array.py(), name)).ok();
        let base = Some(get("base")?).filter(|base| !base.is_none());
        let owner =
            Some(base.as_ref().unwrap_or(array)).filter(|it| it.get_type_ptr() == array.get_type_ptr());
        // SAFETY: the owner is an array. One of the base's references is ours.
        let (block, references) = unsafe {
            let references = base.as_ref().map(|base| ffi::Py_REFCNT(base.as_ptr()) as usize - 1);
            (owner.map(|owner| *owner.as_ptr().byte_add(DATA).cast()), references)
        };
        Some(Self { block, bytes: get("nbytes")?.extract().ok()?, references, base })
    }
}
