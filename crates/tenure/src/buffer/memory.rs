//! Bytes, their owner, and the checks that make a slice of them sound.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use super::ordering::Ordering;
use crate::pool::Lease;
use crate::stream::Access;
use crate::{Error, Place, Pod, Result};
use tenure_os::fork::Process;

/// `size` bytes at `start`, which nothing else writes, and reads only if they are not `writable`,
/// once the streams' work in `ordering` has run.
pub(super) struct Memory {
    start: NonNull<u8>,
    size: usize,
    place: Place,
    initialised: bool,
    writable: bool,
    pub ordering: Ordering,
    owner: Owner,
}

enum Owner {
    Pool(Lease),
    /// With the only process that has the memory, unless it is the host's.
    Foreign(#[expect(dead_code, reason = "it is only dropped")] Foreign, Option<Process>),
}

/// A box, held as a pointer because moving a `Box` would invalidate the pointers into it.
struct Foreign(NonNull<dyn Send>);

impl Foreign {
    fn new<O: Send + 'static>(owner: O) -> (Self, NonNull<O>) {
        let owner = NonNull::from(Box::leak(Box::new(owner)));
        (Self(owner), owner)
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        // SAFETY: the pointer is a leaked box's, and no borrow of the bytes outlives their `Memory`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        if self.ordering.has_uses() && !self.ordering.end(self.lease()) {
            // A stream may still be using the bytes, so they are never given back.
            std::mem::forget(std::mem::replace(&mut self.owner, Owner::Foreign(Foreign::new(()).0, None)));
        }
    }
}

// SAFETY: the bytes are plain data, and every owner is `Send`.
unsafe impl Send for Memory {}
// SAFETY: a shared `Memory` only reads the bytes, and never touches a foreign owner.
unsafe impl Sync for Memory {}
impl std::panic::UnwindSafe for Memory {}
impl std::panic::RefUnwindSafe for Memory {}

impl Memory {
    #[inline]
    pub fn leased(lease: Lease, size: usize, place: Place, zeroed: bool) -> Self {
        Self {
            start: lease.address(),
            size,
            place,
            initialised: zeroed,
            writable: true,
            ordering: Ordering::default(),
            owner: Owner::Pool(lease),
        }
    }

