//! A share of some memory, with a type and a shape for those who take it without a copy.

mod alias;
mod dlpack;
mod element;
mod pointers;
mod protocol;
mod torch;

use std::ffi::c_int;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tenure::SharedBuffer;

use crate::errors::OrRaise;
use crate::stream::Stream;
use crate::transfer::{self, Target};
use element::{BYTE, ELEMENTS, Element};

const MAX_DIMENSIONS: usize = 64;

/// A share of some memory, with the buffer protocol and DLPack. Only `copy_from` copies.
#[pyclass(frozen, module = "tenure")]
#[derive(Clone)]
pub struct Buffer {
    /// Python writes to it through its address, so Rust never takes a slice of it.
    pub memory: SharedBuffer,
    pub writable: bool,
    element: &'static Element,
    /// The values lie in C order, and fill the memory exactly.
    shape: Vec<isize>,
}

/// The bytes in a shape; `None` if it is negative or overflows.
fn bytes_in(shape: &[isize], element: &Element) -> Option<usize> {
    let product = |bytes: isize, &length: &isize| bytes.checked_mul(length.max(1)).filter(|_| length >= 0);
    let bytes =
        shape.iter().try_fold(element.bytes as isize, product).filter(|_| shape.len() <= MAX_DIMENSIONS)?;
    Some(if shape.contains(&0) { 0 } else { bytes as usize })
}

/// The strides of C order, in multiples of `unit`.
fn strides(shape: &[isize], unit: isize) -> Vec<isize> {
    (0..shape.len())
        .map(|axis| shape[axis + 1..].iter().map(|&length| length.max(1)).product::<isize>() * unit)
        .collect()
}

impl Buffer {
    pub fn of_bytes(memory: SharedBuffer, writable: bool) -> Self {
        Self { shape: vec![memory.size() as isize], memory, writable, element: BYTE }
    }

    pub fn as_target(&self) -> Target<'_> {
        Target { memory: &self.memory, writable: self.writable }
    }
}

#[pymethods]
impl Buffer {
    /// The bytes of a contiguous object that has the buffer protocol. Objects and pointers are refused.
    #[staticmethod]
    fn adopt(owner: &Bound<'_, PyAny>) -> PyResult<Self> {
        protocol::import(owner)
    }

    /// A contiguous tensor, with its type and shape.
    #[staticmethod]
    fn from_dlpack(tensor: &Bound<'_, PyAny>) -> PyResult<Self> {
        let buffer = dlpack::import(tensor)?;
        transfer::note_producer(&buffer.memory).map(|()| buffer)
    }

    /// The same memory as values such as "float32", in a shape that fills it.
    #[pyo3(signature = (dtype, shape = None))]
    fn view(&self, dtype: &str, shape: Option<Vec<isize>>) -> PyResult<Self> {
        let Some(element) = ELEMENTS.iter().find(|element| element.name == dtype) else {
            let names: Vec<_> = ELEMENTS.iter().map(|element| element.name).collect();
            return Err(PyValueError::new_err(format!(
                "no type is named {dtype:?}: expected one of {}",
                names.join(", ")
            )));
        };
        let shape = shape.unwrap_or_else(|| vec![(self.size() / element.bytes) as isize]);
        if bytes_in(&shape, element) != Some(self.size()) {
            return Err(PyValueError::new_err(format!(
                "{dtype} in the shape {shape:?} does not fill {} bytes",
                self.size()
            )));
        }
        if !self.address().is_multiple_of(element.bytes.min(8)) {
            return Err(PyValueError::new_err(format!("{:#x} is not aligned for {dtype}", self.address())));
        }
        Ok(Self { element, shape, ..self.clone() })
    }

    /// A range of the bytes.
    fn slice(&self, start: usize, stop: usize) -> PyResult<Self> {
        Ok(Self::of_bytes(self.memory.slice(start..stop).or_raise()?, self.writable))
    }

    /// Keep the memory from reuse until the work that is on the stream when it is freed has run.
    fn mark_used_by(&self, stream: &Stream) {
        self.memory.mark_used_by(&stream.0);
    }

    /// Copy from a buffer of the same size in any place, and wait for that.
    fn copy_from(&self, py: Python<'_>, source: &Self) -> PyResult<()> {
        transfer::copy_now(py, self.as_target(), &source.memory)
    }

    /// Repeat the bytes over the buffer, in any place, and wait for that.
    fn fill(&self, py: Python<'_>, pattern: &[u8]) -> PyResult<()> {
        transfer::fill_now(py, self.as_target(), pattern)
    }

    /// The first byte's address, in the buffer's place.
    #[getter]
    fn address(&self) -> usize {
        self.memory.address().expose_provenance().get()
    }

    /// The bytes that were asked for, or that a slice covers.
    #[getter]
    fn size(&self) -> usize {
        self.memory.size()
    }

    /// The bytes that this share keeps allocated.
    #[getter]
    fn allocated_size(&self) -> usize {
        self.memory.allocated_size()
    }

    /// Where the memory lies: "host", "pinned", or a device such as "device 0".
    #[getter]
    fn place(&self) -> String {
        self.memory.place().to_string()
    }

    /// Whether writing is refused.
    #[getter]
    fn readonly(&self) -> bool {
        !self.writable
    }

    /// The type of its values. It is "uint8" until `view` gives another.
    #[getter]
    fn dtype(&self) -> &str {
        self.element.name
    }

    /// The shape of its values, in C order.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        transfer::hand_to_consumer(py, &self.memory, stream)?;
        dlpack::export(py, self, max_version.is_some_and(|(major, _)| major >= 1), dl_device, copy)
    }

    fn __dlpack_device__(&self) -> PyResult<(i32, i32)> {
        dlpack::device(self)
    }

    #[allow(unsafe_code)]
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut pyo3::ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: Python passes a view to fill in.
        unsafe { protocol::export(this, view, flags) }
    }

    #[allow(unsafe_code)]
    unsafe fn __releasebuffer__(&self, view: *mut pyo3::ffi::Py_buffer) {
        // SAFETY: Python passes a view that was filled in above, once.
        unsafe { protocol::release(view) }
    }

    fn __repr__(&self) -> String {
        format!(
            "<tenure.Buffer of {} {:?} at {:#x}, {}>",
            self.element.name,
            self.shape,
            self.address(),
            self.place()
        )
    }
}
