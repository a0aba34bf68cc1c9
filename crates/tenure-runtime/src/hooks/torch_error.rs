//! Throws `c10::OutOfMemoryError`, which Python sees as `torch.OutOfMemoryError`.
//!
//! Some versions of PyTorch export nothing of that class. It adds nothing to `c10::Error`, and the C++
//! library tells classes apart by name, so this throws a `c10::Error` under a `type_info` of its own.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;

use tenure_os::linkage::import;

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

/// The `type_info` of a class with one base, as the Itanium ABI lays it down.
#[repr(C)]
struct TypeInfo {
    methods: usize,
    name: usize,
    base: usize,
}

struct Thrower {
    kind: TypeInfo,
    construct: unsafe extern "C-unwind" fn(*mut c_void, SourceLocation, *mut CppString),
    new_string: unsafe extern "C-unwind" fn(*mut CppString, *const c_char, *const u8),
    drop_string: unsafe extern "C" fn(*mut CppString),
    allocate: unsafe extern "C" fn(usize) -> *mut c_void,
    throw: unsafe extern "C-unwind" fn(*mut c_void, *const TypeInfo, *const c_void) -> !,
}

static THROWER: OnceLock<Thrower> = OnceLock::new();

/// A hook must not be installed unless this succeeds. The error names what is missing.
pub fn prepare() -> Result<(), String> {
    // SAFETY: each function's name spells out its signature, or the ABI does. A string that is passed by
    // value is passed by address. A table's methods come after two words.
    let thrower = unsafe {
        Thrower {
            kind: TypeInfo {
                methods: import::<usize>(CPP, c"_ZTVN10__cxxabiv120__si_class_type_infoE")?
                    + size_of::<[usize; 2]>(),
                name: c"N3c1016OutOfMemoryErrorE".as_ptr().expose_provenance(),
                base: import(TORCH, c"_ZTIN3c105ErrorE")?,
            },
            construct: import(
                TORCH,
                c"_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
            )?,
            new_string: import(CPP, c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEC1EPKcRKS3_")?,
            drop_string: import(CPP, c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev")?,
            allocate: import(CPP, c"__cxa_allocate_exception")?,
            throw: import(CPP, c"__cxa_throw")?,
        }
    };
    THROWER.get_or_init(|| thrower);
    Ok(())
}

/// Each frame up to the C++ caller must allow unwinding.
#[cold]
pub fn out_of_memory(message: String) -> ! {
    let (message, thrower) = (CString::new(message).unwrap_or_default(), THROWER.wait());
    // SAFETY: the string is the caller's to destroy, and the class's first virtual function is its destructor.
    unsafe {
        let (exception, mut text) = ((thrower.allocate)(ROOM), CppString::default());
        (thrower.new_string)(&raw mut text, message.as_ptr(), &0);
        let location = SourceLocation { function: c"allocate".as_ptr(), file: c"tenure".as_ptr(), line: 0 };
        (thrower.construct)(exception, location, &raw mut text);
        (thrower.drop_string)(&raw mut text);
        (thrower.throw)(exception, &thrower.kind, exception.cast::<*const *const c_void>().read().read())
    }
}
