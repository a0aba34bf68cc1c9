//! Reads Python's frames from the interpreter's own structures.
//!
//! PyTorch allocates without the GIL, and taking it there could deadlock. But a thread's frames change
//! only while it runs Python, and they keep their code alive, so the thread may read them at any time.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tenure_profile::Frame;

use crate::text::{read_text, text_of};

unsafe extern "C" {
    fn PyCode_Addr2Line(code: *mut PyObject, offset: c_int) -> c_int;
    pub fn PyInterpreterState_ThreadHead(
        interpreter: *mut ffi::PyInterpreterState,
    ) -> *mut ffi::PyThreadState;
    fn PyThreadState_Next(thread: *mut ffi::PyThreadState) -> *mut ffi::PyThreadState;
}

/// Offsets in `PyThreadState` and `_PyInterpreterFrame`, on 64-bit systems.
pub struct Layout {
    /// The pointers that lead from a thread to its innermost frame.
    pub innermost: &'static [usize],
    pub code: usize,
    pub caller: usize,
    pub function: usize,
    globals: usize,
    pub owner: usize,
    locals: usize,
}

const PYTHON_3_11: Layout =
    Layout { innermost: &[56, 8], code: 32, caller: 48, function: 0, globals: 8, owner: 69, locals: 72 };
const PYTHON_3_12: Layout =
    Layout { innermost: &[56, 0], code: 0, caller: 8, function: 16, globals: 24, owner: 70, locals: 72 };
const PYTHON_3_13: Layout = Layout { innermost: &[72], ..PYTHON_3_12 };
const PYTHON_3_14: Layout = Layout { owner: 74, locals: 80, ..PYTHON_3_13 };
pub const INSTRUCTION: usize = 56;
/// A frame with this owner or a higher one only marks a call from C.
pub const OWNED_BY_C: u8 = 3;
/// From 3.14, a reference may have flags in these bits.
pub const TAG_BITS: usize = 3;
/// Offsets in `PyObject` and `PyTypeObject`.
pub const TYPE: usize = 8;
const TYPE_NAME: usize = 24;
const DEALLOCATOR: usize = 48;

pub struct Interpreter {
    pub layout: &'static Layout,
    /// The address of `None`.
    pub none: usize,
    /// Offsets in a code object.
    pub file: usize,
    pub name: usize,
    pub bytecode: usize,
}

static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();

/// # Safety
/// There is a word at that address.
#[inline]
unsafe fn word(base: usize, offset: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *ptr::with_exposed_provenance(base + offset) }
}

fn object(address: usize) -> *mut PyObject {
    ptr::with_exposed_provenance_mut(address)
}

