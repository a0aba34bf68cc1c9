//! The `malloc` and `mmap` families as one table, so that a layer can stand in front of another.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

pub type Block = *mut c_void;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        /// The preloaded library and the wheel's may be of different builds, so a change here needs a new name for [`HandOver`].
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Functions {
            pub const COUNT: usize = [$(stringify!($name)),*].len();
            pub const NAMES: [&CStr; Self::COUNT] = [$(name(concat!(stringify!($name), "\0"))),*];

            /// In the order of the names.
            pub fn addresses(&self) -> [*const (); Self::COUNT] {
                [$(self.$name as *const ()),*]
            }

            /// # Safety
            /// `find` gives the C library's function of that name, or one that can stand in for it.
            pub unsafe fn find(mut find: impl FnMut(&CStr) -> Option<NonNull<c_void>>) -> Option<Self> {
                let mut found = Self::NAMES.map(&mut find).into_iter();
                // SAFETY: the caller's promise.
                Some(Self { $($name: unsafe { cast(found.next()??) }),* })
            }
        }
    };
}

functions! {
    malloc(usize) -> Block;
    calloc(usize, usize) -> Block;
    realloc(Block, usize) -> Block;
    free(Block);
    posix_memalign(*mut Block, usize, usize) -> c_int;
    aligned_alloc(usize, usize) -> Block;
    memalign(usize, usize) -> Block;
    malloc_usable_size(Block) -> usize;
    malloc_trim(usize) -> c_int;
    mmap(Block, usize, c_int, c_int, c_int, i64) -> Block;
    mmap64(Block, usize, c_int, c_int, c_int, i64) -> Block;
    munmap(Block, usize) -> c_int;
    mprotect(Block, usize, c_int) -> c_int;
    mremap(Block, usize, usize, c_int, Block) -> Block;
}

const fn name(text: &str) -> &CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name ends with its only zero"),
    }
}

/// # Safety
/// `F` is the function's type.
unsafe fn cast<F>(function: NonNull<c_void>) -> F {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&function) }
}

/// The type of [`HAND_OVER`](tenure_os::linkage::HAND_OVER). It stops the library's own runtime, and calls back with the functions to pass requests on to. The result of
/// that gets all calls from then on.
pub type HandOver = extern "C" fn(attach: extern "C" fn(next: &'static Functions) -> &'static Functions);

/// A table that is set once, and read in every call.
pub struct Link(AtomicPtr<Functions>);

impl Link {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn set(&self, functions: &'static Functions) {
        self.0.store(ptr::from_ref(functions).cast_mut(), Release);
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static Functions> {
        // SAFETY: it is null or from a static reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}

/// The allocator that was there before.
pub(super) static NEXT: Link = Link::empty();

#[inline(always)]
pub(super) fn next() -> &'static Functions {
    // SAFETY: our functions are given out only after it is set.
    unsafe { NEXT.get().unwrap_unchecked() }
}
