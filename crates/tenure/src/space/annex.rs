//! A reservation for one block that grows. It lies outside the extents, so no other block can get in its
//! way, and its memory counts as the space's.

use std::ops::Range;

use super::allocator::Space;
use crate::Shortage;

/// Each growth takes at least this much, and this share of the block, so that growths are few.
const LEAST_GROWTH: usize = 64 << 10;
const GROWTH_SHARE: usize = 16;

pub(crate) struct Annex {
    reservation: Range<usize>,
    /// The bytes from its start that have memory.
    committed: usize,
    base_page: usize,
}

impl Annex {
    /// `bytes` is a multiple of the page.
    pub fn reserve(space: &mut Space, bytes: usize, base_page: usize) -> Result<Self, Shortage> {
        Ok(Self { reservation: space.source_mut().reserve(bytes)?, committed: 0, base_page })
    }

    #[inline]
    pub fn start(&self) -> usize {
        self.reservation.start
    }

    #[inline]
    pub fn committed(&self) -> usize {
        self.committed
    }

    /// Commits at least `bytes`, which the reservation has. Unless `exact`, it takes some more.
    pub fn grow(&mut self, space: &mut Space, bytes: usize, exact: bool) -> Result<(), Shortage> {
        let roomy = self.committed + LEAST_GROWTH.max(self.committed / GROWTH_SHARE);
        let wanted = if exact { bytes } else { bytes.max(roomy) };
        let end = wanted.next_multiple_of(self.base_page).min(self.reservation.len());
        space.commit_outside(self.start() + self.committed..self.start() + end)?;
        self.committed = end;
        Ok(())
    }

    /// Decommits what lies beyond `bytes`, if the back end lets it.
    pub fn shrink(&mut self, space: &mut Space, bytes: usize) {
        let end = bytes.next_multiple_of(self.base_page);
        let tail = self.start() + end..self.start() + self.committed;
        if end < self.committed && space.source_mut().decommit(tail).is_ok() {
            space.note_release_outside(self.committed - end);
            self.committed = end;
        }
    }

    /// The last call.
    pub fn release(&mut self, space: &mut Space) {
        space.source_mut().unreserve_committed(self.reservation.clone(), self.committed);
        space.note_release_outside(std::mem::take(&mut self.committed));
    }
}
