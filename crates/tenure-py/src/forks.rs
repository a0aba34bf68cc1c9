//! Ends tenure's threads before Python forks, and starts them again afterwards. From 3.12, `os.fork` warns if
//! the process has other threads.
//!
//! Some versions count them after the `after_in_parent` hooks. So a pending call starts them, once
//! `os.fork` has returned.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::iter::successors;
use std::ptr;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use tenure_os::worker::Pause;

use tenure_os::per_process::PerProcess;
use tenure_os::termination;

/// A frame's address, and the instruction that it is at.
type Position = (usize, i64);

/// Each look slows the program, and an event loop that forks in C seems never to return from that call.
const MOST_LOOKS: usize = 200;

/// With the call that forks.
static PAUSE: PerProcess<(Pause, Position)> = PerProcess::new();

pub fn watch(py: Python<'_>) -> PyResult<()> {
    let hooks = [("before", wrap_pyfunction!(before_fork, py)?)].into_py_dict(py)?;
    py.import("posix")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}

#[pyfunction]
fn before_fork(py: Python<'_>) {
    resume();
    // Only the main thread runs pending calls. Any other means that the program has threads of its own.
    let is_main = tenure_os::thread::id() as u32 == std::process::id();
    if let Some(caller) = positions(py).next().filter(|_| is_main) {
        PAUSE.set((py.detach(|| Pause::new(termination::interrupt)), caller));
        resume_later(MOST_LOOKS);
    }
}

fn resume() {
    drop(PAUSE.take());
}

fn resume_later(looks: usize) {
    extern "C" fn pending(looks: *mut c_void) -> c_int {
        // SAFETY: Python makes a pending call with the GIL held.
        let py = unsafe { Python::assume_attached() };
        match PAUSE.with(|(_, caller)| *caller).zip(looks.addr().checked_sub(1)) {
            // This is another hook, or the warning about the program's own threads.
            Some((caller, left)) if positions(py).skip(1).any(|outer| outer == caller) => resume_later(left),
            _ => resume(),
        }
        0
    }
    // SAFETY: the function takes its argument as a number.
    if unsafe { ffi::Py_AddPendingCall(Some(pending), ptr::without_provenance_mut(looks)) } != 0 {
        resume();
    }
}

/// Those of this thread's frames, from the innermost out.
fn positions(py: Python<'_>) -> impl Iterator<Item = Position> {
    // SAFETY: the call returns a borrowed reference, or null.
    let innermost = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) };
    successors(innermost, |frame| frame.getattr("f_back").ok().filter(|outer| !outer.is_none()))
        .filter_map(|frame| Some((frame.as_ptr().addr(), frame.getattr("f_lasti").ok()?.extract().ok()?)))
}
