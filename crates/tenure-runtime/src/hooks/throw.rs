//! Throws a C++ exception, which is how PyTorch and ONNX Runtime expect an allocator to fail.
//!
//! The C++ library that they have loaded does it for us, so we need no C++ of our own.

use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;

use tenure_os::linkage;

type Throw = unsafe extern "C-unwind" fn(message: *const c_char) -> !;

static THROW: OnceLock<Throw> = OnceLock::new();

/// A hook must not be installed unless this succeeds.
pub fn prepare() -> Result<(), String> {
    // `std::__throw_runtime_error(const char *)`
    let found = linkage::lookup(c"libstdc++.so.6", c"_ZSt21__throw_runtime_errorPKc");
    let found = found.ok_or("it does not use libstdc++")?;
    // SAFETY: the symbol's name spells out this signature.
    THROW.get_or_init(|| unsafe { std::mem::transmute::<*mut c_void, Throw>(found.as_ptr()) });
    Ok(())
}

/// Throws `std::runtime_error`. Each frame up to the C++ caller must allow unwinding.
#[cold]
pub fn runtime_error(message: String) -> ! {
    let (message, throw) = (CString::new(message).unwrap_or_default(), THROW.wait());
    // SAFETY: it is a C string, which the exception copies.
    unsafe { throw(message.as_ptr()) }
}
