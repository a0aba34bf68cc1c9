//! What goes through each hook.

use std::cell::Cell;
use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use tenure::{ByteSize, Pool, Request};
use tenure_os::process::keeping_errno;

use crate::profile::Use;
use crate::{gate, pool, pressure};

pub static MALLOC: Framework = Framework::new("malloc");
pub static NUMPY: Framework = Framework::new("numpy");
pub static ONNXRUNTIME: Framework = Framework::new("onnxruntime");
pub static TORCH: Framework = Framework::new("torch");
pub static TORCH_CUDA: Framework = Framework::new("torch.cuda");
pub static FRAMEWORKS: [&Framework; 5] = [&MALLOC, &NUMPY, &ONNXRUNTIME, &TORCH, &TORCH_CUDA];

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
    const fn new(name: &'static str) -> Self {
        let stripes =
            [const { Stripe { allocations: AtomicU64::new(0), bytes: AtomicU64::new(0) } }; STRIPES];
        Self { name, outcome: Mutex::new(None), stripes }
    }

    /// Allocates a tensor. An error is the reason, for the framework's exception.
    #[inline]
    pub fn allocate(
        &self,
        bytes: usize,
        options: impl FnOnce(Request) -> Request,
    ) -> Result<*mut c_void, String> {
        let pool = pool::get().map_err(|error| error.to_string())?;
        let block = gate::allocate(pool, Use::Tensor, bytes, options(Request::new(bytes)));
        let block = block.map_err(|refusal| gate::explain(refusal, bytes))?;
        self.count_on_host(pool, bytes);
        Ok(block.as_ptr().cast())
    }

    /// # Safety
    /// The block is the pool's, and nothing uses its old address if this succeeds.
    pub unsafe fn reallocate(
        &self,
        pool: &Pool,
        block: *mut c_void,
        bytes: usize,
    ) -> Result<*mut c_void, String> {
        // SAFETY: the caller's promise.
        let resized = unsafe { gate::reallocate(pool, Use::Tensor, block, bytes) };
        let (block, added) = resized.map_err(|refusal| gate::explain(refusal, bytes))?;
        self.count_on_host(pool, added);
        Ok(block.as_ptr().cast())
    }

    #[inline]
    pub fn count_on_host(&self, pool: &Pool, bytes: usize) {
        const STRIDE: u64 = 8 << 20;
        if self.count(bytes) % STRIDE + bytes as u64 >= STRIDE {
            keeping_errno(|| pressure::note_allocations(pool));
        }
    }

    /// Returns the bytes that this thread had allocated before.
    #[inline]
    pub fn count(&self, bytes: usize) -> u64 {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: Cell<Option<usize>> = const { Cell::new(None) });
        let index = STRIPE.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed));
        STRIPE.set(Some(index));
        let stripe = &self.stripes[index % STRIPES];
        stripe.allocations.fetch_add(1, Relaxed);
        stripe.bytes.fetch_add(bytes as u64, Relaxed)
    }

    /// Notes that it is hooked, or why it is not.
    pub fn note(&self, reason: Option<String>) {
        *self.outcome.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason);
    }

    pub fn was_tried(&self) -> bool {
        self.outcome.lock().is_ok_and(|outcome| outcome.is_some())
    }

    pub fn reset_counts(&self) {
        self.stripes
            .iter()
            .flat_map(|stripe| [&stripe.allocations, &stripe.bytes])
            .for_each(|count| count.store(0, Relaxed));
    }

    pub fn usage(&self) -> Usage {
        let outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let reason = outcome.unwrap_or_else(|| Some("not imported under tenure".to_owned()));
        Usage {
            reason,
            allocations: self.stripes.iter().map(|stripe| stripe.allocations.load(Relaxed)).sum(),
            allocated_bytes: self.stripes.iter().map(|stripe| stripe.bytes.load(Relaxed)).sum(),
        }
    }
}

#[derive(Clone)]
pub struct Usage {
    /// Why it is not hooked.
    pub reason: Option<String>,
    pub allocations: u64,
    pub allocated_bytes: u64,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            None => write!(f, "hooked, {} in {} blocks", ByteSize(self.allocated_bytes), self.allocations),
            Some(reason) => write!(f, "not hooked, {reason}"),
        }
    }
}

/// Each hook's figures. The CUDA plug-in is opt-in, and is mentioned only once it has been tried. So are the
/// frameworks in a process without Python.
pub fn usages(has_python: bool) -> impl Iterator<Item = (&'static str, Usage)> {
    let is_told = move |it: &&Framework| it.was_tried() || has_python && it.name != TORCH_CUDA.name;
    FRAMEWORKS.into_iter().filter(is_told).map(|framework| (framework.name, framework.usage()))
}

/// Frees a tensor. False if the block is not the pool's, since it was made before the hook.
///
/// # Safety
/// Nothing uses the block afterwards.
#[inline]
pub unsafe fn free(block: *mut c_void) -> bool {
    // SAFETY: the caller's promise.
    gate::owner_of(block).inspect(|pool| unsafe { gate::free(pool, Use::Tensor, block) }).is_some()
}
