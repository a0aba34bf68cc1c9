//! A block that grows without moving.

use std::ptr::NonNull;

use super::central::Central;
use super::handle::Pool;
use super::lease::Lease;
use super::request::Request;
use super::trace::Event;
use crate::space::source::pointer;
use crate::space::{Annex, Supply};
use crate::{Error, Place, Result, Shortage};

/// Host memory that can grow to the size of a request.
pub(crate) enum GrowingLease {
    Paged(Growing),
    /// Without pages, all of it is allocated at once.
    Whole(Lease),
}

impl GrowingLease {
    pub fn new(pool: &Pool, most: Request) -> Result<Self> {
        if !pool.place().is_host_visible() {
            return Err(Error::NotOnHost(pool.place()));
        }
        most.check()?;
        match pool.engine().config.supply {
            Supply::Pages { geometry, .. } if pool.place() == Place::Host && most.align <= geometry.page => {
                let bytes = most.bytes.max(1).next_multiple_of(geometry.page);
                pool.engine().check_inherited()?;
                let annex = pool.engine().locked(|central| {
                    let annex = Annex::reserve(&mut central.space, bytes, geometry.base_page)?;
                    central.tally.allocated(0);
                    Ok(annex)
                });
                let annex = annex.map_err(|shortage| pool.out_of_memory(bytes, shortage))?;
                Ok(Self::Paged(Growing { pool: pool.clone(), annex }))
            }
            _ => pool.lease(most).map(Self::Whole),
        }
    }

    #[inline]
    pub fn address(&self) -> NonNull<u8> {
        match self {
            Self::Paged(block) => pointer(block.annex.start()),
            Self::Whole(lease) => lease.address(),
        }
    }

    /// Makes the first `bytes` usable, which are at most the request's.
    #[inline]
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        match self {
            Self::Paged(block) if bytes > block.annex.committed() => block.grow(bytes),
            _ => Ok(()),
        }
    }

    /// Keeps the first `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        if let Self::Paged(block) = self {
            block.change(|annex, central| annex.shrink(&mut central.space, bytes));
        }
    }
}

/// An annex, which the pool's figures and trace see as one live block of its committed size.
pub(crate) struct Growing {
    pool: Pool,
    annex: Annex,
}

impl Growing {
    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.pool.engine().check_inherited()?;
        let missing = bytes - self.annex.committed();
        let grown = self.commit(bytes, false).or_else(|_| {
            self.pool.trim();
            self.commit(bytes, true)
        });
        self.pool.engine().start_thread_if_due();
        grown.map_err(|shortage| self.pool.out_of_memory(missing, shortage))
    }

    fn commit(&mut self, bytes: usize, exact: bool) -> Result<(), Shortage> {
        self.change(|annex, central| annex.grow(&mut central.space, bytes, exact))
    }

    fn change<R>(&mut self, action: impl FnOnce(&mut Annex, &mut Central) -> R) -> R {
        let (engine, address, before) = (self.pool.engine(), self.annex.start(), self.annex.committed());
        // A free is recorded before its addresses can become another block's.
        if before > 0 {
            engine.trace.push(|| Event::Free { address });
        }
        let outcome = engine.counted(|central| {
            let outcome = action(&mut self.annex, central);
            central.tally.resized(before, self.annex.committed());
            outcome
        });
        if let after @ 1.. = self.annex.committed() {
            engine.trace.push(|| Event::Alloc { address, request: Request::new(after), stream: None });
        }
        outcome
    }
}

impl Drop for Growing {
    fn drop(&mut self) {
        self.change(|annex, central| {
            annex.release(&mut central.space);
            central.tally.freed(0);
        });
    }
}
