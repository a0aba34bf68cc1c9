//! What Python does when the job runs out of room: it collects garbage, and then raises `MemoryError`.
//!
//! Both need the GIL, which an allocator can seldom take safely. So a thread of their own does them. Finalizers run there,
//! as they may on any of Python's threads, so it shares the program's descriptors.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use tenure_os::linkage;
use tenure_os::pace::Pace;
use tenure_os::per_process::PerProcess;
use tenure_os::worker::{Paused, Shift, Worker};
use tenure_runtime::job::Job;
use tenure_runtime::pressure::{self, Program, Share, Subject};
use tenure_runtime::{heap, ram};

use crate::errors::OrRaise;
use crate::pool::default_pool;
use crate::profile::{self, Threads};

/// How long an allocation waits for a collection. The GIL's holder may be waiting for that very allocation.
const PATIENCE: Duration = Duration::from_secs(3);
/// A collection that nothing waits for pauses this many times as long as it took.
const PAUSE: u32 = 20;
/// An interruption waits this long, so many times, for an import to end.
const IMPORT_WAIT: Duration = Duration::from_micros(200);
const IMPORT_WAITS: u32 = 25;

static COLLECTOR: PerProcess<Worker<()>> = PerProcess::new();
static WANTS_EARLY_COLLECTION: AtomicBool = AtomicBool::new(false);
static WANTS_INTERRUPTION: AtomicBool = AtomicBool::new(false);
static WANTS_RECALL: AtomicBool = AtomicBool::new(false);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
/// How many collections have been waited for, and how many of those are done.
static AWAITED: AtomicU64 = AtomicU64::new(0);
static DONE: AtomicU64 = AtomicU64::new(0);
/// How many errors have reached the program.
static DELIVERED: AtomicU64 = AtomicU64::new(0);
/// The thread that an interruption is on its way to, or 0.
static RECIPIENT: AtomicU64 = AtomicU64::new(0);

type CurrentThread = extern "C" fn() -> *mut ffi::PyThreadState;
static CURRENT_THREAD: OnceLock<Option<CurrentThread>> = OnceLock::new();

unsafe extern "C" {
    fn PyThreadState_SetAsyncExc(thread: c_ulong, class: *mut ffi::PyObject) -> c_int;
    safe fn PyThread_get_thread_ident() -> c_ulong;
}

struct Interpreter;

/// `None` if that is unknown.
fn holds_the_gil() -> Option<bool> {
    // SAFETY: the call needs no GIL.
    let (current, own) = ((*CURRENT_THREAD.get()?)?(), unsafe { ffi::PyGILState_GetThisThreadState() });
    Some(!own.is_null() && current == own)
}

fn wake() -> bool {
    COLLECTOR.with(|collector| (!collector.is_current()).then(|| collector.wake())).flatten().is_some()
}

impl Program for Interpreter {
    fn collect(&self, may_run_code: bool) -> bool {
        match holds_the_gil().filter(|_| !IS_STOPPED.load(SeqCst)) {
            // SAFETY: the GIL is held. The call keeps any exception that is set, and does nothing inside a collection.
            Some(true) if may_run_code => unsafe { ffi::PyGC_Collect() >= 0 },
            Some(false) => {
                let (ticket, deadline) = (AWAITED.fetch_add(1, SeqCst) + 1, Instant::now() + PATIENCE);
                let is_coming = wake();
                while is_coming && DONE.load(SeqCst) < ticket && Instant::now() < deadline {
                    std::thread::sleep(Duration::from_millis(1));
                }
                is_coming
            }
            // The program may try again.
            _ => {
                self.collect_soon();
                false
            }
        }
    }

    fn collect_soon(&self) {
        WANTS_EARLY_COLLECTION.store(true, SeqCst);
        wake();
    }

    fn interrupt(&self) {
        WANTS_INTERRUPTION.store(true, SeqCst);
        wake();
    }

    fn cancel_interruption(&self) {
        DELIVERED.fetch_add(1, SeqCst);
        if RECIPIENT.load(SeqCst) != PyThread_get_thread_ident() {
            return;
        }
        if holds_the_gil() == Some(true) {
            // SAFETY: the GIL is held.
            recall(unsafe { Python::assume_attached() });
        } else {
            WANTS_RECALL.store(true, SeqCst);
            self.collect(false);
        }
    }
}

/// Sends an exception to a thread, unless more than `delivered` errors have arrived by now.
fn send(class: &Bound<'_, PyAny>, thread: c_ulong, delivered: u64) {
    // This comes first, so that a thread that is being refused either sees it or is seen.
    RECIPIENT.store(thread, SeqCst);
    if DELIVERED.load(SeqCst) == delivered {
        // SAFETY: the GIL is held. The call does nothing if that thread has ended.
        unsafe { PyThreadState_SetAsyncExc(thread, class.as_ptr()) };
    }
}

/// Takes back the exception that was sent, if it has not been raised.
fn recall(_: Python<'_>) {
    // SAFETY: the GIL is held. No code runs, since a class is in a cycle and so outlives this reference.
    unsafe { PyThreadState_SetAsyncExc(RECIPIENT.swap(0, SeqCst), std::ptr::null_mut()) };
}