impl Interpreter {
    /// `None` before [`Interpreter::prepare`], and for a version whose layout is unknown.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        INTERPRETER.get()?.as_ref()
    }

    /// Must be called from Python code. From then on, `forget` gets the address of each code object
    /// that is freed, since another may take it.
    pub fn prepare(py: Python<'_>, forget: fn(usize)) -> Option<&'static Self> {
        if INTERPRETER.get().is_none() {
            let found = Self::find(py, forget).ok().flatten();
            INTERPRETER.get_or_init(|| found);
        }
        Self::get()
    }

    fn find(py: Python<'_>, forget: fn(usize)) -> PyResult<Option<Self>> {
        let (version, sys) = (py.version_info(), py.import("sys")?);
        let is_usual = size_of::<usize>() == 8
            && sys.getattr("implementation")?.getattr("name")?.eq("cpython")?
            && sys.getattr("abiflags")?.eq("")?;
        let layout = match (version.major, version.minor, version.patch) {
            _ if !is_usual => return Ok(None),
            // 3.11.0 clears a frame while it is still on the stack.
            (3, 11, 1..) => &PYTHON_3_11,
            (3, 12, _) => &PYTHON_3_12,
            (3, 13, _) => &PYTHON_3_13,
            (3, 14, _) => &PYTHON_3_14,
            _ => return Ok(None),
        };
        let frame = sys.call_method0("_getframe")?;
        let code = frame.getattr("f_code")?;
        let bytecode: usize = code.get_type().getattr("__basicsize__")?.extract()?;
        let offset_of = |name: &str| -> PyResult<Option<usize>> {
            let value = code.getattr(name)?;
            // SAFETY: the offsets are within the object.
            let holds_it =
                |&offset: &usize| unsafe { word(code.as_ptr().addr(), offset) } == value.as_ptr().addr();
            // `co_qualname` follows `co_name`, which may be the same string.
            Ok((0..bytecode).step_by(size_of::<usize>()).rfind(holds_it))
        };
        let (Some(file), Some(name)) = (offset_of("co_filename")?, offset_of("co_qualname")?) else {
            return Ok(None);
        };
        let found = Self { layout, none: py.None().as_ptr().addr(), file, name, bytecode };
        let line: u32 = frame.getattr("f_lineno")?.extract()?;
        let innermost = found.own_frames().next();
        if !innermost.is_some_and(|it| it.code() == code.as_ptr().addr() && it.line() == line) {
            return Ok(None);
        }
        watch_code(&code.get_type(), forget);
        Ok(Some(found))
    }

    /// This thread's frames, from the innermost out. They must not be kept while it runs Python.
    #[inline]
    pub fn own_frames(&self) -> impl Iterator<Item = RawFrame<'_>> {
        // SAFETY: the call needs no GIL, and a thread's own state lasts while it is in a call.
        unsafe { self.frames(ffi::PyGILState_GetThisThreadState()) }
    }

    /// Calls back with each frame of each thread, outermost first. The callback must not run Python code.
    pub fn each_frame(&self, _: Python<'_>, mut visit: impl FnMut(RawFrame<'_>)) {
        // SAFETY: with the GIL held, no thread changes its frames or deletes its state.
        unsafe {
            let mut thread = PyInterpreterState_ThreadHead(ffi::PyInterpreterState_Get());
            while !thread.is_null() {
                self.frames(thread).collect::<Vec<_>>().into_iter().rev().for_each(&mut visit);
                thread = PyThreadState_Next(thread);
            }
        }
    }

    /// # Safety
    /// The thread is null, or its frames do not change while the result is used.
    #[inline]
    unsafe fn frames(&self, thread: *mut ffi::PyThreadState) -> impl Iterator<Item = RawFrame<'_>> {
        // SAFETY: the layout says that there is a pointer at each of these offsets.
        let follow = |base: usize, offset| Some(unsafe { word(base, offset) }).filter(|&next| next != 0);
        let thread = Some(thread.expose_provenance()).filter(|&thread| thread != 0);
        let innermost = self.layout.innermost.iter().fold(thread, |base, &offset| follow(base?, offset));
        std::iter::successors(innermost, move |&frame| follow(frame, self.layout.caller))
            // SAFETY: likewise for this byte.
            .filter(|&frame| unsafe { *ptr::with_exposed_provenance::<u8>(frame + self.layout.owner) } < OWNED_BY_C)
            .map(|address| RawFrame { interpreter: self, address, thread_bound: PhantomData })
            // From 3.13, a constructor runs on top of a frame that has no function and no globals.
            .filter(|frame| frame.field(self.layout.function) & !TAG_BITS != self.none)
    }
}

/// Python 3.11 has no code watchers, so the type's deallocator is wrapped.
fn watch_code(code_type: &Bound<'_, PyAny>, forget: fn(usize)) {
    static CALLS: OnceLock<(fn(usize), ffi::destructor)> = OnceLock::new();
    unsafe extern "C" fn deallocate(code: *mut PyObject) {
        let (forget, theirs) = CALLS.wait();
        forget(code.addr());
        // SAFETY: the call was meant for it.
        unsafe { theirs(code) }
    }
    // SAFETY: this is the type's `tp_dealloc`, which is used only under the GIL.
    unsafe {
        let slot = code_type.as_ptr().byte_add(DEALLOCATOR).cast::<ffi::destructor>();
        if CALLS.set((forget, *slot)).is_ok() {
            *slot = deallocate;
        }
    }
}

