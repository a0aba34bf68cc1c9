//! What the frameworks call instead of their own allocators. These run on any thread, without the
//! interpreter, and until the process ends.
#![allow(unsafe_code)]

mod linkage;
mod malloc;
pub mod numpy;
pub mod onnxruntime;
pub mod small_arrays;
pub mod throw;
pub mod torch;
pub mod torch_autograd;
pub mod torch_cuda;
mod torch_error;

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tenure::{Manager, Place, Pool, Request};

pub use self::malloc::trim_malloc;
use crate::stats::FrameworkStats;
use crate::{limit, profile};

pub static FRAMEWORKS: [&Framework; 4] =
    [&numpy::NUMPY, &onnxruntime::ONNXRUNTIME, &torch::TORCH, &torch_cuda::TORCH_CUDA];

const STRIPES: usize = 16;

/// Threads count apart from each other, so that counting does not stop them from scaling.
#[repr(align(128))]
struct Stripe {
    allocations: AtomicU64,
    bytes: AtomicU64,
}

pub struct Framework {
    pub name: &'static str,
    /// `None` until it is imported; then why it is not hooked, if it is not.
    outcome: Mutex<Option<Option<String>>>,
    stripes: [Stripe; STRIPES],
}

impl Framework {
    pub const fn new(name: &'static str) -> Self {
        let stripes =
            [const { Stripe { allocations: AtomicU64::new(0), bytes: AtomicU64::new(0) } }; STRIPES];
        Self { name, outcome: Mutex::new(None), stripes }
    }

    /// An error is the reason, for the framework's exception.
    #[inline]
    fn allocate(
        &self,
        bytes: usize,
        options: impl FnOnce(Request) -> Request,
    ) -> Result<*mut c_void, String> {
        let pool = pool().map_err(|error| error.to_string())?;
        let allocate = || pool.allocate_raw(options(Request::new(bytes))).map_err(|error| error.to_string());
        let block = limit::within(pool, bytes, bytes, allocate).map_err(|reason| refuse(reason, bytes))?;
        profile::allocated(profile::Place::Host, block.addr().get(), bytes);
        Ok(self.count_on_host(block, bytes))
    }

    /// # Safety
    /// The block is the pool's, and nothing uses its old address if this succeeds.
    unsafe fn reallocate(
        &self,
        pool: &Pool,
        block: *mut c_void,
        bytes: usize,
    ) -> Result<*mut c_void, String> {
        let added = bytes.saturating_sub(pool.size_of(block.cast()).unwrap_or(0));
        limit::freeing(block.addr());
        // SAFETY: the caller's promise.
        let reallocate =
            || unsafe { pool.reallocate_raw(block.cast(), bytes) }.map_err(|error| error.to_string());
        let resized =
            profile::resizing(block.addr(), bytes, || limit::within(pool, bytes, added, reallocate));
        Ok(self.count_on_host(resized.map_err(|reason| refuse(reason, bytes))?, added))
    }

    #[inline]
    fn count_on_host(&self, block: NonNull<u8>, bytes: usize) -> *mut c_void {
        let before = self.count(bytes);
        malloc::note_allocation(before, before.wrapping_add(bytes as u64));
        block.as_ptr().cast()
    }

    /// Returns the bytes that this thread had allocated before.
    #[inline]
    fn count(&self, bytes: usize) -> u64 {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: Cell<Option<usize>> = const { Cell::new(None) });
        let index = STRIPE.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed));
        STRIPE.set(Some(index));
        let stripe = &self.stripes[index % STRIPES];
        stripe.allocations.fetch_add(1, Relaxed);
        stripe.bytes.fetch_add(bytes as u64, Relaxed)
    }

    /// The CUDA plug-in is opt-in, and is mentioned only once it has been tried.
    pub fn is_reported(&self) -> bool {
        self.name != torch_cuda::TORCH_CUDA.name || self.outcome.lock().is_ok_and(|outcome| outcome.is_some())
    }

    pub fn reset_counts(&self) {
        self.stripes
            .iter()
            .flat_map(|stripe| [&stripe.allocations, &stripe.bytes])
            .for_each(|count| count.store(0, Relaxed));
    }

    pub fn stats(&self) -> FrameworkStats {
        let outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let reason = outcome.unwrap_or_else(|| Some("not imported under tenure".to_owned()));
        FrameworkStats {
            hooked: reason.is_none(),
            reason,
            allocations: self.stripes.iter().map(|stripe| stripe.allocations.load(Relaxed)).sum(),
            allocated_bytes: self.stripes.iter().map(|stripe| stripe.bytes.load(Relaxed)).sum(),
        }
    }
}

/// Notes that a framework is hooked, or why it is not.
#[pyfunction]
pub fn note_hook(name: &str, reason: Option<String>) {
    if let Some(framework) = FRAMEWORKS.iter().find(|framework| framework.name == name) {
        *framework.outcome.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason);
    }
}

#[inline]
fn pool() -> tenure::Result<&'static Pool> {
    Manager::global().pool(Place::Host)
}

#[cold]
fn refuse(reason: String, bytes: usize) -> String {
    reason + &profile::refused(profile::Place::Host, bytes)
}

/// The pool, if the block is its own. Any other was made before the hook.
#[inline]
fn owner_of(block: *mut c_void) -> Option<&'static Pool> {
    pool().ok().filter(|pool| pool.owns(block.cast()))
}

/// False if the block is not the pool's.
///
/// # Safety
/// Nothing uses the block afterwards.
#[inline]
unsafe fn free(block: *mut c_void) -> bool {
    let Some(pool) = owner_of(block) else { return false };
    profile::freeing(profile::Place::Host, block.addr());
    limit::freeing(block.addr());
    // SAFETY: the caller gives up the block.
    let _ = unsafe { pool.free_raw(block.cast()) };
    true
}
