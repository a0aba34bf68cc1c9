//! A live block's size, and changing it.

use super::Request;
use super::directory::{Block, CELL, Holder, Kind};
use super::engine::{Engine, Lent};
use super::trace::Event;
use crate::{Error, Result};

impl Engine {
    /// The requested and the allocated size of the live block that starts at `address`.
    pub fn sizes(&self, address: usize) -> Option<(usize, usize)> {
        match self.directory.peek(address)? {
            (_, Kind::Slot { class, requested }) => Some((requested, class.size())),
            (_, Kind::Cacheable { requested }) => Some((requested, self.round(requested))),
            (_, Kind::Stored) => {
                // Under the lock the span cannot become another block's.
                let store = self.store.lock();
                let (block, _) =
                    self.directory.peek(address).filter(|(_, kind)| matches!(kind, Kind::Stored))?;
                let (size, requested) = store.sizes(block.id);
                Some((requested, size))
            }
        }
    }

    /// Changes a block's requested size without moving it. Returns its allocated size, or `None` if
    /// there is no room. It is not shrunk below `keep` allocated bytes.
    pub fn resize_in_place(
        &self,
        address: usize,
        holder: Holder,
        bytes: usize,
        keep: usize,
    ) -> Result<Option<usize>> {
        Request::new(bytes).check()?;
        let (block, kind) = self.directory.claim(address, holder).ok_or(Error::UnknownAddress(address))?;
        let resized = self.resize_claimed(block, kind, bytes, keep);
        self.directory.lend(block, resized.map_or(kind, |(kind, _)| kind), holder);
        if let Some((_, size)) = resized {
            self.set_poisoned(address, size, true);
            self.set_poisoned(address, bytes, false);
            self.trace.push(Event::Free { address });
            self.trace.push(Event::Alloc { address, request: Request::new(bytes), stream: None });
        }
        Ok(resized.map(|(_, size)| size))
    }

    fn resize_claimed(&self, block: Block, kind: Kind, bytes: usize, keep: usize) -> Option<(Kind, usize)> {
        let mut cache = self.shards.mine();
        if self.config.ordered && !self.store.lock().may_resize(block, matches!(kind, Kind::Slot { .. })) {
            return None;
        }
        if let Kind::Slot { class, requested } = kind {
            (bytes <= class.size()).then(|| cache.tally.resized(requested, bytes))?;
            return Some((Kind::Slot { class, requested: bytes }, class.size()));
        }
        let mut store = self.store.lock();
        let (size, stored) = store.sizes(block.id);
        let requested = if let Kind::Cacheable { requested } = kind { requested } else { stored };
        // Growing keeps any room to spare, which is there for the next growth.
        let keep = if bytes >= requested { size } else { keep.min(size) };
        if !store.resize(block.id, self.round(bytes.max(keep)).max(CELL)) {
            return None;
        }
        let (new_size, _) = store.sizes(block.id);
        self.set_poisoned(block.start + new_size, size.saturating_sub(new_size), true);
        store.set_requested(block.id, bytes);
        store.tally.absorb(&mut cache.tally);
        store.tally.resized(requested, bytes);
        Some((Kind::Stored, new_size))
    }

    /// A block for one that has outgrown its place. It has room to spare, so that growing in small
    /// steps copies each byte only a few times.
    pub fn allocate_to_grow(&self, request: Request) -> Result<Lent> {
        let roomy = Request { bytes: request.bytes + request.bytes / 8, ..request };
        if request.bytes > self.config.max_slot
            && let Ok(lent) = self.allocate(roomy, Holder::Address)
        {
            let size = self.resize_in_place(lent.start, Holder::Address, request.bytes, lent.size)?;
            return Ok(Lent { size: size.unwrap_or(lent.size), ..lent });
        }
        self.allocate(request, Holder::Address)
    }
}
