//! What every back end must do, alone and under a pool.

use std::alloc::Layout;
use std::any::Any;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use tenure::backend::{Backend, Heap, Simulated};
use tenure::{Error, Place, Pool, Request};

use crate::support::{KIB, MIB};

/// A user's back end, with only the methods that are required.
struct Minimal;

unsafe impl Backend for Minimal {
    fn name(&self) -> &str {
        "minimal"
    }

    fn place(&self) -> Place {
        Place::Pinned
    }

    fn alignment(&self) -> usize {
        128
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        NonNull::new(unsafe { std::alloc::alloc(layout) }).ok_or(io::ErrorKind::OutOfMemory.into())
    }

    unsafe fn release(&self, region: NonNull<u8>, layout: Layout) {
        unsafe { std::alloc::dealloc(region.as_ptr(), layout) }
    }
}

macro_rules! conformance {
    ($($(#[$only:meta])* $name:ident: $backend:expr;)*) => {$(
        $(#[$only])*
        mod $name {
            use super::*;

            #[test]
            fn regions() {
                regions_are_aligned_and_apart(&$backend);
            }

            #[test]
            fn pages() {
                pages_commit_move_and_decommit(&$backend);
            }

            #[test]
            fn sizes() {
                every_size_is_aligned_and_large_enough(Pool::builder($backend).build().unwrap());
            }

            #[test]
            fn pass_through() {
                no_cache_passes_every_request_on(Pool::builder($backend).cache_limit(0).build().unwrap());
            }
        }
    )*};
}

conformance! {
    #[cfg(target_os = "linux")]
    host: tenure::backend::Host::new();
    heap: Heap::new();
    simulated: Simulated::new(1 << 40);
    simulated_without_paging: Simulated::new(1 << 40).without_paging();
    minimal: Minimal;
}

/// The bytes, where the host can reach them.
fn bytes<'a>(backend: &dyn Backend, at: NonNull<u8>, size: usize) -> &'a mut [u8] {
    if backend.place().is_host_visible() {
        unsafe { std::slice::from_raw_parts_mut(at.as_ptr(), size) }
    } else {
        &mut []
    }
}

pub fn regions_are_aligned_and_apart(backend: &dyn Backend) {
    assert!(!backend.name().is_empty() && backend.alignment().is_power_of_two());
    let layouts = [(1, 64), (4097, 4096), (100, 2 * MIB), (5 * MIB, 256)]
        .map(|(size, align)| Layout::from_size_align(size, align).unwrap());
    let regions = layouts.map(|layout| (backend.acquire_zeroed(layout).unwrap(), layout));
    for (index, &(at, layout)) in regions.iter().enumerate() {
        let range = at.addr().get()..at.addr().get() + layout.size();
        assert!(range.start.is_multiple_of(layout.align()));
        assert_eq!(regions.iter().filter(|(other, _)| range.contains(&other.addr().get())).count(), 1);
        assert!(bytes(backend, at, layout.size()).iter().all(|&byte| byte == 0));
        bytes(backend, at, layout.size()).fill(index as u8 + 1);
    }
    for (at, layout) in regions {
        unsafe { backend.zero(at, layout.size() - 1) }.unwrap();
        if let Some((last, zeroed)) = bytes(backend, at, layout.size()).split_last() {
            assert!(*last != 0 && zeroed.iter().all(|&byte| byte == 0));
        }
        unsafe { backend.release(at, layout) };
    }
}

pub fn pages_commit_move_and_decommit(backend: &dyn Backend) {
    let Some(paging) = backend.paging() else { return };
    let (page, base_page) = (paging.geometry().page(), paging.geometry().base_page());
    let start = paging.reserve(8 * page).unwrap();
    assert!(start.addr().get().is_multiple_of(page));
    let at = |pages: usize| start.map_addr(|start| start.saturating_add(pages * page));
    unsafe {
        paging.commit(at(0), 3 * page).unwrap();
        bytes(backend, at(0), 3 * page).fill(7);
        let moved = paging.move_pages(at(1), at(4), 2 * page);
        assert!(moved.is_multiple_of(page) && moved <= 2 * page);
        assert!(bytes(backend, at(4), moved).iter().all(|&byte| byte == 7));
        paging.decommit(at(0), base_page).unwrap();
        paging.commit(at(0), base_page).unwrap();
        bytes(backend, at(0), base_page).fill(1);
        assert!(bytes(backend, at(0), page).iter().skip(base_page).all(|&byte| byte == 7));
        paging.unreserve(start, 8 * page);
    }
}

pub fn every_size_is_aligned_and_large_enough(pool: Pool) {
    let check = |size: usize, align: usize| {
        let mut buffer = pool.allocate(Request::new(size).align(align)).unwrap();
        let address = buffer.address();
        assert!(address.addr().get().is_multiple_of(align.max(pool.alignment())), "{size} at {align}");
        assert!(buffer.size() == size && buffer.allocated_size() >= size.max(1));
        assert_eq!((pool.size_of(address.as_ptr()), buffer.place()), (Some(size), pool.place()));
        if pool.place().is_host_visible() && size.is_multiple_of(61) {
            buffer.fill(1u8).unwrap();
        }
        buffer
    };
    let _held = check(1, 1);
    (0..=65_536).for_each(|size| drop(check(size, 1)));
    for boundary in (0..27).flat_map(|power| [2 << power, 3 << power]).filter(|&size| size <= 64 * MIB) {
        for align in [1, 128, 4 * KIB, 8 * KIB, 2 * MIB] {
            let _together = [boundary - 1, boundary, boundary + 1].map(|size| check(size, align));
        }
    }
    assert_ne!(check(0, 1).address(), check(0, 1).address());
    for size in [usize::MAX, usize::MAX - 63, isize::MAX as usize, Request::MAX_BYTES + 1] {
        assert!(matches!(pool.allocate(size), Err(Error::TooLarge)));
    }
    assert!(matches!(pool.zeroed::<u64>(usize::MAX / 4), Err(Error::TooLarge)));
    for align in [0, 3, 4 * MIB, usize::MAX] {
        assert!(matches!(pool.allocate(Request::new(1).align(align)), Err(Error::BadAlignment(_))));
    }
    assert_eq!(pool.stats().live_bytes, 1);
}

pub fn no_cache_passes_every_request_on(pool: Pool) {
    let buffers = [0, 1, 100, 5000, 3 * MIB].map(|size| pool.allocate(size).unwrap());
    assert_eq!(pool.stats().backend_acquires, 5);
    drop(buffers);
    assert_eq!((pool.stats().backend_releases, pool.stats().reserved_bytes), (5, 0));
}

#[test]
fn a_pool_exposes_its_back_end() {
    let pool = Pool::builder(Simulated::new(4 * MIB)).build().unwrap();
    let _buffer = pool.allocate(1).unwrap();
    let backend: &dyn Any = pool.backend();
    assert_eq!(backend.downcast_ref::<Simulated>().unwrap().used_bytes(), 2 * MIB);
}

/// Panics in every call after a number of them.
struct Panicking(AtomicIsize);

impl Panicking {
    fn count(&self) {
        assert!(self.0.fetch_sub(1, Relaxed) > 0, "the back end's own fault");
    }
}

unsafe impl Backend for Panicking {
    fn name(&self) -> &str {
        "panicking"
    }

    fn place(&self) -> Place {
        Place::Host
    }

    fn alignment(&self) -> usize {
        64
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        self.count();
        Heap::new().acquire(layout)
    }

    unsafe fn release(&self, region: NonNull<u8>, layout: Layout) {
        unsafe { Heap::new().release(region, layout) };
        self.count();
    }

    unsafe fn zero(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        self.count();
        unsafe { Heap::new().zero(at, bytes) }
    }
}

#[test]
fn a_back_ends_panic_is_an_error_that_leaves_every_buffer_true() {
    let mut refusals = 0;
    for calls in 0..8 {
        let pool = Pool::builder(Panicking(calls.into())).cache_limit(MIB).build().unwrap();
        for size in [3 * MIB, 5 * MIB] {
            let Ok(mut buffer) = pool.allocate(size) else { continue };
            buffer.fill(9u8).unwrap();
            assert!(buffer.resize_in_place(KIB));
            refusals += usize::from(!buffer.resize_in_place(MIB));
            assert_eq!(pool.size_of(buffer.address().as_ptr()), Some(buffer.size()));
            assert!(buffer.as_slice::<u8>().unwrap()[KIB..].iter().all(|&byte| byte == 0));
        }
        assert_eq!((pool.stats().live_blocks, pool.stats().reserved_bytes), (0, 0));
    }
    assert!(refusals > 0);
}
