//! The hook for any program: the `malloc` and `mmap` families.
#![allow(unsafe_code)]

mod functions;
mod malloc;
mod mmap;
mod patch;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use tenure_os::{fork, linkage};

use crate::hooks::framework::MALLOC;
use functions::NEXT;
pub use functions::{Block, Functions, HandOver, Link};
pub use malloc::{LARGE, interrupt};
pub use patch::catch_up;

static OURS: Functions = Functions {
    malloc: malloc::malloc,
    calloc: malloc::calloc,
    realloc: malloc::realloc,
    free: malloc::free,
    posix_memalign: malloc::posix_memalign,
    aligned_alloc: malloc::aligned_alloc,
    memalign: malloc::memalign,
    malloc_usable_size: malloc::malloc_usable_size,
    malloc_trim: malloc::malloc_trim,
    mmap: mmap::mmap,
    mmap64: mmap::mmap,
    munmap: mmap::munmap,
    mprotect: mmap::mprotect,
    mremap: mmap::mremap,
};

/// The functions that serve large requests from the pool, and pass the rest on. Every call of the process must reach them.
pub extern "C" fn serve(next: &'static Functions) -> &'static Functions {
    NEXT.set(next);
    malloc::SERVES.store(true, Relaxed);
    MALLOC.note(None);
    &OURS
}

/// From now on, only blocks that were served come back to the pool.
pub fn stop_serving() {
    malloc::SERVES.store(false, Relaxed);
}

fn hand_over() -> Option<HandOver> {
    // SAFETY: that is the function's type.
    linkage::global(linkage::HAND_OVER).map(|function| unsafe { std::mem::transmute(function) })
}

/// Must come before anything else of this copy of the runtime.
pub fn prepare_to_take_over() {
    if let Some(function) = linkage::global(linkage::AT_FORK) {
        // SAFETY: that is the function's type.
        let register: extern "C" fn(&fork::Handlers) = unsafe { std::mem::transmute(function) };
        fork::install_by(|handlers| register(&handlers));
    }
}

/// Takes the process's `malloc` over from the preloaded library, if it has that.
pub fn take_over() {
    if NEXT.get().is_none() {
        MALLOC
            .note(Some("it needs the process to start under `python -m tenure` or `tenure run`".to_owned()));
        hand_over().inspect(|hand_over| hand_over(serve));
    }
}

/// Keeps the preloaded library from serving or recording this process.
pub fn dismiss() {
    extern "C" fn pass_on(next: &'static Functions) -> &'static Functions {
        next
    }
    hand_over().inspect(|hand_over| hand_over(pass_on));
}

/// Makes sure that the limit and the profiler hear of `malloc` and `mmap`, even if the pool cannot serve them.
pub fn listen() {
    static THEIRS: OnceLock<Option<Functions>> = OnceLock::new();
    if !malloc::SERVES.load(Relaxed)
        && let Some(theirs) = THEIRS.get_or_init(patch::find_theirs)
    {
        NEXT.set(theirs);
        patch::start(theirs, &OURS);
    }
}
