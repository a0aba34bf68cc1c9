//! Blocks as bare addresses, for allocator hooks.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::directory::Holder;
use super::store::source::pointer;
use super::{Pool, Request};
use crate::{Error, Result};

impl Pool {
    /// Allocates a block with no handle. It lives until [`Pool::free_raw`], or until the pool's
    /// handles and buffers are all gone.
    #[inline]
    pub fn allocate_raw(&self, request: impl Into<Request>) -> Result<NonNull<u8>> {
        self.engine().allocate(request.into(), Holder::Address).map(|lent| pointer(lent.start))
    }

    /// Frees a block from [`Pool::allocate_raw`], on any thread. Any other address, a buffer's too, is
    /// an error, is counted in [`Stats::invalid_frees`](crate::Stats::invalid_frees), and changes
    /// nothing else.
    ///
    /// # Safety
    /// If such a block starts at the address, nothing uses it afterwards.
    #[inline(always)]
    pub unsafe fn free_raw(&self, address: *mut u8) -> Result<()> {
        let engine = self.engine();
        let Some((block, kind)) = engine.claim(address.addr(), Holder::Address) else {
            return Err(Error::UnknownAddress(address.addr()));
        };
        engine.take_back(&mut engine.shards.mine(), block, kind);
        Ok(())
    }

    /// Changes a block's size, in place if there is room, and else by copying it to a new block with
    /// the request's alignment. After an error the block is as it was. Copying needs a pool that
    /// the host can read.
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
        let (block, kind) =
            engine.directory.claim(start, Holder::Address).ok_or(Error::UnknownAddress(start))?;
        engine.directory.lend(block, kind, Holder::Address);
        let old_bytes = self.size_of(address).ok_or(Error::UnknownAddress(start))?;
        let needs_the_host = request.zeroed && request.bytes > old_bytes;
        if (!needs_the_host || self.place().is_host_visible())
            && start.is_multiple_of(request.align)
            && engine.resize_in_place(start, Holder::Address, request.bytes, 0)?.is_some()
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
        let new = pointer(engine.allocate_to_grow(request)?.start);
        // SAFETY: both blocks are live, apart and long enough, and the caller gives up the old one.
        unsafe {
            new.copy_from_nonoverlapping(pointer(start), old_bytes.min(request.bytes));
            self.free_raw(address)?;
        }
        Ok(new)
    }

    /// The requested size of the live block that starts at `address`, or `None` if the pool has no
    /// such block. It takes constant time, and any address may be asked about.
    pub fn size_of(&self, address: *const u8) -> Option<usize> {
        self.engine().sizes(address.addr()).map(|(requested, _)| requested)
    }

    /// Whether a live block starts at `address`. It takes no lock.
    #[inline]
    pub fn owns(&self, address: *const u8) -> bool {
        self.engine().directory.peek(address.addr()).is_some()
    }
}
