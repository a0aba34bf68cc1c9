//! A sparse array of atomics that threads read without a lock.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU64, AtomicUsize};

use tenure_os::malloc::Direct;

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
pub(crate) struct RadixTree<T: Zeroed> {
    root: Node<Branch<T>>,
    /// The first branch to be made lies outside the root. It usually has every entry, so a look-up then
    /// misses the processor's cache once less.
    first: Branch<T>,
    first_key: AtomicUsize,
}

type Branch<T> = Node<Node<T>>;
const NO_KEY: usize = usize::MAX;

impl<T: Zeroed> RadixTree<T> {
    pub fn new() -> Self {
        Self { root: Node(AtomicPtr::default()), first: Node(AtomicPtr::default()), first_key: NO_KEY.into() }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        let key = index >> (2 * BITS);
        let branch =
            if key == self.first_key.load(Relaxed) { &self.first } else { self.root.get()?.get(key)? };
        Some(&branch.get()?[(index >> BITS) % FAN].get()?[index % FAN])
    }

    /// `None` if the index is too large, or the system has no memory.
    #[inline]
    pub fn make(&self, index: usize) -> Option<&T> {
        self.get(index).or_else(|| self.add(index))
    }

    #[cold]
    fn add(&self, index: usize) -> Option<&T> {
        let key = Some(index >> (2 * BITS)).filter(|&key| key < FAN)?;
        let first_key = self.first_key.compare_exchange(NO_KEY, key, Relaxed, Relaxed).err().unwrap_or(key);
        let branch = if key == first_key { &self.first } else { &self.root.make()?[key] };
        Some(&branch.make()?[(index >> BITS) % FAN].make()?[index % FAN])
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

    fn make(&self) -> Option<&[T; FAN]> {
        self.get().or_else(|| self.publish())
    }

    fn publish(&self) -> Option<&[T; FAN]> {
        // SAFETY: the layout is not empty.
        let array = unsafe { Direct.alloc_zeroed(Self::LAYOUT) };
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
            // SAFETY: the node owns the array, which came from `Direct` with this layout.
            unsafe {
                ptr::drop_in_place(array);
                Direct.dealloc(array.cast(), Self::LAYOUT);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_in_the_first_branch_and_in_others_stay_apart() {
        let (tree, branch) = (RadixTree::<AtomicU64>::new(), FAN * FAN);
        let indices = [5 * branch + 7, 7, 5 * branch + FAN + 7, 6 * branch + 7];
        for index in indices {
            assert!(tree.get(index).is_none());
            tree.make(index).unwrap().store(index as u64, Relaxed);
        }
        assert_eq!(indices.map(|index| tree.get(index).unwrap().load(Relaxed) as usize), indices);
        assert!(tree.make(usize::MAX).is_none() || usize::BITS < 64);
    }
}
