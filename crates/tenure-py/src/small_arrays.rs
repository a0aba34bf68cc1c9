//! How many of NumPy's small arrays the pool takes.
//!
//! `malloc` packs them tighter than slabs do: it aligns to 16 bytes, not 64, and merges their holes. That
//! matters only when there are very many, so the pool takes the first few MiB and NumPy keeps the rest.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

const LARGEST: usize = 4096;
const MOST_BYTES: usize = 4 << 20;

pub static SMALL_ARRAYS: SmallArrays =
    SmallArrays { bytes: AtomicUsize::new(0), takes_all: AtomicBool::new(false) };

pub struct SmallArrays {
    /// An estimate: threads may race on it, and the size that NumPy frees with can be wrong.
    bytes: AtomicUsize,
    takes_all: AtomicBool,
}

#[inline]
fn cost(bytes: usize) -> usize {
    if bytes <= LARGEST { bytes.max(1).next_multiple_of(64) } else { 0 }
}

impl SmallArrays {
    /// A trace or a profile should have every array, and a limit must count them all.
    pub fn take_all(&self) {
        self.takes_all.store(true, Relaxed);
    }

    /// Whether the pool takes a new array.
    #[inline]
    pub fn admit(&self, bytes: usize) -> bool {
        let total = self.bytes.load(Relaxed) + cost(bytes);
        let is_admitted = bytes > LARGEST || total <= MOST_BYTES || self.takes_all.load(Relaxed);
        if is_admitted {
            self.bytes.store(total, Relaxed);
        }
        is_admitted
    }

    #[inline]
    pub fn note_free(&self, bytes: usize) {
        self.note_resize(bytes, usize::MAX);
    }

    #[inline]
    pub fn note_resize(&self, from: usize, to: usize) {
        self.bytes.store(self.bytes.load(Relaxed).saturating_sub(cost(from)) + cost(to), Relaxed);
    }
}
