//! Which thread has the GIL, and which wait for it, seen from one that does not.
#![allow(unsafe_code)]

use std::ops::Range;

use pyo3::Python;
use tenure_os::{linkage, peek};

const WORD: usize = size_of::<usize>();

type Holder = unsafe extern "C" fn() -> usize;

/// The addresses of the interpreter's own locks. A thread that queues for the GIL waits on one of them.
pub fn locks() -> Range<usize> {
    let start = linkage::global(c"_PyRuntime").map_or(0, |runtime| runtime.addr().get());
    start..start + linkage::size_of_symbol(start)
}

#[derive(Clone, Copy)]
pub enum Gil {
    /// Up to 3.11, a function returns its state.
    Holder(Holder),
    /// The offset of `_status` in a thread's state.
    Flag(usize),
}

impl Gil {
    /// `None` unless it reads right for the calling thread, which has this state.
    pub fn find(py: Python<'_>, thread: usize) -> Option<Self> {
        let found = match py.version_info().minor {
            // SAFETY: that is the function's type.
            ..=11 => Self::Holder(unsafe {
                std::mem::transmute::<std::ptr::NonNull<_>, Holder>(linkage::global(
                    c"_PyThreadState_UncheckedGet",
                )?)
            }),
            12 => Self::Flag(3 * WORD),
            _ => Self::Flag(4 * WORD),
        };
        (found.is_with(thread) && !py.detach(|| found.is_with(thread))).then_some(found)
    }

    pub fn is_with(self, thread: usize) -> bool {
        const ACTIVE: usize = 1 << 4;
        match self {
            // SAFETY: it only loads a pointer, on any thread.
            Self::Holder(holder) => thread == unsafe { holder() },
            Self::Flag(offset) => peek::word(thread.wrapping_add(offset)).is_some_and(|it| it & ACTIVE != 0),
        }
    }
}
