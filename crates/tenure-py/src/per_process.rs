//! State that a forked child must not inherit.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// An optional value behind a lock. In a forked child it is absent and unlocked, whatever the parent's
/// threads were doing with it, and the parent's copy is neither touched nor dropped.
pub struct PerProcess<T>(AtomicPtr<(u32, Mutex<Option<T>>)>);

impl<T: Send + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// `None`, at the cost of one load, in a process that has never had the value.
    #[inline]
    pub fn lock(&self) -> Option<MutexGuard<'static, Option<T>>> {
        // SAFETY: the pointer is null or from a box that is never freed.
        let (generation, value) = unsafe { self.0.load(Acquire).as_ref() }?;
        (*generation == GENERATION.load(Relaxed))
            .then(|| value.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Calls a function if there is a value.
    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.lock()?.as_mut().map(call)
    }

    /// Sets the value. Callers take turns, by holding the GIL.
    pub fn set(&self, value: T) {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        static HANDLER: Once = Once::new();
        // SAFETY: the handler only changes an atomic.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        match self.lock() {
            Some(mut current) => *current = Some(value),
            None => self
                .0
                .store(Box::leak(Box::new((GENERATION.load(Relaxed), Mutex::new(Some(value))))), Release),
        }
    }
}
