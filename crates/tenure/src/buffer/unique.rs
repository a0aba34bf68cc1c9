use std::fmt;
use std::ptr::NonNull;

use super::memory::Memory;
use crate::pool::Lease;
use crate::{Place, Pod, Request, Result};

/// The only handle to some memory, which goes back to its pool or owner on drop.
///
/// It has no reference count, and may outlive its pool.
///
/// ```
/// let pool = tenure::PoolBuilder::default().build()?;
/// let mut buffer = pool.allocate(12)?;
/// assert!(buffer.as_slice::<f32>().is_err()); // recycled bytes are never readable
/// buffer.fill(1.5f32)?[2] = 4.0;
/// assert_eq!(buffer.as_slice::<f32>()?, [1.5, 1.5, 4.0]);
/// # Ok::<(), tenure::Error>(())
/// ```
///
/// A view cannot outlive its buffer:
///
/// ```compile_fail,E0505
/// let buffer = tenure::Buffer::adopt(vec![1u8]);
/// let view = buffer.as_slice::<u8>().unwrap();
/// drop(buffer);
/// assert_eq!(view, [1]);
/// ```
pub struct Buffer(pub(super) Memory);

impl Buffer {
    #[inline]
    pub(crate) fn leased(lease: Lease, request: Request, place: Place) -> Self {
        Self(Memory::leased(lease, request.bytes(), place, request.is_zeroed()))
    }

    /// An error in a child process that did not inherit the memory.
    #[inline]
    pub(crate) fn check_inherited(&self) -> Result<()> {
        if self.place() == Place::Host { Ok(()) } else { self.0.check_inherited() }
    }

    /// Takes over a `Vec`, a writable mapped file or any other owner of values, without a copy.
    /// For read-only owners there is [`SharedBuffer::adopt`](crate::SharedBuffer::adopt).
    pub fn adopt<T: Pod>(owner: impl AsMut<[T]> + Send + 'static) -> Self {
        Self(Memory::adopt(owner))
    }

    /// The first byte's address, in the buffer's place.
    #[inline]
    pub fn address(&self) -> NonNull<u8> {
        self.0.address(0)
    }

    /// The bytes that were asked for.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The bytes that the pool set aside.
    pub fn allocated_size(&self) -> usize {
        self.0.allocated_size()
    }

    /// Where the memory lies.
    pub fn place(&self) -> Place {
        self.0.place()
    }

    /// Whether it has been zeroed, filled or copied into.
    pub fn is_initialised(&self) -> bool {
        self.0.is_initialised()
    }

    /// The contents. An error if they are uninitialised, on a device, or not whole aligned values.
    /// It waits for any copy or fill that a stream is still making into them.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> Result<&[T]> {
        self.0.slice(0..self.size())
    }

    /// The contents, to change. The errors are those of [`Buffer::as_slice`].
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> Result<&mut [T]> {
        self.0.slice_mut()
    }

    /// Sets every byte to zero, on a device too.
    pub fn zero(&mut self) -> Result<()> {
        self.0.zero()
    }

    /// Sets every value, and returns them.
    pub fn fill<T: Pod>(&mut self, value: T) -> Result<&mut [T]> {
        self.0.fill_with(|_| value)
    }

    /// Sets each value from its index, and returns them.
    pub fn fill_with<T: Pod>(&mut self, value_at: impl FnMut(usize) -> T) -> Result<&mut [T]> {
        self.0.fill_with(value_at)
    }

    /// Copies in values that have exactly the buffer's size, and returns the copy.
    pub fn copy_from_slice<T: Pod>(&mut self, values: &[T]) -> Result<&mut [T]> {
        self.0.copy_from_slice(values)
    }

    /// Changes the size and keeps the address. In an initialised buffer, added bytes are zero.
    /// False, with nothing changed, if there is no room, the memory was adopted, or it was allocated
    /// on a device's stream.
    #[must_use]
    pub fn resize_in_place(&mut self, size: usize) -> bool {
        self.0.resize_in_place(size)
    }

    /// Adopts initialised memory in any place. `owner` is dropped when the memory is no longer used.
    ///
    /// # Safety
    /// Until then the bytes stay valid in that place, and nothing else uses them. A device's are given
    /// only to streams of that device's driver.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_parts(
        address: NonNull<u8>,
        size: usize,
        place: Place,
        owner: impl Send + 'static,
    ) -> Self {
        // SAFETY: the caller's promise is the same.
        Self(unsafe { Memory::from_raw_parts(address, size, place, owner) })
    }

    /// Makes the buffer readable after it was written through its address.
    ///
    /// # Safety
    /// Every byte has been written.
    #[allow(unsafe_code)]
    pub unsafe fn assume_initialised(&mut self) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.assume_initialised() }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p}, {})", self.size(), self.address(), self.place())
    }
}
