//! A spill file is a row of slots, each of which holds a page.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fstatfs};
use tenure_os::descriptor::Descriptor;
use tenure_os::heirs::Heirs;

use super::memory::{self, Alias};
use crate::PAGE;

const OVERLAYFS: u32 = 0x794c_7630;
/// One call reads no more than the disk's largest request, which may be as small as this.
const MOST_ADVISED: usize = 256 << 10;

pub struct SpillFile {
    pub descriptor: Descriptor,
    /// The calls on a range of the page cache miss the real file behind an overlay, as in a container.
    is_overlaid: bool,
    /// Once a fork has shared it, a slot must not change while another process may have it.
    pub heirs: OnceLock<io::Result<Heirs>>,
    /// It keeps a later file from getting the same inode, if the program closes this one.
    _anchor: Alias,
}

impl SpillFile {
    pub fn new(file: File) -> io::Result<Self> {
        let (is_overlaid, _anchor) = (fstatfs(&file)?.f_type as u32 == OVERLAYFS, Alias::new(&file, 0)?);
        Ok(Self { descriptor: Descriptor::new(file)?, is_overlaid, heirs: OnceLock::new(), _anchor })
    }

    /// Whether it is frozen, and every other process that had it is gone.
    pub fn is_left_alone(&self) -> bool {
        self.heirs.get().is_some_and(|heirs| heirs.as_ref().is_ok_and(Heirs::are_gone))
    }
}

#[derive(Clone)]
pub struct Slot {
    pub(super) file: Arc<SpillFile>,
    pub(super) index: usize,
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.index == other.index
    }
}

pub struct Eviction {
    /// `None` if the system does not say.
    pub written: Option<usize>,
    /// It is mapped again, or a driver holds it.
    pub has_stayed: bool,
}

impl Slot {
    pub fn is_frozen(&self) -> bool {
        self.file.heirs.get().is_some()
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn follows(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.index == other.index + 1
    }

    /// The file, and the slot's offset in it.
    pub fn place(&self) -> io::Result<(&File, u64)> {
        Ok((self.file.descriptor.get()?, self.index as u64 * PAGE as u64))
    }

    /// Brings it into the page cache. A failure shows again when the page is touched.
    pub fn fetch(&self) {
        if let Ok((file, offset)) = self.place() {
            // Only a fault gets a huge folio. The advice reads whatever that has left.
            if !Alias::new(file, offset).is_ok_and(|alias| alias.touch()) {
                for start in (offset..offset + PAGE as u64).step_by(MOST_ADVISED) {
                    let _ = fadvise(file, start, NonZero::new(MOST_ADVISED as u64), Advice::WillNeed);
                }
            }
        }
    }

    /// The same for a page that is about to be written for the first time. Much of that fault's work is then done.
    pub fn fetch_to_write(&self) {
        let _ = self
            .place()
            .and_then(|(file, offset)| Alias::new(file, offset))
            .map(|alias| alias.touch_to_write());
    }

    /// The same for a slot that no page has yet.
    pub fn prepare(&self) -> io::Result<()> {
        self.place().and_then(|(file, offset)| file.write_all_at(memory::zeros(), offset))
    }

    /// Writes what has changed, and drops it from the page cache. An error means that its contents are lost.
    pub fn evict(&self) -> io::Result<Eviction> {
        // If the program has closed the file, the page is left to the kernel.
        let Ok((file, offset)) = self.place() else {
            return Ok(Eviction { written: Some(0), has_stayed: false });
        };
        let Ok(alias) = Alias::new(file, offset) else {
            return Ok(Eviction { written: Some(0), has_stayed: true });
        };
        let written = self.dirty_bytes(1);
        if self.file.is_overlaid { alias.write_back() } else { memory::write_back(file, offset) }?;
        let _ = fadvise(file, offset, NonZero::new(PAGE as u64), Advice::DontNeed);
        Ok(Eviction { written, has_stayed: alias.resident_bytes() > PAGE / 8 })
    }

    fn dirty_bytes(&self, count: usize) -> Option<usize> {
        let (file, offset) = self.place().ok().filter(|_| !self.file.is_overlaid)?;
        memory::dirty_bytes(file, offset, (count * PAGE) as u64)
    }

    /// Makes this slot and those after it zeros, without writing what they held. They keep their room on the disk.
    pub fn clear(&self, count: usize) -> io::Result<()> {
        let ((file, offset), len) = (self.place()?, (count * PAGE) as u64);
        // This stops no fault, but would write what is dirty.
        if self.dirty_bytes(count) == Some(0) {
            let _ = fadvise(file, offset, NonZero::new(len), Advice::DontNeed);
        }
        Ok(fallocate(file, FallocateFlags::ZERO_RANGE, offset, len).or_else(|_| {
            self.punch(count).and_then(|()| fallocate(file, FallocateFlags::empty(), offset, len))
        })?)
    }

    /// Gives their room back.
    pub(super) fn punch(&self, count: usize) -> rustix::io::Result<()> {
        let (file, offset) = self.place().or(Err(rustix::io::Errno::BADF))?;
        fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, (count * PAGE) as u64)
    }
}