/// A name and its value.
pub type Variable<'py> = (String, Bound<'py, PyAny>);

/// A frame that is on a stack.
#[derive(Clone, Copy)]
pub struct RawFrame<'a> {
    interpreter: &'a Interpreter,
    address: usize,
    thread_bound: PhantomData<*const ()>,
}

impl RawFrame<'_> {
    #[inline]
    fn field(self, offset: usize) -> usize {
        // SAFETY: the frame is alive, and the offsets are from its layout.
        unsafe { word(self.address, offset) }
    }

    /// No other frame on a stack has this one's.
    #[inline]
    pub fn address(self) -> usize {
        self.address
    }

    /// The address of its code object.
    #[inline]
    pub fn code(self) -> usize {
        self.field(self.interpreter.layout.code) & !TAG_BITS
    }

    /// The address of the instruction that it is at, which lies in its code object.
    #[inline]
    pub fn instruction(self) -> usize {
        self.field(INSTRUCTION)
    }

    /// The address of the object in a local variable, or 0.
    ///
    /// # Safety
    /// The function has that many.
    #[inline]
    pub unsafe fn local(self, index: usize) -> usize {
        self.field(self.interpreter.layout.locals + index * size_of::<usize>()) & !TAG_BITS
    }

    /// The name of the class of its first local variable.
    ///
    /// # Safety
    /// The function has one.
    pub unsafe fn class_of_first(self) -> (usize, &'static CStr) {
        // SAFETY: the frame keeps the object alive, and that its class, for as long as the name is used.
        unsafe {
            match self.local(0) {
                0 => (0, c""),
                first => {
                    let class = word(first, TYPE);
                    (class, CStr::from_ptr(ptr::with_exposed_provenance::<c_char>(word(class, TYPE_NAME))))
                }
            }
        }
    }

    fn line(self) -> u32 {
        let offset = self.instruction().wrapping_sub(self.code() + self.interpreter.bytecode);
        // SAFETY: this only reads the code's table of lines, and takes any offset.
        unsafe { PyCode_Addr2Line(object(self.code()), offset as c_int) }.max(0) as u32
    }

    /// Whether it is a frame of Python's `import`. Most files are told by their first character.
    pub fn is_import(self) -> bool {
        // SAFETY: a code object's file is a string that never changes.
        let is_special = unsafe {
            let file = object(word(self.code(), self.interpreter.file));
            ffi::PyUnicode_GetLength(file) > 0 && ffi::PyUnicode_ReadChar(file, 0) == u32::from(b'<')
        };
        is_special && self.describe().is_import()
    }

    /// Its function, file and line.
    pub fn describe(self) -> Frame {
        // SAFETY: a code object's names are strings that never change.
        let text = |offset| unsafe { read_text(object(word(self.code(), offset))) };
        Frame::python(&text(self.interpreter.name), &text(self.interpreter.file), self.line())
    }

    /// Its globals, and its local variables that are set, by name.
    pub fn variables(self, py: Python<'_>) -> PyResult<(Bound<'_, PyAny>, Vec<Variable<'_>>)> {
        // SAFETY: the frame keeps these objects alive, and has a local variable for each name.
        unsafe {
            let borrow = |address| Bound::from_borrowed_ptr_or_opt(py, object(address));
            let code = Bound::from_borrowed_ptr(py, object(self.code()));
            // An argument that is a cell has one place, in the first list.
            let mut names: Vec<Bound<'_, PyAny>> = Vec::new();
            for list in ["co_varnames", "co_cellvars", "co_freevars"] {
                for name in code.getattr(list)?.cast_into::<PyTuple>()? {
                    if list != "co_cellvars" || !names.iter().any(|known| text_of(known) == text_of(&name)) {
                        names.push(name);
                    }
                }
            }
            let locals =
                names.iter().enumerate().filter_map(|(at, name)| text_of(name).zip(borrow(self.local(at))));
            Ok((
                Bound::from_borrowed_ptr(py, object(self.field(self.interpreter.layout.globals))),
                locals.collect(),
            ))
        }
    }
}