    pub fn adopt<T: Pod, O: AsMut<[T]> + Send + 'static>(owner: O) -> Self {
        let (foreign, mut owner) = Foreign::new(owner);
        // SAFETY: this is the only borrow of the owner until it drops.
        Self::foreign(NonNull::from(unsafe { owner.as_mut() }.as_mut()), true, foreign)
    }

    pub fn adopt_read_only<T: Pod, O: AsRef<[T]> + Send + 'static>(owner: O) -> Self {
        let (foreign, owner) = Foreign::new(owner);
        // SAFETY: this is the only borrow of the owner until it drops.
        Self::foreign(NonNull::from(unsafe { owner.as_ref() }.as_ref()), false, foreign)
    }

    /// # Safety
    /// As for [`Buffer::from_raw_parts`](crate::Buffer::from_raw_parts).
    pub unsafe fn from_raw_parts(
        start: NonNull<u8>,
        size: usize,
        place: Place,
        owner: impl Send + 'static,
    ) -> Self {
        Self::adopted(start, size, place, true, Foreign::new(owner).0)
    }

    fn foreign<T>(values: NonNull<[T]>, writable: bool, owner: Foreign) -> Self {
        let (start, size) = (values.cast(), values.len() * size_of::<T>());
        Self::adopted(start, size, Place::Host, writable, owner)
    }

    fn adopted(start: NonNull<u8>, size: usize, place: Place, writable: bool, owner: Foreign) -> Self {
        let (ordering, owner) =
            (Ordering::default(), Owner::Foreign(owner, (place != Place::Host).then(Process::current)));
        Self { start, size, place, initialised: true, writable, ordering, owner }
    }

    pub fn lease(&self) -> Option<&Lease> {
        match &self.owner {
            Owner::Pool(lease) => Some(lease),
            Owner::Foreign(..) => None,
        }
    }

    /// An error in a child process that did not inherit the memory.
    pub fn check_inherited(&self) -> Result<()> {
        match &self.owner {
            Owner::Pool(lease) => lease.check_inherited(),
            Owner::Foreign(_, process) => process.map_or(Ok(()), Process::check).map_err(Error::Backend),
        }
    }

    /// Waits for the streams' work that an access from the host must follow.
    pub fn wait(&self, access: Access) -> Result<()> {
        self.check_inherited()?;
        // A device's bytes are mostly written by kernels, on the streams that are marked.
        self.ordering.wait(access, !self.place.is_host_visible())
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn allocated_size(&self) -> usize {
        self.lease().map_or(self.size, Lease::size)
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn is_initialised(&self) -> bool {
        self.initialised
    }

    /// # Safety
    /// Every byte has been written.
    pub unsafe fn assume_initialised(&mut self) {
        self.initialised = true;
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// The address at an offset. On a device it need not lie in any allocation that Rust knows.
    #[inline]
    pub fn address(&self, offset: usize) -> NonNull<u8> {
        self.start.map_addr(|start| start.saturating_add(offset))
    }

    /// A range as values of `T`, if the host can reach it and the type fits it.
    #[inline]
    fn typed<T>(&self, range: Range<usize>, access: Access) -> Result<NonNull<[T]>> {
        if !self.place.is_host_visible() {
            return Err(Error::NotOnHost(self.place));
        }
        if self.place != Place::Host || self.ordering.has_uses() {
            self.wait(access)?;
        }
        if range.is_empty() {
            return Ok(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));
        }
        let start = self.address(range.start).cast::<T>();
        if range.end > self.size || !start.is_aligned() || !range.len().is_multiple_of(size_of::<T>()) {
            let (bytes, name) = (range.len(), std::any::type_name::<T>());
            return Err(Error::Mismatch(format!(
                "{bytes} bytes at {start:p} are not whole, aligned values of {name}"
            )));
        }
        Ok(NonNull::slice_from_raw_parts(start, range.len() / size_of::<T>()))
    }

    /// All of it as values of `T`, initialised or not.
    pub fn typed_for_writing<T>(&self) -> Result<NonNull<[T]>> {
        self.typed(0..self.size, Access::Write)
    }

    #[inline]
    fn readable<T>(&self, range: Range<usize>, access: Access) -> Result<NonNull<[T]>> {
        let needs_bytes = !range.is_empty();
        let values = self.typed(range, access)?;
        if needs_bytes && !self.initialised { Err(Error::Uninitialised) } else { Ok(values) }
    }

    #[inline]
    pub fn slice<T: Pod>(&self, range: Range<usize>) -> Result<&[T]> {
        // SAFETY: the bytes are ours, initialised and aligned; any are a `T`; none change while shared.
        self.readable(range, Access::Read).map(|values| unsafe { values.as_ref() })
    }

    #[inline]
    pub fn slice_mut<T: Pod>(&mut self) -> Result<&mut [T]> {
        assert!(self.writable, "only writable memory gets a unique handle");
        // SAFETY: as for `slice`, and the borrow is unique.
        self.readable(0..self.size, Access::Write).map(|mut values| unsafe { values.as_mut() })
    }

    /// Sets every value with `write`, which must set all that it is given.
    fn initialise<T: Pod>(&mut self, write: impl FnOnce(&mut [MaybeUninit<T>])) -> Result<&mut [T]> {
        assert!(self.writable, "only writable memory gets a unique handle");
        let values = self.typed_for_writing::<T>()?;
        // SAFETY: the bytes are ours and aligned, and the borrow is unique.
        write(unsafe { std::slice::from_raw_parts_mut(values.cast().as_ptr(), values.len()) });
        self.initialised = true;
        self.slice_mut()
    }

    pub fn fill_with<T: Pod>(&mut self, mut value_at: impl FnMut(usize) -> T) -> Result<&mut [T]> {
        self.initialise(|slots| {
            for (index, slot) in slots.iter_mut().enumerate() {
                slot.write(value_at(index));
            }
        })
    }

    pub fn copy_from_slice<T: Pod>(&mut self, values: &[T]) -> Result<&mut [T]> {
        let (bytes, size) = (size_of_val(values), self.size);
        if bytes != size {
            return Err(Error::Mismatch(format!("{bytes} bytes cannot be copied into a buffer of {size}")));
        }
        self.initialise(|slots| _ = slots.write_copy_of_slice(&values[..slots.len()]))
    }

    pub fn zero(&mut self) -> Result<()> {
        self.wait(Access::Write)?;
        match &self.owner {
            Owner::Pool(lease) => {
                // SAFETY: the block is committed and ours, and the borrow is unique.
                unsafe { lease.zero(0..self.size) }.map_err(Error::Backend)?;
            }
            Owner::Foreign(..) => drop(self.fill_with(|_| 0u8)?),
        }
        self.initialised = true;
        Ok(())
    }

    pub fn resize_in_place(&mut self, size: usize) -> bool {
        if self.check_inherited().and_then(|()| self.ordering.wait(Access::Write, true)).is_err() {
            return false;
        }
        let Owner::Pool(lease) = &mut self.owner else { return false };
        if !lease.resize_in_place(size) {
            return false;
        }
        let old_size = self.size;
        // SAFETY: the block now has these bytes.
        if self.initialised && unsafe { lease.zero(old_size..size) }.is_err() {
            lease.resize_in_place(old_size);
            return false;
        }
        self.size = size;
        true
    }
}
