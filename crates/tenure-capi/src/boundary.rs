//! Turns errors and panics into statuses, and C's pointers into handles.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};

use tenure::{Error, plan};

/// How a call ended. Later releases may add values.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum tenure_status {
    /// It succeeded.
    TENURE_OK = 0,
    /// The pool's limit was reached, or its back end had no memory.
    TENURE_OUT_OF_MEMORY = 1,
    /// A handle was null, or a size, alignment or setting was bad.
    TENURE_INVALID_ARGUMENT = 2,
    /// The address is null, foreign, interior or already freed.
    TENURE_UNKNOWN_ADDRESS = 3,
    /// Anything else.
    TENURE_FAILED = 4,
    /// It is proved that no plan fits the capacity.
    TENURE_IMPOSSIBLE = 5,
    /// Time ran out before a plan was found to fit, or before an arena was free.
    TENURE_TIMED_OUT = 6,
    /// The CUDA driver is missing or too old, or has no such device.
    TENURE_NO_DEVICE = 7,
}

pub struct Failure {
    pub status: tenure_status,
    pub message: String,
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { status: tenure_status::TENURE_INVALID_ARGUMENT, message: message.into() }
    }

    pub fn other(message: impl ToString) -> Self {
        Self { status: tenure_status::TENURE_FAILED, message: message.to_string() }
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let status = match error {
            Error::OutOfMemory(_) => tenure_status::TENURE_OUT_OF_MEMORY,
            Error::UnknownAddress(_) => tenure_status::TENURE_UNKNOWN_ADDRESS,
            Error::NoDriver(_) | Error::OldDriver { .. } | Error::NoDevice { .. } => {
                tenure_status::TENURE_NO_DEVICE
            }
            Error::Backend(_) | Error::Spill(_) => tenure_status::TENURE_FAILED,
            _ => tenure_status::TENURE_INVALID_ARGUMENT,
        };
        Self { status, message: error.to_string() }
    }
}

fn planning_status(kind: plan::ErrorKind) -> tenure_status {
    match kind {
        plan::ErrorKind::Impossible { .. } => tenure_status::TENURE_IMPOSSIBLE,
        plan::ErrorKind::NotFound { .. } => tenure_status::TENURE_TIMED_OUT,
        plan::ErrorKind::OutOfMemory => tenure_status::TENURE_OUT_OF_MEMORY,
        _ => tenure_status::TENURE_INVALID_ARGUMENT,
    }
}

impl From<plan::Error> for Failure {
    fn from(error: plan::Error) -> Self {
        Self { status: planning_status(error.kind()), message: error.to_string() }
    }
}

impl From<tenure_model::Error> for Failure {
    fn from(error: tenure_model::Error) -> Self {
        let status = match error.kind() {
            tenure_model::ErrorKind::Planner(kind) => planning_status(kind),
            tenure_model::ErrorKind::Io(std::io::ErrorKind::OutOfMemory) => {
                tenure_status::TENURE_OUT_OF_MEMORY
            }
            tenure_model::ErrorKind::Io(_) => tenure_status::TENURE_FAILED,
            _ => tenure_status::TENURE_INVALID_ARGUMENT,
        };
        Self { status, message: error.to_string() }
    }
}

thread_local! {
    static LAST: RefCell<(tenure_status, CString)> = RefCell::new((tenure_status::TENURE_OK, CString::default()));
}

/// Why this thread's last failed call failed; empty if none has. Valid until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().1.as_ptr()).unwrap_or(c"".as_ptr())
}

/// The status of this thread's last failed call, for functions that return null.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_last_status() -> tenure_status {
    LAST.try_with(|last| last.borrow().0).unwrap_or(tenure_status::TENURE_FAILED)
}

#[cold]
fn remember(Failure { status, message }: Failure) -> tenure_status {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    let _ = LAST.try_with(|last| last.replace((status, message)));
    status
}

/// Runs the body of a C function. No panic gets past this.
#[inline(always)]
pub fn guard<T>(body: impl FnOnce() -> Result<T, Failure>) -> Result<T, tenure_status> {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    outcome.unwrap_or_else(|_| Err(Failure::other("an internal error in tenure"))).map_err(remember)
}

#[inline(always)]
pub fn status(body: impl FnOnce() -> Result<(), Failure>) -> tenure_status {
    guard(body).err().unwrap_or(tenure_status::TENURE_OK)
}

#[inline(always)]
pub fn block(body: impl FnOnce() -> Result<NonNull<u8>, Failure>) -> *mut c_void {
    guard(body).map_or(ptr::null_mut(), |block| block.as_ptr().cast())
}

pub fn new_handle<T>(body: impl FnOnce() -> Result<T, Failure>) -> *mut T {
    guard(body).map_or(ptr::null_mut(), |value| Box::into_raw(Box::new(value)))
}

/// Takes back a handle from [`new_handle`].
pub fn owned<T>(handle: Option<Box<T>>) -> Result<T, Failure> {
    required(handle).map(|handle| *handle)
}

pub fn destroy<T>(handle: Option<Box<T>>) {
    let _ = guard(|| Ok(handle.map(drop)));
}

#[inline]
pub fn required<T>(pointer: Option<T>) -> Result<T, Failure> {
    pointer.ok_or_else(|| Failure::invalid("a pointer that is needed is null"))
}

/// # Safety
/// `text` is null or a C string that outlives the result.
pub unsafe fn text<'a>(text: *const c_char) -> Result<&'a str, Failure> {
    let text = required(NonNull::new(text.cast_mut()))?;
    // SAFETY: it is a C string.
    unsafe { CStr::from_ptr(text.as_ptr()) }.to_str().map_err(|_| Failure::invalid("a string is not UTF-8"))
}
