//! The library's version. The header gets its macros as it is generated.

use std::ffi::c_char;

/// The version of the library that is loaded, in the form of TENURE_VERSION.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
