//! State that a forked child must not inherit.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::fork::Process;

/// An optional value behind a lock. In a forked child it is absent and unlocked, whatever the parent's
/// threads were doing with it, and the parent's copy is neither touched nor dropped.
#[derive(Default)]
pub struct PerProcess<T>(AtomicPtr<(Process, Mutex<Option<T>>)>);

impl<T: Send + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    fn own(&self) -> Option<&'static Mutex<Option<T>>> {
        // SAFETY: the pointer is null or from a box that is never freed.
        let (process, value) = unsafe { self.0.load(Acquire).as_ref() }?;
        process.is_current().then_some(value)
    }

    /// Whether this process has ever had the value. It takes no lock.
    #[inline]
    pub fn was_set(&self) -> bool {
        self.own().is_some()
    }

    /// `None`, at the cost of one load, in a process that has never had the value.
    #[inline]
    pub fn lock(&self) -> Option<MutexGuard<'static, Option<T>>> {
        Some(self.own()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The same, and `None` too if it is locked.
    pub fn try_lock(&self) -> Option<MutexGuard<'static, Option<T>>> {
        match self.own()?.try_lock() {
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            other => other.ok(),
        }
    }

    /// Locks it in any process.
    pub fn entry(&self) -> MutexGuard<'static, Option<T>> {
        loop {
            let inherited = self.0.load(Acquire);
            if let Some(value) = self.lock() {
                return value;
            }
            let new = Box::leak(Box::new((Process::current(), Mutex::new(None))));
            let _ = self.0.compare_exchange(inherited, new, AcqRel, Acquire);
        }
    }

    /// Calls a function if there is a value.
    #[inline]
    pub fn with<R>(&self, call: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.lock()?.as_mut().map(call)
    }

    pub fn set(&self, value: T) {
        *self.entry() = Some(value);
    }

    pub fn take(&self) -> Option<T> {
        self.lock()?.take()
    }
}
