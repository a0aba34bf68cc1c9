//! The area of one reservation, and how each of its pages is mapped.
//!
//! A page is mapped while any of it is committed. Its settings change only as a whole, so that it stays
//! in one mapping and can move. The callers of these methods vouch for what [`Paging`] requires.
//!
//! [`Paging`]: crate::backend::Paging

use std::io;
use std::ops::Range;

use super::mappings;
use super::syscalls::{self, Mapped, PAGE};
use super::zones::Zone;
use crate::backend::residency::is_dense;
use tenure_os::malloc::{Direct, Records};
use tenure_os::process::resident_bytes;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mapping {
    #[default]
    None,
    Base,
    Huge,
    /// Another mapping may lie here, so it is never touched again.
    Lost,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Page {
    committed: u32,
    mapping: Mapping,
    /// It has been shared with a child process, and a write since then would have split it.
    forked: bool,
}

impl Page {
    fn may_be_split(&self) -> bool {
        self.mapping == Mapping::Base || self.mapping == Mapping::Huge && self.forked
    }
}

pub(super) struct Area {
    pub range: Range<usize>,
    /// Without a zone, the addresses are held by a mapping with no access.
    zone: Option<Zone>,
    /// Up to the last that has been used.
    pages: Records<Page>,
}

impl Area {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let zone = Zone::claim(bytes);
        let start = match &zone {
            Some(zone) => zone.start,
            None => syscalls::reserve(bytes, PAGE)?.addr().get(),
        };
        Ok(Self { range: start..start + bytes, zone, pages: Records::new_in(Direct) })
    }

    /// The indices of the pages that a range touches.
    fn indices(&self, range: &Range<usize>) -> Range<usize> {
        (range.start - self.range.start) / PAGE..(range.end - self.range.start).div_ceil(PAGE)
    }

    fn addresses(&self, indices: &Range<usize>) -> Range<usize> {
        self.range.start + indices.start * PAGE..self.range.start + indices.end * PAGE
    }

    /// The part of a range that lies in a page.
    fn part(&self, range: &Range<usize>, index: usize) -> Range<usize> {
        let page = self.addresses(&(index..index + 1));
        page.start.max(range.start)..page.end.min(range.end)
    }

    fn memory(&self, indices: &Range<usize>) -> Mapped {
        // SAFETY: the pages are ours, and each caller destroys only what is idle.
        unsafe { Mapped::new(self.addresses(indices)) }
    }

    /// Acts on each run of pages that have the same key.
    fn each_run<K: PartialEq>(
        &mut self,
        mut indices: Range<usize>,
        key: impl Fn(&Self, usize) -> K,
        mut act: impl FnMut(&mut Self, K, Range<usize>) -> io::Result<()>,
    ) -> io::Result<()> {
        while let Some(first) = indices.next() {
            let common = key(self, first);
            indices.start = indices.clone().find(|&index| key(self, index) != common).unwrap_or(indices.end);
            act(self, common, first..indices.start)?;
        }
        Ok(())
    }

    fn set_mapping(&mut self, indices: Range<usize>, mapping: Mapping) {
        for page in &mut self.pages[indices] {
            (page.mapping, page.forked) = (mapping, false);
        }
    }

    fn advise(&mut self, indices: Range<usize>, mapping: Mapping) {
        self.memory(&indices).set_huge(mapping == Mapping::Huge);
        self.set_mapping(indices, mapping);
    }

    /// Makes a range's pages accessible. `huge` says how those that it covers whole should be backed, or
    /// `None` that they are about to be replaced.
    fn map(&mut self, range: &Range<usize>, huge: Option<bool>) -> io::Result<()> {
        let indices = self.indices(range);
        self.pages
            .try_reserve(indices.end.saturating_sub(self.pages.len()))
            .or(Err(io::ErrorKind::OutOfMemory))?;
        self.pages.resize(indices.end.max(self.pages.len()), Page::default());
        // One touch would bring in all of a huge page, so a page that is committed in part is not huge.
        let key = |this: &Self, index| {
            let is_huge = huge == Some(true) && this.part(range, index).len() == PAGE;
            (this.pages[index].mapping, if is_huge { Mapping::Huge } else { Mapping::Base })
        };
        let mapped = self.each_run(indices.clone(), key, |this, (now, wanted), run| {
            match (now, &this.zone) {
                (Mapping::Lost, _) => return Err(io::ErrorKind::AlreadyExists.into()),
                (Mapping::None, Some(_)) => {
                    syscalls::map_unless_taken(this.addresses(&run), syscalls::ACCESS)?
                }
                (Mapping::None, None) => this.memory(&run).allow_access()?,
                _ => {}
            }
            if huge.is_none() {
                this.set_mapping(run, Mapping::Base);
            } else if now != wanted && mappings::make_room(2) {
                this.advise(run, wanted);
            } else if now == Mapping::None {
                this.advise(run, Mapping::Base);
            }
            Ok(())
        });
        if mapped.is_err() {
            let _ = self.release(indices, |this, index| this.pages[index].committed == 0);
        }
        mapped
    }

    /// Frees the chosen pages and, unless mappings are short, gives up their addresses too.
    fn release(&mut self, indices: Range<usize>, is_chosen: impl Fn(&Self, usize) -> bool) -> io::Result<()> {
        let key = |this: &Self, index: usize| {
            matches!(this.pages[index].mapping, Mapping::Base | Mapping::Huge) && is_chosen(this, index)
        };
        self.each_run(indices, key, |this, is_chosen, run| {
            let memory = this.memory(&run);
            let unmap =
                || if this.zone.is_some() { memory.unmap() } else { memory.replace_with_reservation() };
            if !is_chosen {
                Ok(())
            } else if mappings::make_room(2) && unmap().is_ok() {
                this.set_mapping(run, Mapping::None);
                Ok(())
            } else {
                memory.discard()
            }
        })
    }

    /// # Safety
    /// As for [`Paging::commit`](crate::backend::Paging::commit).
    pub unsafe fn commit(&mut self, range: Range<usize>, huge: bool) -> io::Result<()> {
        self.map(&range, Some(huge))?;
        for index in self.indices(&range) {
            self.pages[index].committed += self.part(&range, index).len() as u32;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Paging::decommit`](crate::backend::Paging::decommit).
    pub unsafe fn decommit(&mut self, range: Range<usize>) -> io::Result<()> {
        let indices = self.indices(&range);
        let empties = |this: &Self, index: usize| {
            this.pages[index].committed as usize == this.part(&range, index).len()
        };
        for index in indices.clone() {
            if !empties(self, index) {
                self.discard_part(&range, index)?;
            }
        }
        self.release(indices.clone(), empties)?;
        for index in indices {
            self.pages[index].committed -= self.part(&range, index).len() as u32;
        }
        Ok(())
    }

    /// Frees the idle part of a page whose rest may be in use.
    fn discard_part(&mut self, idle: &Range<usize>, index: usize) -> io::Result<()> {
        // SAFETY: the part is idle.
        let part = unsafe { Mapped::new(self.part(idle, index)) };
        if self.pages[index].mapping == Mapping::Huge {
            // Or the kernel would soon make it whole again.
            if mappings::make_room(2) {
                self.advise(index..index + 1, Mapping::Base);
            }
            part.split_huge_page();
        }
        part.discard()
    }

    /// # Safety
    /// As for [`Residency::renew`](crate::backend::residency::Residency::renew).
    pub unsafe fn renew(&mut self, range: Range<usize>, huge: Range<usize>) -> io::Result<()> {
        // `None` for a page that is covered in part.
        let wanted = |this: &Self, index: usize| {
            let part = this.part(&range, index);
            (part.len() == PAGE).then_some(if huge.contains(&part.start) {
                Mapping::Huge
            } else {
                Mapping::Base
            })
        };
        self.each_run(self.indices(&range), wanted, |this, wanted, mut run| {
            let Some(wanted) = wanted else {
                return run.try_for_each(|index| this.discard_part(&range, index));
            };
            if this.pages[run.clone()].iter().any(|page| page.mapping != wanted) && mappings::make_room(2) {
                this.advise(run.clone(), wanted);
            }
            this.memory(&run).discard()
        })
    }

    /// The records of whole pages.
    pub fn records(&mut self, range: &Range<usize>) -> &mut [Page] {
        let indices = self.indices(range);
        &mut self.pages[indices]
    }

    /// Moves pages here. Their records and [`Area::note_departure`] must follow.
    ///
    /// # Safety
    /// As for [`Paging::move_pages`](crate::backend::Paging::move_pages).
    pub unsafe fn receive(&mut self, from: Range<usize>, to: Range<usize>) -> io::Result<()> {
        self.map(&to, None)?;
        let indices = self.indices(&to);
        // SAFETY: the pages are idle.
        let moved = unsafe { Mapped::new(from) }.move_to(&self.memory(&indices));
        if moved.is_err() {
            // The kernel may have unmapped the target. Unless we can map it anew, we cannot tell whose it is.
            if syscalls::map_unless_taken(to, syscalls::ACCESS).is_ok() {
                self.advise(indices.clone(), Mapping::Base);
                let _ = self.release(indices, |_, _| true);
            } else {
                self.set_mapping(indices, Mapping::Lost);
            }
        }
        moved
    }

    /// Gives the committed page at `to` the memory of the one at `from`, which then reads as zero. False if that
    /// still has its contents. An error means that `to` is no longer ours.
    ///
    /// # Safety
    /// The caller alone uses both, and wants nothing that is in `to`.
    pub unsafe fn take_over(&mut self, from: usize, to: usize, source: Page) -> io::Result<bool> {
        // Outside a zone, another thread could get the target if the move failed.
        if self.zone.is_none() || !mappings::make_room(4) {
            return Ok(false);
        }
        let indices = self.indices(&(to..to + PAGE));
        // SAFETY: the caller's promise.
        if unsafe { Mapped::new(from..from + PAGE) }.move_to(&self.memory(&indices)).is_ok() {
            self.pages[indices.start] = source;
            return Ok(true);
        }
        match syscalls::map_unless_taken(to..to + PAGE, syscalls::ACCESS) {
            Ok(()) => self.advise(indices, Mapping::Base),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => {
                self.set_mapping(indices, Mapping::Lost);
                return Err(error);
            }
        }
        Ok(false)
    }

    /// How much of its memory is resident.
    pub fn resident_bytes(&self) -> usize {
        let is_mapped = |page: &Page| matches!(page.mapping, Mapping::Base | Mapping::Huge);
        let (mut first, mut bytes) = (0, 0);
        for run in self.pages.chunk_by(|a, b| is_mapped(a) == is_mapped(b)) {
            if is_mapped(&run[0]) {
                bytes += resident_bytes(self.addresses(&(first..first + run.len())));
            }
            first += run.len();
        }
        bytes
    }

    /// # Safety
    /// The pages have moved away.
    pub unsafe fn note_departure(&mut self, range: Range<usize>) {
        self.records(&range).iter_mut().for_each(|page| page.committed = 0);
        // They have no memory left, so a failure loses nothing.
        let _ = self.release(self.indices(&range), |_, _| true);
    }

    /// # Safety
    /// As for [`Residency::offer`](crate::backend::residency::Residency::offer).
    pub unsafe fn offer(&self, range: Range<usize>) {
        let memory = self.memory(&self.indices(&range));
        let _ = memory.free_lazily().or_else(|_| memory.discard());
    }

    /// # Safety
    /// As for [`Area::offer`].
    pub unsafe fn upgrade(&mut self, range: Range<usize>) {
        let upgrades = |this: &Self, index: usize| {
            let resident = || resident_bytes(this.addresses(&(index..index + 1)));
            this.pages[index].may_be_split() && is_dense(resident(), PAGE)
        };
        let _ = self.each_run(self.indices(&range), upgrades, |this, upgrades, run| {
            if !upgrades || !mappings::make_room(2) {
                return Ok(());
            }
            let memory = this.memory(&run);
            this.advise(run, Mapping::Huge);
            memory.discard()
        });
    }

    /// Says whether a range's pages may have been shared with a child process.
    pub fn set_forked(&mut self, range: Range<usize>, forked: bool) {
        let indices = self.indices(&range);
        self.pages.iter_mut().take(indices.end).skip(indices.start).for_each(|page| page.forked = forked);
    }

    /// # Safety
    /// Nothing uses it afterwards.
    pub unsafe fn unreserve(mut self) {
        let is_ours = |this: &Self, index: usize| match this.pages[index].mapping {
            Mapping::None => this.zone.is_none(),
            mapping => mapping != Mapping::Lost,
        };
        let _ = self.each_run(0..self.pages.len(), is_ours, |this, is_ours, run| {
            if is_ours { this.memory(&run).unmap() } else { Ok(()) }
        });
        if self.zone.is_none() {
            let _ = self.memory(&(self.pages.len()..self.range.len() / PAGE)).unmap();
        }
    }
}
