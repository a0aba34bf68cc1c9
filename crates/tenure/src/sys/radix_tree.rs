//! A sparse array of atomics that threads read without a lock.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU64};

const BITS: u32 = 12;
const FAN: usize = 1 << BITS;

/// A type for which all-zero bytes are a valid value.
///
/// # Safety
/// They must be.
pub(crate) unsafe trait Zeroed: Send + Sync {}
// SAFETY: it is an integer.
unsafe impl Zeroed for AtomicU16 {}
// SAFETY: it is an integer.
unsafe impl Zeroed for AtomicU64 {}
// SAFETY: it is a null pointer.
unsafe impl<T: Zeroed> Zeroed for Node<T> {}

/// 2^36 entries in three levels. An entry exists once it or a neighbour is made, and starts as zero.
pub(crate) struct RadixTree<T: Zeroed>(Node<Node<Node<T>>>);

impl<T: Zeroed> RadixTree<T> {
    pub fn new() -> Self {
        Self(Node(AtomicPtr::default()))
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        Some(&self.0.get()?.get(index >> (2 * BITS))?.get()?[(index >> BITS) % FAN].get()?[index % FAN])
    }

    /// `None` if the index is too large, or the system has no memory.
    #[inline]
    pub fn make(&self, index: usize) -> Option<&T> {
        Some(&self.0.make()?.get(index >> (2 * BITS))?.make()?[(index >> BITS) % FAN].make()?[index % FAN])
    }
}

/// Null, or an array that this node owns until it drops.
struct Node<T: Zeroed>(AtomicPtr<[T; FAN]>);

impl<T: Zeroed> Node<T> {
    /// Narrow entries are grouped by cache line. Arrays of wider ones are left to `calloc`, which
    /// cannot align but need not touch them.
    const LAYOUT: Layout = match Layout::new::<[T; FAN]>().align_to(128) {
        Ok(aligned) if size_of::<T>() < size_of::<u64>() => aligned,
        _ => Layout::new::<[T; FAN]>(),
    };

    #[inline]
    fn get(&self) -> Option<&[T; FAN]> {
        // SAFETY: a non-null pointer is to a zeroed array that lives as long as `self`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline]
    fn make(&self) -> Option<&[T; FAN]> {
        self.get().or_else(|| self.publish())
    }

    #[cold]
    fn publish(&self) -> Option<&[T; FAN]> {
        // SAFETY: the layout is not empty.
        let array = unsafe { System.alloc_zeroed(Self::LAYOUT) };
        if let Err(_theirs) = self.0.compare_exchange(ptr::null_mut(), array.cast(), AcqRel, Acquire) {
            drop(Self(AtomicPtr::new(array.cast())));
        }
        self.get()
    }
}

impl<T: Zeroed> Drop for Node<T> {
    fn drop(&mut self) {
        let array = *self.0.get_mut();
        if !array.is_null() {
            // SAFETY: the node owns the array, which came from `System` with this layout.
            unsafe {
                ptr::drop_in_place(array);
                System.dealloc(array.cast(), Self::LAYOUT);
            }
        }
    }
}
