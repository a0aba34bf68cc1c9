//! Throws `c10::OutOfMemoryError`, which Python sees as `torch.OutOfMemoryError`. PyTorch's own
//! constructor makes it, and the C++ library throws it, as the Itanium ABI lays down.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::transmute_copy;

use super::{linkage, throw};

const TORCH: &CStr = c"libc10.so";
const CPP: &CStr = c"libstdc++.so.6";
/// Several times the size of the class, which has a few strings and pointers.
const ROOM: usize = 2048;

#[repr(C)]
struct SourceLocation {
    function: *const c_char,
    file: *const c_char,
    line: u32,
}

/// A `std::string`. It may point into itself, so it never moves.
type CppString = [usize; 4];

/// # Safety
/// `F` is a pointer of the symbol's type.
unsafe fn symbol<F>(library: &CStr, name: &CStr) -> Option<F> {
    // SAFETY: as the caller says.
    linkage::lookup(library, name).map(|address| unsafe { transmute_copy(&address) })
}

/// Where PyTorch does not export the constructor, this throws `std::runtime_error`.
#[cold]
pub fn out_of_memory(message: String) -> ! {
    let _ = throw_if_exported(&CString::new(&*message).unwrap_or_default());
    throw::runtime_error(message)
}

fn throw_if_exported(message: &CStr) -> Option<()> {
    // SAFETY: each name spells out its signature. A string that is passed by value is passed by
    // address, and is the caller's to destroy. A class's first virtual function here is its destructor.
    unsafe {
        let construct: unsafe extern "C-unwind" fn(*mut c_void, SourceLocation, *mut CppString) = symbol(
            TORCH,
            c"_ZN3c1016OutOfMemoryErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
        )?;
        let kind: *const c_void = symbol(TORCH, c"_ZTIN3c1016OutOfMemoryErrorE")?;
        let new_string: unsafe extern "C-unwind" fn(*mut CppString, *const c_char, *const u8) =
            symbol(CPP, c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEC1EPKcRKS3_")?;
        let drop_string: unsafe extern "C" fn(*mut CppString) =
            symbol(CPP, c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev")?;
        let allocate: unsafe extern "C" fn(usize) -> *mut c_void = symbol(CPP, c"__cxa_allocate_exception")?;
        let throw: unsafe extern "C-unwind" fn(*mut c_void, *const c_void, *const c_void) -> ! =
            symbol(CPP, c"__cxa_throw")?;

        let (exception, mut text) = (allocate(ROOM), CppString::default());
        new_string(&raw mut text, message.as_ptr(), &0);
        let location = SourceLocation { function: c"allocate".as_ptr(), file: c"tenure".as_ptr(), line: 0 };
        construct(exception, location, &raw mut text);
        drop_string(&raw mut text);
        throw(exception, kind, exception.cast::<*const *const c_void>().read().read())
    }
}
