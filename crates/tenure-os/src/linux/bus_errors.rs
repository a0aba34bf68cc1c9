//! Survives a store into a mapped file that has been truncated, or that the disk cannot back.
//!
//! Such a store raises `SIGBUS`. The handler puts plain memory in the mapping's place, so that the store can
//! finish. Any other `SIGBUS` goes where it would have gone.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};
use std::{mem, ptr};

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// `faulthandler` and PyTorch's workers put their handlers over ours, and ours must then go on top again. Theirs
/// may pass the signal to the one that it replaced. So each of ours is another function, lest the chain loop.
const HANDLERS: [Handler; 6] = [handle::<0>, handle::<1>, handle::<2>, handle::<3>, handle::<4>, handle::<5>];
/// What each of ours replaces.
static REPLACED: [OnceLock<libc::sigaction>; HANDLERS.len()] = [const { OnceLock::new() }; HANDLERS.len()];

/// The thread that is storing, or 0; its mapping; and whether that has been replaced.
static THREAD: AtomicUsize = AtomicUsize::new(0);
static START: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
static LENGTH: AtomicUsize = AtomicUsize::new(0);
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);

static FIRST_LOOK: OnceLock<fn(usize)> = OnceLock::new();

/// Shows a function the address of each fault, before the program's handler gets it.
pub fn show_faults_to(look: fn(usize)) {
    let _ = FIRST_LOOK.set(look);
}

/// Makes sure that the signal reaches our handler first, on this thread. It costs two system calls.
pub fn intercept() {
    // SAFETY: zeroed sets and actions are valid, and the handlers make only calls that are safe in one.
    unsafe {
        let (mut signals, mut current): (libc::sigset_t, libc::sigaction) = mem::zeroed();
        // A fault ends the process at once where its signal is blocked.
        libc::sigaddset(&mut signals, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, ptr::null_mut());
        libc::sigaction(libc::SIGBUS, ptr::null(), &mut current);
        if HANDLERS.iter().any(|&ours| ours as usize == current.sa_sigaction) {
            return;
        }
        let suits = |slot: &OnceLock<libc::sigaction>| {
            slot.get_or_init(|| current).sa_sigaction == current.sa_sigaction
        };
        if let Some(index) = REPLACED.iter().position(suits) {
            let mut ours: libc::sigaction = mem::zeroed();
            ours.sa_sigaction = HANDLERS[index] as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
            libc::sigaction(libc::SIGBUS, &ours, ptr::null_mut());
        }
    }
}

/// Runs `store`, and returns false if the mapping has lost its file meanwhile.
///
/// # Safety
/// The range is a whole mapping of the caller's, whose contents nothing relies on. Callers take turns.
#[inline]
pub unsafe fn survive(start: NonNull<u8>, length: usize, store: impl FnOnce()) -> bool {
    START.store(start.as_ptr(), Relaxed);
    LENGTH.store(length, Relaxed);
    HAS_FAULTED.store(false, Relaxed);
    compiler_fence(SeqCst);
    THREAD.store(this_thread(), Relaxed);
    compiler_fence(SeqCst);
    store();
    compiler_fence(SeqCst);
    THREAD.store(0, Relaxed);
    !HAS_FAULTED.load(Relaxed)
}

#[inline]
fn this_thread() -> usize {
    // SAFETY: the call only reads a register.
    unsafe { libc::pthread_self() as usize }
}

extern "C" fn handle<const INDEX: usize>(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // The thread tells whose fault it is. The address would not: `faulthandler` raises the signal again without it.
    if THREAD.load(Relaxed) == this_thread() && replace_mapping() {
        return HAS_FAULTED.store(true, Relaxed);
    }
    let Some(theirs) = REPLACED[INDEX].get() else { return };
    // SAFETY: the flags say which form their handler has, and `info` is the kernel's.
    unsafe {
        if let Some(look) = FIRST_LOOK.get().filter(|_| (*info).si_code > libc::SI_USER) {
            look((*info).si_addr().addr());
        }
        match theirs.sa_sigaction {
            libc::SIG_IGN if (*info).si_code <= libc::SI_USER => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            handler if theirs.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

fn replace_mapping() -> bool {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
    // SAFETY: the promise of the caller of `survive`, which this thread is inside.
    unsafe {
        libc::mmap(START.load(Relaxed).cast(), LENGTH.load(Relaxed), access, flags, -1, 0) != libc::MAP_FAILED
    }
}
