//! The pool's thread holds a reference to the pool while it works, and so may be the one to release
//! it. Whoever drops the last other reference waits for that, so that the memory is back on return.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_micros(50);

thread_local! {
    /// A back end may drop a pool from a pool's thread, which must not wait for itself.
    static IS_VISITOR: Cell<bool> = const { Cell::new(false) };
}

/// A weak reference that knows when it is being used.
pub(super) struct Visitor<T> {
    target: Weak<T>,
    is_visiting: Arc<AtomicBool>,
}

impl<T> Visitor<T> {
    pub fn new(target: Weak<T>) -> Self {
        Self { target, is_visiting: Arc::default() }
    }

    /// `None` if the target is gone. Only one thread may visit.
    pub fn visit<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        IS_VISITOR.set(true);
        self.is_visiting.store(true, SeqCst);
        let _leave = Leave(self);
        self.target.upgrade().map(|target| work(&target))
    }

    pub fn weak(&self) -> Weak<T> {
        self.target.clone()
    }

    /// For a forked child, which lacks the thread.
    pub fn forget_visit(&self) {
        self.is_visiting.store(false, SeqCst);
    }

    /// Drop the result after a reference to the target.
    pub fn farewell(&self) -> Farewell<T> {
        Farewell(self.clone())
    }
}

impl<T> Clone for Visitor<T> {
    fn clone(&self) -> Self {
        Self { target: self.target.clone(), is_visiting: self.is_visiting.clone() }
    }
}

/// Ends a visit, even one that panics.
struct Leave<'a, T>(&'a Visitor<T>);

impl<T> Drop for Leave<'_, T> {
    fn drop(&mut self) {
        self.0.forget_visit();
    }
}

/// Its drop waits for a visit that may hold the last reference.
pub(super) struct Farewell<T>(Visitor<T>);

impl<T> Drop for Farewell<T> {
    fn drop(&mut self) {
        let Visitor { target, is_visiting } = &self.0;
        while target.strong_count() <= 1 && is_visiting.load(SeqCst) && !IS_VISITOR.get() {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
