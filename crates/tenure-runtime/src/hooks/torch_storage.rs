//! The start of PyTorch's `c10::StorageImpl`, which owns the memory of its tensors.

use std::ffi::c_void;

/// The offset in a `c10::TensorImpl` of the pointer to its storage.
pub const IN_TENSOR: usize = 16;

pub type Deleter = unsafe extern "C-unwind" fn(context: *mut c_void);

#[repr(C)]
pub struct Storage {
    _methods_and_references: [usize; 2],
    pub data: usize,
    pub deleter: Deleter,
    /// The deleter is called unless this is null.
    pub context: *mut c_void,
    _device: usize,
    /// Negative if it is symbolic.
    pub bytes: i64,
    _is_symbolic: bool,
    pub is_resizable: bool,
}
