//! Size classes for small blocks, which are slots in slabs: steps of 64 bytes up to 1 KiB, then
//! eight steps for each doubling.

/// The unit of the page map. Slabs are whole granules, and any other block is at least one long.
pub(crate) const GRANULE: usize = 4096;
/// The largest slot. Any larger block is an extent of its own.
pub(crate) const MAX_SLOT: usize = GRANULE;
pub(crate) const CLASSES: usize = 32;
/// The most slots in a slab.
pub(crate) const SLOTS: usize = 64;
/// Slabs shrink to this, where whole granules allow it, so that a class in light use holds little.
const SLAB_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class(pub u8);

impl Class {
    /// The class for a size from 1 to [`MAX_SLOT`]. If the size is a multiple of a power of two,
    /// so is the slot's.
    #[inline]
    pub fn of(size: usize) -> Self {
        let units = (size - 1) / 64;
        let dropped = (units | 8).ilog2() - 3;
        Self((dropped as usize * 8 + (units >> dropped)) as u8)
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize % CLASSES
    }

    /// A table would be slower, since a program evicts it from the processor's cache between calls.
    #[inline]
    pub const fn size(self) -> usize {
        let dropped = (self.index() / 8).saturating_sub(1);
        ((self.index() - dropped * 8 + 1) << dropped) * 64
    }

    /// The slots fill whole granules exactly.
    pub fn slots(self) -> usize {
        let mut slots = SLOTS;
        while slots * self.size() > SLAB_BYTES && (slots / 2 * self.size()).is_multiple_of(GRANULE) {
            slots /= 2;
        }
        slots
    }

    /// The slot that starts at `offset` in a slab, if one does.
    #[inline]
    pub fn slot_at(self, offset: usize) -> Option<usize> {
        const RECIPROCALS: [u32; CLASSES] = {
            let (mut table, mut class) = ([0; CLASSES], 0);
            while class < CLASSES {
                table[class] = u32::MAX / Class(class as u8).size() as u32 + 1;
                class += 1;
            }
            table
        };
        let slot = ((offset as u64 * u64::from(RECIPROCALS[self.index()])) >> 32) as usize;
        (slot * self.size() == offset).then_some(slot)
    }
}
