//! Blocks as bare addresses, for allocator hooks.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::handle::Pool;
use super::page_map::Holder;
use super::request::Request;
use crate::space::source::pointer;
use crate::{Error, Result, Stream};

impl Pool {
    /// Allocates a block with no handle. It lives until [`Pool::free_raw`], or until the pool's
    /// handles and buffers are all gone.
    #[inline]
    pub fn allocate_raw(&self, request: impl Into<Request>) -> Result<NonNull<u8>> {
        self.engine().allocate(request.into(), Holder::Address).map(|allocation| pointer(allocation.start))
    }

    /// Like [`Pool::allocate_on`], for a block with no handle. The pool is a device's or pinned.
    pub fn allocate_raw_on(&self, request: impl Into<Request>, stream: &Stream) -> Result<NonNull<u8>> {
        self.engine().ordered()?;
        let address = pointer(self.engine().allocate_on(request.into(), Holder::Address, stream)?.start);
        if self.place().is_host_visible() {
            self.mark_raw_used_by(address.as_ptr(), stream)?;
        }
        Ok(address)
    }

    /// Like [`Buffer::mark_used_by`](crate::Buffer::mark_used_by), for the live block at an address.
    /// The pool is a device's or pinned.
    pub fn mark_raw_used_by(&self, address: *const u8, stream: &Stream) -> Result<()> {
        self.engine().ordered()?.mark(&self.engine().map, address.addr(), stream.timeline())
    }

    /// Says that the blocks of every stream but `main` may be used on others with no mark, as PyTorch's
    /// allocator allows. It is no part of the stable interface.
    #[doc(hidden)]
    pub fn expect_unmarked_uses(&self, main: &Stream) -> Result<()> {
        self.engine().ordered().map(|ordered| ordered.suspect(main.timeline()))
    }

    /// What a device's or pinned pool has reserved, without taking its lock. It is no part of the stable
    /// interface.
    #[doc(hidden)]
    #[inline]
    pub fn reserved_bytes(&self) -> Result<usize> {
        self.engine().ordered().map(|ordered| ordered.reserved_bytes())
    }

    /// Frees a block from [`Pool::allocate_raw`], on any thread. Any other address, a buffer's too, is
    /// an error, is counted in [`Stats::invalid_frees`](crate::Stats::invalid_frees), and changes
    /// nothing else.
    ///
    /// # Safety
    /// If such a block starts at the address, nothing uses it afterwards.
    #[inline(always)]
    pub unsafe fn free_raw(&self, address: *mut u8) -> Result<()> {
        match self.engine().free(address.addr(), Holder::Address) {
            Some(_) => Ok(()),
            None => Err(Error::UnknownAddress(address.addr())),
        }
    }

    /// Changes a block's size, in place if there is room. Otherwise it moves to a new block with the request's
    /// alignment, which needs a pool that the host can read. On Linux its whole pages move there without a copy.
    /// After an error the block is as it was.
    ///
    /// # Safety
    /// As for [`Pool::free_raw`], if this succeeds.
    pub unsafe fn reallocate_raw(
        &self,
        address: *mut u8,
        request: impl Into<Request>,
    ) -> Result<NonNull<u8>> {
        let (engine, request, start) = (self.engine(), request.into(), address.addr());
        request.check()?;
        let (block, kind) = engine.map.claim(start, Holder::Address).ok_or(Error::UnknownAddress(start))?;
        engine.map.publish(block, kind, Holder::Address);
        let old_bytes = self.size_of(address).ok_or(Error::UnknownAddress(start))?;
        let needs_the_host = request.zeroed && request.bytes > old_bytes;
        if (!needs_the_host || self.place().is_host_visible())
            && start.is_multiple_of(request.align)
            && engine.resize(start, Holder::Address, request.bytes, 0)?.is_some()
        {
            if needs_the_host {
                // SAFETY: the host can write here, and the block now has these bytes.
                unsafe { pointer(start).add(old_bytes).write_bytes(0, request.bytes - old_bytes) };
            }
            return Ok(pointer(start));
        }
        if !self.place().is_host_visible() {
            return Err(Error::NotOnHost(self.place()));
        }
        let new = engine.allocate_to_grow(request, start..start + old_bytes)?;
        // SAFETY: both blocks are live, apart and long enough, and the caller gives up the old one.
        unsafe {
            self.relocate(start..start + old_bytes.min(request.bytes), new).map_err(Error::Backend)?;
            self.free_raw(address)?;
        }
        Ok(pointer(new))
    }

    /// Brings the contents of one block to another. After an error the other must never be used or freed.
    ///
    /// # Safety
    /// The caller alone uses both, and no longer needs the first if this succeeds.
    unsafe fn relocate(&self, from: Range<usize>, to: usize) -> io::Result<()> {
        let target = |address: usize| to + (address - from.start);
        let mut carried = from.end..from.end;
        if let Some((residency, page)) = self.engine().residency()
            && from.start % page == to % page
            && let pages = (from.start.next_multiple_of(page)..from.end / page * page)
            && !pages.is_empty()
        {
            // SAFETY: these are whole pages of the two blocks.
            let carry = || unsafe { residency.carry(pages.clone(), target(pages.start)) };
            let len = match self.engine().spill.get() {
                Some(spill) => spill.while_anonymous([from.start, to], carry).unwrap_or(Ok(0)),
                None => carry(),
            }?;
            carried = pages.start..pages.start + len;
        }
        for part in [from.start..carried.start, carried.end..from.end] {
            // SAFETY: the part lies in one block, and its target in the other.
            unsafe { pointer(target(part.start)).copy_from_nonoverlapping(pointer(part.start), part.len()) };
        }
        Ok(())
    }

    /// The requested size of the live block that starts at `address`, or `None` if the pool has no
    /// such block. It takes constant time, and any address may be asked about.
    pub fn size_of(&self, address: *const u8) -> Option<usize> {
        self.engine().sizes(address.addr()).map(|(requested, _)| requested)
    }

    /// The bytes that the pool set aside for the live block that starts at `address`. Only those that were
    /// asked for may be used.
    pub fn allocated_size_of(&self, address: *const u8) -> Option<usize> {
        self.engine().sizes(address.addr()).map(|(_, allocated)| allocated)
    }

    /// Whether a live block starts at `address`. It takes no lock.
    #[inline]
    pub fn owns(&self, address: *const u8) -> bool {
        self.engine().map.peek(address.addr()).is_some()
    }
}
