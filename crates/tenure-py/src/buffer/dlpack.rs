//! DLPack, in both directions, with and without a version.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use tenure::{Place, SharedBuffer};

use super::element::ELEMENTS;
use super::torch::Lender;
use super::{Buffer, MAX_DIMENSIONS, bytes_in, strides};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const READ_ONLY: u64 = 1;

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In values. Null means C order.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// A tensor with its deleter.
trait Managed: Sized + 'static {
    /// The name of a capsule that has one, and of one whose tensor has been taken.
    const NAMES: [&CStr; 2];

    fn new(tensor: Tensor, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
    /// The tensor and its flags, unless the version is unknown.
    fn parts(&self) -> Option<(&Tensor, u64)>;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for Unversioned {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, _: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { tensor, context: ptr::null_mut(), deleter: Some(deleter) }
    }

    fn parts(&self) -> Option<(&Tensor, u64)> {
        Some((&self.tensor, 0))
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { version: [1, 0], context: ptr::null_mut(), deleter: Some(deleter), flags, tensor }
    }

    fn parts(&self) -> Option<(&Tensor, u64)> {
        (self.version[0] == 1).then_some((&self.tensor, self.flags))
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// A managed tensor that is ours to delete.
struct Owned<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter.
unsafe impl<M: Managed> Send for Owned<M> {}

impl<M: Managed> Drop for Owned<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is alive until this, the only call of its deleter.
        unsafe { self.0.as_ref().deleter().map(|delete| delete(self.0.as_ptr())) };
    }
}

/// Our managed tensor, first, and what it points to.
#[repr(C)]
struct Exported<M> {
    managed: M,
    _kept: (SharedBuffer, [Vec<i64>; 2]),
}

pub fn device(buffer: &Buffer) -> PyResult<(i32, i32)> {
    match buffer.memory.place() {
        Place::Host => Ok((CPU, 0)),
        Place::Pinned => Ok((PINNED, 0)),
        Place::Device(number) => Ok((CUDA, number as i32)),
        place => Err(PyBufferError::new_err(format!("the memory of {place} cannot be exported"))),
    }
}

pub fn export<'py>(
    py: Python<'py>,
    buffer: &Buffer,
    versioned: bool,
    wanted_device: Option<(i32, i32)>,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let own = device(buffer)?;
    // PyTorch refuses pinned memory, which is the CPU's too, so it is called that unless it is asked for.
    let device = if own.0 == PINNED && wanted_device != Some(own) { (CPU, 0) } else { own };
    if copy == Some(true) || wanted_device.is_some_and(|wanted| wanted != device) {
        return Err(PyBufferError::new_err("a buffer is exported only where it is, without a copy"));
    }
    match versioned {
        true => capsule::<Versioned>(py, buffer, device),
        false if buffer.writable => capsule::<Unversioned>(py, buffer, device),
        false => Err(PyBufferError::new_err("a read-only buffer needs DLPack 1.0 or later")),
    }
}

fn capsule<'py, M: Managed>(
    py: Python<'py>,
    buffer: &Buffer,
    device: (i32, i32),
) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C" fn delete<M>(managed: *mut M) {
        // SAFETY: it is the first field of the box made below.
        drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
    }
    unsafe extern "C" fn drop_if_not_taken<M: Managed>(capsule: *mut ffi::PyObject) {
        // SAFETY: Python passes the capsule, and holds the interpreter.
        drop(unsafe { peek::<M>(capsule) }.map(Owned));
    }
    let [shape, strides] = [buffer.shape.clone(), strides(&buffer.shape, 1)]
        .map(|list| list.into_iter().map(|item| item as i64).collect::<Vec<_>>());
    let tensor = Tensor {
        data: buffer.memory.address().as_ptr().cast(),
        device: device.into(),
        dimensions: shape.len() as i32,
        code: buffer.element.code,
        bits: (buffer.element.bytes * 8) as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let managed = M::new(tensor, if buffer.writable { 0 } else { READ_ONLY }, delete::<M>);
    let exported = Box::new(Exported { managed, _kept: (buffer.memory.clone(), [shape, strides]) });
    let owned = Owned(NonNull::from(Box::leak(exported)).cast::<M>());
    // SAFETY: the name is static, and the capsule takes over the tensor if it is made.
    let capsule = unsafe {
        let capsule =
            ffi::PyCapsule_New(owned.0.as_ptr().cast(), M::NAMES[0].as_ptr(), Some(drop_if_not_taken::<M>));
        Bound::from_owned_ptr_or_err(py, capsule)?
    };
    std::mem::forget(owned);
    Ok(capsule)
}

