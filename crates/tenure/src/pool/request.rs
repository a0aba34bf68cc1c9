use crate::{Error, Result};

/// What to allocate: a size and options. A plain `usize` converts to one.
///
/// ```
/// use tenure::{PoolBuilder, Request};
///
/// let pool = PoolBuilder::default().build()?;
/// let buffer = pool.allocate(Request::new(10_000).align(4096).zeroed(true))?;
/// assert!(buffer.address().addr().get().is_multiple_of(4096));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub(super) bytes: usize,
    pub(super) align: usize,
    pub(super) zeroed: bool,
    pub(super) dense: bool,
    /// The block starts this far past an aligned address.
    pub(super) skew: usize,
}

impl Request {
    /// The largest size: 64 TiB.
    pub const MAX_BYTES: usize = crate::space::source::Source::MAX_BYTES;
    /// The largest alignment: 2 MiB.
    pub const MAX_ALIGN: usize = 2 << 20;

    /// Uninitialised bytes, at the pool's alignment. Zero bytes get an address of their own.
    #[inline]
    pub const fn new(bytes: usize) -> Self {
        Self { bytes, align: 1, zeroed: false, dense: false, skew: 0 }
    }

    /// Room for `count` values of `T`.
    #[inline]
    pub const fn array<T>(count: usize) -> Self {
        Self::new(count.saturating_mul(size_of::<T>())).align(align_of::<T>())
    }

    /// At least this alignment: a power of two up to [`Request::MAX_ALIGN`].
    #[inline]
    #[must_use]
    pub const fn align(self, align: usize) -> Self {
        Self { align, ..self }
    }

    /// Whether the bytes must be zero. Fresh pages are not written, so they cost nothing until used.
    #[inline]
    #[must_use]
    pub const fn zeroed(self, zeroed: bool) -> Self {
        Self { zeroed, ..self }
    }

    /// Whether the whole block is about to be written. It may then start on huge pages, which fault in
    /// several times faster. Without this, a host pool finds out from the blocks before it.
    #[inline]
    #[must_use]
    pub const fn dense(self, dense: bool) -> Self {
        Self { dense, ..self }
    }

    #[inline]
    pub(super) fn check(self) -> Result<()> {
        if self.bytes > Self::MAX_BYTES {
            return Err(Error::TooLarge);
        }
        if !self.align.is_power_of_two() || self.align > Self::MAX_ALIGN {
            return Err(Error::BadAlignment(self.align));
        }
        Ok(())
    }

    pub(crate) fn bytes(self) -> usize {
        self.bytes
    }

    pub(crate) fn is_zeroed(self) -> bool {
        self.zeroed
    }
}

impl From<usize> for Request {
    #[inline]
    fn from(bytes: usize) -> Self {
        Self::new(bytes)
    }
}
