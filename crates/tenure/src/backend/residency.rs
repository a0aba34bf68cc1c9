//! What a pool needs in order to share a process and a machine with other users of memory.

use std::io;
use std::ops::Range;

/// A paged back end whose committed memory becomes resident only as it is touched.
///
/// It is public only so that [`Paging`](super::Paging) can name it. No other crate can.
pub trait Residency {
    /// Whether the system allows huge pages.
    fn has_huge_pages(&self) -> bool;

    /// How much of the base pages inside a range is resident.
    fn resident_bytes(&self, range: Range<usize>) -> usize;

    /// How much of all its committed memory is resident.
    fn all_resident_bytes(&self) -> usize;

    /// Gives the pages at `to` the contents of others without a copy, as far as it can. Returns the bytes that it
    /// carried, which then read as zero in `from`. After an error `from` is as it was, and `to` must never be used.
    ///
    /// # Safety
    /// Both ranges are whole pages, committed and apart, and the caller alone uses them.
    unsafe fn carry(&self, from: Range<usize>, to: usize) -> io::Result<usize>;

    /// Lets the system take pages back if it needs them. They stay committed, and lose their contents.
    ///
    /// # Safety
    /// The range is whole pages, committed and idle.
    unsafe fn offer(&self, range: Range<usize>);

    /// Frees the pages that were used densely as base pages, so that they come back huge.
    ///
    /// # Safety
    /// As for [`Residency::offer`].
    unsafe fn upgrade(&self, range: Range<usize>);

    /// Frees the memory, so that it reads as zero, and stays committed. Only the pages in `huge` will be
    /// huge. False if the contents may not be zero.
    ///
    /// # Safety
    /// The range is whole base pages, committed and idle.
    unsafe fn renew(&self, range: Range<usize>, huge: Range<usize>) -> bool;

    /// The tightest limit that counts the process's mapped bytes, resident or not.
    fn address_limit(&self) -> Option<usize>;
}

/// Whether so much of a range is resident that huge pages would waste little.
pub(crate) fn is_dense(resident: usize, bytes: usize) -> bool {
    resident > 0 && resident >= bytes - bytes / 8
}