/// The tensor of a capsule of this kind, if it has not been taken.
///
/// # Safety
/// `capsule` is an object, and the interpreter is held.
unsafe fn peek<M: Managed>(capsule: *mut ffi::PyObject) -> Option<NonNull<M>> {
    let name = M::NAMES[0].as_ptr();
    // SAFETY: the first call checks the object's type and name.
    unsafe {
        NonNull::new(
            (ffi::PyCapsule_IsValid(capsule, name) == 1)
                .then(|| ffi::PyCapsule_GetPointer(capsule, name))?
                .cast(),
        )
    }
}

pub fn import(tensor: &Bound<'_, PyAny>) -> PyResult<Buffer> {
    let options = [("max_version", (1, 0))].into_py_dict(tensor.py())?;
    let capsule = match tensor.call_method("__dlpack__", (), Some(&options)) {
        Err(error) if error.is_instance_of::<PyTypeError>(tensor.py()) => {
            tensor.call_method0("__dlpack__")?
        }
        capsule => capsule?,
    };
    // Only this tells pinned memory from the CPU's other memory.
    let device = tensor.call_method0("__dlpack_device__").and_then(|it| it.extract::<(i32, i32)>());
    let is_pinned = device.is_ok_and(|(kind, _)| kind == PINNED);
    let lender = Lender::of(tensor)?;
    let buffer = match take::<Versioned>(&capsule) {
        Some(owned) => adopt(owned, is_pinned, lender),
        None => take::<Unversioned>(&capsule)
            .map_or(Err("__dlpack__ gave no unused tensor"), |owned| adopt(owned, is_pinned, lender)),
    };
    buffer.map_err(PyBufferError::new_err)
}

fn take<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<Owned<M>> {
    // SAFETY: renaming the capsule makes its tensor ours, and the name is static.
    unsafe {
        let owned = Owned(peek::<M>(capsule.as_ptr())?);
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr());
        Some(owned)
    }
}

fn adopt<M: Managed>(
    owned: Owned<M>,
    is_pinned: bool,
    lender: Option<Lender<'_>>,
) -> Result<Buffer, &'static str> {
    // SAFETY: the tensor is alive while it is owned.
    let (tensor, flags) =
        unsafe { owned.0.as_ref() }.parts().ok_or("the tensor has an unknown version of DLPack")?;
    let place = match tensor.device {
        [CPU, _] if !is_pinned => Place::Host,
        [CPU | PINNED, _] => Place::Pinned,
        [CUDA, number] => Place::Device(number as u32),
        _ => return Err("the tensor is on an unknown kind of device"),
    };
    let kind = (tensor.code, usize::from(tensor.bits), tensor.lanes);
    let element = ELEMENTS
        .iter()
        .find(|element| (element.code, element.bytes * 8, 1) == kind)
        .ok_or("the tensor's type is unknown")?;
    let dimensions = usize::try_from(tensor.dimensions)
        .ok()
        .filter(|&count| count <= MAX_DIMENSIONS)
        .ok_or("the tensor has too many dimensions")?;
    let read = |list: *const i64| -> Vec<isize> {
        // SAFETY: the shape has a length for each dimension, and so do the strides unless they are null.
        (0..dimensions).map(|axis| unsafe { list.add(axis).read() } as isize).collect()
    };
    let shape = read(tensor.shape);
    let size = bytes_in(&shape, element).ok_or("the tensor's shape is impossible")?;
    if size > 0 && !tensor.strides.is_null() {
        let (theirs, contiguous) = (read(tensor.strides), strides(&shape, 1));
        if (0..dimensions).any(|axis| shape[axis] > 1 && theirs[axis] != contiguous[axis]) {
            return Err("only a contiguous tensor can be adopted");
        }
    }
    let address = NonNull::new(tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize))
        .unwrap_or(NonNull::dangling());
    if size > 0 && tensor.data.is_null() {
        return Err("the tensor has no memory");
    }
    let (address, kept) = match lender.filter(|_| size > 0) {
        Some(lender) => lender.keep(address, size, place)?,
        None => (address, Box::new(()) as _),
    };
    // SAFETY: the owners keep the memory valid, and Rust never takes a slice of it.
    let memory = unsafe { tenure::Buffer::from_raw_parts(address, size, place, (owned, kept)) }.into_shared();
    Ok(Buffer { memory, writable: flags & READ_ONLY == 0, element, shape })
}