/// `make_error` turns a message into a class of exception that has it.
fn serve(shift: &Shift, pace: &mut Pace, make_error: &Py<PyAny>) -> Result<(), Paused> {
    // SAFETY: the GIL is held.
    let collect = |_: Python<'_>| _ = unsafe { ffi::PyGC_Collect() };
    while !IS_STOPPED.load(SeqCst) {
        if WANTS_INTERRUPTION.load(SeqCst) {
            // The thread that runs while this one waits for the GIL is the one that grows.
            let mut threads = Threads::default();
            threads.likeliest();
            Python::try_attach(|py| {
                let culprit = threads.likeliest();
                collect(py);
                let delivered = DELIVERED.load(SeqCst);
                let class = pressure::shortage().and_then(|reason| make_error.call1(py, (reason,)).ok());
                // Libraries try optional imports on each call, and swallow any error in those.
                let is_importing =
                    |_: &u32| class.is_some() && culprit.as_ref().is_some_and(|it| it.is_importing());
                (0..IMPORT_WAITS)
                    .take_while(is_importing)
                    .for_each(|_| py.detach(|| std::thread::sleep(IMPORT_WAIT)));
                // Those calls may pass the GIL on. If an earlier error has arrived meanwhile, this one would hit its handler.
                if let Some((culprit, class)) = culprit.zip(class) {
                    send(class.bind(py), culprit.id as c_ulong, delivered);
                }
                WANTS_INTERRUPTION.store(false, SeqCst);
            });
        }
        if let awaited = AWAITED.load(SeqCst)
            && awaited > DONE.load(SeqCst)
        {
            Python::try_attach(|py| {
                WANTS_RECALL.swap(false, SeqCst).then(|| recall(py));
                collect(py);
            });
            DONE.store(awaited, SeqCst);
        }
        if WANTS_EARLY_COLLECTION.load(SeqCst) && pace.run(|| Python::try_attach(collect)).is_some() {
            WANTS_EARLY_COLLECTION.store(false, SeqCst);
        }
        shift.sleep(Duration::from_millis(if WANTS_EARLY_COLLECTION.load(SeqCst) { 50 } else { 10_000 }))?;
    }
    Ok(())
}

/// Whether a limit is meant as a share of what the system allows, and not as a size.
#[pyfunction]
pub fn is_share(limit: &str) -> bool {
    Share::is_meant(limit)
}

/// Gives the default pool a size for the job. Returns that in bytes, and the folder.
#[pyfunction]
pub fn set_ram(py: Python<'_>, size: &str, folder: Option<PathBuf>) -> PyResult<(usize, PathBuf)> {
    let (bytes, pool) = (ram::parse(size).map_err(PyValueError::new_err)?, default_pool()?.0);
    py.detach(|| pool.set_ram(Some(bytes), folder.as_deref())).or_raise()?;
    Ok((bytes, pool.spill_stats().map(|stats| stats.folder).unwrap_or_default()))
}

#[pyfunction]
pub fn note_delivery() {
    RECIPIENT.store(0, SeqCst);
    DELIVERED.fetch_add(1, SeqCst);
    pressure::note_delivery();
}

/// Turns the guard on. Returns the most that the pool could ever hold.
#[pyfunction]
pub fn guard(
    py: Python<'_>,
    share: &str,
    folder: PathBuf,
    is_forked: bool,
    make_error: Py<PyAny>,
) -> PyResult<Option<u64>> {
    let (share, job) = (Share::parse("limit", share).map_err(PyValueError::new_err)?, &Job::from_env());
    unguard(py);
    CURRENT_THREAD.get_or_init(|| {
        let found = [c"PyThreadState_GetUnchecked", c"_PyThreadState_UncheckedGet"]
            .into_iter()
            .find_map(linkage::global)?;
        // SAFETY: that is its signature, under either name.
        Some(unsafe { std::mem::transmute::<*mut c_void, CurrentThread>(found.as_ptr()) })
    });
    profile::prepare_interpreter(py);
    heap::listen();
    [&IS_STOPPED, &WANTS_INTERRUPTION].into_iter().for_each(|flag| flag.store(false, SeqCst));
    let mut pace = Pace::new(PAUSE);
    let start = || Worker::spawn("tenure-collect", move |shift| serve(shift, &mut pace, &make_error)).ok();
    job.has_threads.then(start).flatten().into_iter().for_each(|collector| COLLECTOR.set(collector));
    Ok(pressure::start(
        share,
        &Subject { job, folder: &folder, is_forked, program: &Interpreter, on_each_poll: heap::catch_up },
    ))
}

#[pyfunction]
pub fn unguard(py: Python<'_>) {
    IS_STOPPED.store(true, SeqCst);
    py.detach(|| {
        pressure::stop();
        // A finalizer may call this on that very thread.
        COLLECTOR.take().filter(|collector| !collector.is_current()).map(Worker::join);
    });
}
