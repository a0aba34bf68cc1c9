//! The tests' own calls to the driver, which owe nothing to tenure's.

use std::ffi::{CStr, CString, c_void};

use tenure::Stream;
use tenure_stand_in::on_hardware;

/// Calls a function whose parameters all fit in words.
pub fn call<const N: usize>(name: &str, arguments: [usize; N]) -> usize {
    let [a, b, c, d] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let function = libc::dlsym(library, CString::new(name).unwrap().as_ptr());
        assert!(!library.is_null() && !function.is_null(), "{name}");
        std::mem::transmute::<*mut c_void, extern "C" fn(usize, usize, usize, usize) -> usize>(function)(
            a, b, c, d,
        )
    }
}

#[track_caller]
pub fn succeed<const N: usize>(name: &str, arguments: [usize; N]) {
    assert_eq!(call(name, arguments) as u32, 0, "{name}");
}

/// The result of a function that gives one through its first parameter.
#[track_caller]
pub fn get<const N: usize>(name: &str, arguments: [usize; N]) -> usize {
    let mut result = 0usize;
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    succeed(name, [(&raw mut result).expose_provenance(), argument(0), argument(1), argument(2)]);
    result
}

pub fn make_current(device: usize) -> usize {
    succeed("cuInit", [0]);
    let context = get("cuDevicePrimaryCtxRetain", [device]);
    succeed("cuCtxPushCurrent_v2", [context]);
    context
}

pub fn current_context() -> usize {
    get("cuCtxGetCurrent", [])
}

/// Holds back the work that is queued next. The stand-in's streams are always stalled.
pub fn stall(stream: &Stream) {
    extern "C" fn sleep(_: *mut c_void) {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    if on_hardware() {
        succeed("cuLaunchHostFunc", [stream.handle().addr(), (sleep as *const ()).addr()]);
    }
}

pub fn finish(stream: &Stream) {
    succeed("cuStreamSynchronize", [stream.handle().addr()]);
}

/// Lets every stream of the current context run, destroyed ones too.
pub fn finish_all() {
    call(if on_hardware() { "cuCtxSynchronize" } else { "stand_in_run_all" }, []);
}

/// On the stand-in: the calls so far to functions whose names contain one of `parts`.
pub fn calls(parts: &[&CStr]) -> usize {
    parts.iter().map(|part| call("stand_in_calls", [part.as_ptr().expose_provenance()])).sum()
}

/// On the stand-in: the bytes in use on a device, or with −1 the pinned ones.
pub fn used(device: isize) -> usize {
    call("stand_in_used", [device as usize])
}
