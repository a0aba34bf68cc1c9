//! Puts the pools' handlers for `fork` before every other library's, so that they lock last and open first.
//!
//! A library's handler takes its own lock, and the thread that holds that may be waiting for `malloc`. glibc's `malloc` is
//! locked last for the same reason.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

use tenure_os::fork::{self, Handlers};
use tenure_os::linkage;
use tenure_runtime::heap::Functions;

use crate::routing;

type Handler = Option<extern "C" fn()>;

/// Those of the wheel's runtime.
static GUEST: OnceLock<Handlers> = OnceLock::new();
/// From then on `pthread_atfork` does not ask the linker, whose lock a constructor may hold while it waits for the caller.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

// The recursive lock on glibc's list of streams.
unsafe extern "C" {
    safe fn _IO_list_lock();
    safe fn _IO_list_unlock();
    safe fn _IO_list_resetlock();
}

extern "C" fn call_guest<const INDEX: usize>() {
    GUEST.get().inspect(|handlers| handlers[INDEX]());
}

fn register(before: Handler, in_parent: Handler, in_child: Handler, module: *mut c_void) -> c_int {
    type Register = extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;
    static THEIRS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: that is its signature in glibc, and null is `None`.
    let theirs: Option<Register> = unsafe {
        if THEIRS.load(SeqCst).is_null() {
            THEIRS.store(libc::dlsym(libc::RTLD_NEXT, c"__register_atfork".as_ptr()), SeqCst);
        }
        std::mem::transmute(THEIRS.load(SeqCst))
    };
    theirs.map_or(libc::ENOMEM, |theirs| theirs(before, in_parent, in_child, module))
}

pub fn install() {
    let Some(next) = routing::next().filter(|_| !HAS_BEGUN.swap(true, SeqCst)) else { return };
    // The pools call the other allocator under their locks, so its handlers must come first. Its first call installs them.
    // SAFETY: the block is new.
    unsafe { (next.free)((next.malloc)(1)) };
    let add = |[before, in_parent, in_child]: Handlers| {
        _ = register(Some(before), Some(in_parent), Some(in_child), std::ptr::null_mut())
    };
    fork::install_by(add);
    add([call_guest::<0>, call_guest::<1>, call_guest::<2>]);
    // `fork` would take this lock after ours, and its holder may wait for a stream whose holder is allocating.
    add([_IO_list_lock, _IO_list_unlock, _IO_list_resetlock]);
}

/// What `pthread_atfork` calls.
#[unsafe(no_mangle)]
extern "C" fn __register_atfork(
    before: Handler,
    in_parent: Handler,
    in_child: Handler,
    module: *mut c_void,
) -> c_int {
    let handler =
        before.or(in_parent).or(in_child).map_or(std::ptr::null(), |handler| handler as *const c_void);
    let is_the_allocators = |next: &Functions| linkage::share_a_module(handler, next.malloc as *const c_void);
    if !HAS_BEGUN.load(SeqCst) && !routing::next().is_some_and(is_the_allocators) {
        install();
    }
    register(before, in_parent, in_child, module)
}

/// See [`linkage::AT_FORK`]. A second copy of the wheel takes the ordinary way.
#[unsafe(no_mangle)]
extern "C" fn tenure_at_fork_1(handlers: &Handlers) {
    install();
    if let Err([before, in_parent, in_child]) = GUEST.set(*handlers) {
        register(Some(before), Some(in_parent), Some(in_child), std::ptr::null_mut());
    }
}
