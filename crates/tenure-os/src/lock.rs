//! The pool's lock.
//!
//! Unlike the standard mutex it unlocks with a plain store, and can be held from one `fork` handler
//! to the next. Waiters spin, then yield, then nap.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
#[cfg(not(loom))]
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(loom)]
use loom::sync::atomic::AtomicU8;

const OPEN: u8 = 0;
const GUARDED: u8 = 1;
/// Locked, with no guard.
const HELD: u8 = 2;

pub struct Lock<T> {
    state: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> std::panic::RefUnwindSafe for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { state: AtomicU8::new(OPEN), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.take(OPEN)
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    /// Locks until [`Lock::resume`] and the drop of its guard.
    pub fn hold(&self) {
        self.lock().suspend();
    }

    /// The guard of a lock that is held without one.
    pub fn resume(&self) -> Option<Guard<'_, T>> {
        self.take(HELD)
    }

    #[inline]
    fn take(&self, from: u8) -> Option<Guard<'_, T>> {
        let taken = self.state.compare_exchange(from, GUARDED, Acquire, Relaxed).is_ok();
        taken.then(|| Guard { lock: self, access: PhantomData })
    }

    #[cold]
    fn wait(&self) -> Guard<'_, T> {
        let mut attempts = 0u32;
        loop {
            back_off(attempts);
            attempts = attempts.saturating_add(1);
            if self.state.load(Relaxed) == OPEN
                && let Some(guard) = self.try_lock()
            {
                return guard;
            }
        }
    }
}

#[cfg(not(loom))]
fn back_off(attempts: u32) {
    match attempts {
        0..6 => (0..2 << attempts).for_each(|_| std::hint::spin_loop()),
        6..40 => std::thread::yield_now(),
        _ => crate::thread::uncancelled(|| std::thread::sleep(std::time::Duration::from_micros(20))),
    }
}

#[cfg(loom)]
fn back_off(_: u32) {
    loom::thread::yield_now();
}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    access: PhantomData<&'a mut T>,
}

impl<'a, T> Guard<'a, T> {
    /// Gives up the value, and keeps the lock until the result is dropped.
    #[inline]
    pub fn leave(self) -> Leaving<'a> {
        Leaving(&ManuallyDrop::new(self).lock.state)
    }

    /// Runs an action with the lock open. It is taken again even if the action panics.
    pub fn unlocked<R>(&mut self, action: impl FnOnce() -> R) -> R {
        struct Retake<'a, T>(&'a Lock<T>);
        impl<T> Drop for Retake<'_, T> {
            fn drop(&mut self) {
                std::mem::forget(self.0.lock());
            }
        }
        self.lock.state.store(OPEN, Release);
        let _retake = Retake(self.lock);
        action()
    }

    /// Gives up the guard and keeps the lock.
    pub fn suspend(self) {
        self.lock.state.store(HELD, Release);
        std::mem::forget(self);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard, and it is borrowed uniquely.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.state.store(OPEN, Release);
    }
}

/// A lock that its drop opens. It borrows only an atomic, so another thread may free the lock as soon as
/// it is open, as with the count of an `Arc`.
pub struct Leaving<'a>(&'a AtomicU8);

impl Drop for Leaving<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(OPEN, Release);
    }
}

#[cfg(all(test, loom))]
mod tests {
    use loom::cell::Cell;
    use loom::sync::Arc;

    use super::Lock;

    /// Loom's cell reports any access that is not ordered after the last.
    fn race(theirs: fn(&Lock<Cell<u32>>)) {
        loom::model(move || {
            let lock = Arc::new(Lock::new(Cell::new(0)));
            let shared = lock.clone();
            let other = loom::thread::spawn(move || theirs(&shared));
            increment(&lock.lock());
            other.join().unwrap();
            assert_eq!(lock.lock().get(), 2);
        });
    }

    fn increment(cell: &Cell<u32>) {
        cell.set(cell.get() + 1);
    }

    #[test]
    fn guards_exclude_each_other() {
        race(|lock| increment(&lock.lock()));
    }

    #[test]
    fn a_lock_that_is_being_left_excludes_guards() {
        race(|lock| {
            let guard = lock.lock();
            increment(&guard);
            let _leaving = guard.leave();
            assert!(lock.try_lock().is_none());
        });
    }

    #[test]
    fn a_held_lock_excludes_guards() {
        race(|lock| {
            lock.hold();
            assert!(lock.try_lock().is_none());
            increment(&lock.resume().unwrap());
        });
    }
}
