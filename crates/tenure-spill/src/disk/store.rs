//! Hands out slots. Their room on the disk is taken first, so that a full disk fails an allocation and never a store.

use std::collections::BTreeSet;
use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fstatvfs, ftruncate};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tenure_os::heirs::Heirs;

use super::file::{Slot, SpillFile};
use super::folder;
use crate::PAGE;

/// The rest of the system keeps this much of the disk.
const SPARE_BYTES: u64 = 32 << 20;

pub struct Store {
    pub folder: PathBuf,
    /// The file for new pages, and its length in slots.
    file: Option<(Arc<SpillFile>, usize)>,
    /// They hold zeros.
    free: BTreeSet<usize>,
    /// Each with the slots that this process has freed since.
    frozen: Vec<(Weak<SpillFile>, BTreeSet<usize>)>,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, free: BTreeSet::new(), frozen: Vec::new() }
    }

    pub fn take(&mut self, count: usize) -> io::Result<Vec<Slot>> {
        let file = self.grow_to_hold(count).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the spill file in {} cannot grow: {error}", self.folder.display()),
            )
        })?;
        let indices = std::iter::from_fn(|| self.free.pop_first()).take(count);
        Ok(indices.map(|index| Slot { file: file.clone(), index }).collect())
    }

    fn grow_to_hold(&mut self, count: usize) -> io::Result<Arc<SpillFile>> {
        self.close_if_lost();
        let (spill, len) = match &mut self.file {
            Some(open) => open,
            none => none.insert((Arc::new(SpillFile::new(folder::create(&self.folder)?)?), 0)),
        };
        let (file, missing) = (spill.descriptor.get()?, count.saturating_sub(self.free.len()));
        let [end, added] = [*len, missing].map(|slots| slots as u64 * PAGE as u64);
        if missing > 0 {
            // Past this limit the call would raise a signal.
            if getrlimit(Resource::Fsize).current.is_some_and(|limit| end + added > limit) {
                return Err(Errno::FBIG.into());
            }
            if fstatvfs(file)
                .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < added + SPARE_BYTES)
            {
                return Err(Errno::NOSPC.into());
            }
            fallocate(file, FallocateFlags::empty(), end, added).inspect_err(|_| _ = ftruncate(file, end))?;
            self.free.extend(*len..*len + missing);
            *len += missing;
        }
        Ok(spill.clone())
    }

    /// Takes back a slot that holds zeros.
    pub fn put(&mut self, slot: Slot) {
        if self.file.as_ref().is_some_and(|(file, _)| Arc::ptr_eq(file, &slot.file)) {
            self.free.insert(slot.index);
        }
    }

    /// Gives the disk its room back, if no slot is in use.
    pub fn close_if_empty(&mut self) {
        if self.file.as_ref().is_some_and(|&(_, len)| len == self.free.len()) {
            self.close();
        }
    }

    pub fn close(&mut self) {
        (self.file, self.free) = (None, BTreeSet::new());
    }

    /// The program may have closed it.
    fn close_if_lost(&mut self) {
        if self.file.as_ref().is_some_and(|(file, _)| file.descriptor.get().is_err()) {
            self.close();
        }
    }

    /// New pages go to a new file.
    pub fn freeze(&mut self) {
        self.close_if_lost();
        self.frozen.retain(|(file, _)| file.strong_count() > 0);
        if let Some((file, _)) = self.file.take() {
            punch(&file, std::mem::take(&mut self.free));
            file.heirs.get_or_init(Heirs::new);
            self.frozen.push((Arc::downgrade(&file), BTreeSet::new()));
        }
    }

    /// Takes back a frozen slot. Returns whether its room has gone back to the disk at once.
    pub fn bury(&mut self, slot: &Slot) -> bool {
        let graves = self.frozen.iter_mut().find(|(file, _)| file.as_ptr() == Arc::as_ptr(&slot.file));
        graves.map(|(_, graves)| graves.insert(slot.index));
        self.reclaim();
        slot.file.is_left_alone()
    }

    /// Gives the disk the frozen slots that no process has any more.
    pub fn reclaim(&mut self) {
        for (file, graves) in self.frozen.iter_mut().filter(|(_, graves)| !graves.is_empty()) {
            if let Some(file) = file.upgrade().filter(|file| file.is_left_alone()) {
                punch(&file, std::mem::take(graves));
            }
        }
    }

    /// Drops what a process that has ended left of the frozen files in the page cache.
    pub fn sweep(&self) {
        for file in self.frozen.iter().filter_map(|(file, _)| file.upgrade()) {
            let _ = file.descriptor.get().map(|file| fadvise(file, 0, NonZero::new(0), Advice::DontNeed));
        }
    }
}

fn punch(file: &Arc<SpillFile>, indices: BTreeSet<usize>) {
    for run in Vec::from_iter(indices).chunk_by(|a, b| a + 1 == *b) {
        let _ = Slot { file: file.clone(), index: run[0] }.punch(run.len());
    }
}
