//! Where pools get their memory: the only code that calls the system or a driver.
#![allow(unsafe_code)]

#[cfg(feature = "cuda")]
mod cuda;
mod heap;
#[cfg(target_os = "linux")]
mod host;
pub(crate) mod residency;
mod simulated;

use std::alloc::Layout;
use std::any::Any;
use std::io;
use std::ptr::NonNull;

#[cfg(feature = "cuda")]
pub use cuda::{Cuda, Pinned};
pub use heap::Heap;
#[cfg(target_os = "linux")]
pub use host::Host;
pub use simulated::Simulated;

pub use crate::stream::{DeviceEvent, DeviceQueue};
use crate::{Place, Stream};

/// A source of memory regions.
///
/// A pool may call its back end while locked, so the back end must not call that pool.
///
/// # Safety
/// - A region has the layout that was asked for, and overlaps no other that is not yet released.
/// - If the place is [host-visible](Place::is_host_visible), any thread may read and write a region,
///   and nothing else does.
/// - Bytes that a method promises are zero are zero.
/// - The place, the alignment and the paging never change.
/// - If there is a default stream, it can copy to and from the regions.
pub unsafe trait Backend: Any + Send + Sync {
    /// A short name, for reports.
    fn name(&self) -> &str;

    /// Where the memory lies.
    fn place(&self) -> Place;

    /// The least alignment of every block: a power of two up to 4,096. Pools raise it to 64.
    fn alignment(&self) -> usize;

    /// A new region, with any contents. The size is not zero, and the alignment is at most 2 MiB.
    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>>;

    /// A new region of zeros. Override this where that can be had without writing them.
    fn acquire_zeroed(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        let region = self.acquire(layout)?;
        // SAFETY: the region was just acquired, and nothing else has it.
        unsafe { self.zero(region, layout.size()).inspect_err(|_| self.release(region, layout))? };
        Ok(region)
    }

    /// Gives a region back.
    ///
    /// # Safety
    /// It was acquired from this back end with this layout, and is not used again.
    unsafe fn release(&self, region: NonNull<u8>, layout: Layout);

    /// Sets bytes to zero. Device back ends must override this.
    ///
    /// # Safety
    /// The bytes lie in an acquired region or in committed pages, and the caller alone uses them.
    unsafe fn zero(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        if !self.place().is_host_visible() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // SAFETY: the host can write here, and the caller alone uses the bytes.
        unsafe { at.write_bytes(0, bytes) };
        Ok(())
    }

    /// The back end's control over pages, if it has any. A pool then uses that instead of regions.
    fn paging(&self) -> Option<&dyn Paging> {
        None
    }

    /// The stream for synchronous copies and fills. Without one, a device's buffers have none.
    /// [`Stream::from_queue`] makes one for a device that tenure does not know.
    fn default_stream(&self) -> Option<&Stream> {
        None
    }

    /// Whether a forked child can use the memory and the back end. If not, the pools that it inherits
    /// refuse to allocate, and never call their back end.
    fn survives_fork(&self) -> bool {
        self.place() == Place::Host
    }

    /// An error if a device that could reach the memory is refused. Only the crate's own back ends have this.
    #[doc(hidden)]
    fn check_peer(&self, device: u32) -> io::Result<()> {
        let _ = device;
        Ok(())
    }
}

/// Addresses that are reserved apart from the pages behind them.
///
/// A method that fails leaves every page as it was, except that idle contents may be lost.
///
/// # Safety
/// As for [`Backend`], with a reservation for a region and only committed pages usable.
pub unsafe trait Paging {
    /// The sizes that this back end works in. They never change.
    fn geometry(&self) -> Geometry;

    /// Reserves addresses, aligned to a page. `bytes` is a multiple of the page.
    fn reserve(&self, bytes: usize) -> io::Result<NonNull<u8>>;

    /// Gives back a whole reservation, with any pages that are still committed in it.
    ///
    /// # Safety
    /// It came from [`Paging::reserve`] with this size, and is not used again.
    unsafe fn unreserve(&self, at: NonNull<u8>, bytes: usize);

    /// Puts memory behind addresses. After the error `AlreadyExists`, a pool takes them to be another
    /// mapping's, and tries others.
    ///
    /// # Safety
    /// The range is reserved, uncommitted, and aligned to the base page at both ends.
    unsafe fn commit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()>;

    /// Like [`Paging::commit`], for memory of which only a small part may ever be touched.
    ///
    /// # Safety
    /// As for [`Paging::commit`].
    unsafe fn commit_sparse(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.commit(at, bytes) }
    }

    /// Takes the memory away and keeps the addresses.
    ///
    /// # Safety
    /// The range is committed, idle, and aligned to the base page at both ends.
    unsafe fn decommit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()>;

    /// Moves pages without copying them, which commits `to` and decommits `from`. Returns how many
    /// bytes moved, from the start: whole pages, and fewer than asked if the system refuses.
    ///
    /// # Safety
    /// Both ranges are whole pages; `from` is committed and idle, and `to` is reserved and uncommitted.
    unsafe fn move_pages(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> usize;

    /// Says that a page which was committed in parts is whole again. Its contents must stay.
    ///
    /// # Safety
    /// All of the page is committed.
    unsafe fn rejoin(&self, page: NonNull<u8>) {
        let _ = page;
    }

    /// Says whether a child process should inherit these pages. A pool withholds its idle pages
    /// during a `fork`, so that they do not become copy-on-write.
    ///
    /// # Safety
    /// The range is whole pages, committed and idle.
    unsafe fn set_inherited(&self, at: NonNull<u8>, bytes: usize, inherited: bool) {
        let _ = (at, bytes, inherited);
    }

    /// Like [`Paging::commit`], in mappings of `size` bytes and a last one that may be smaller. Only
    /// the crate's own back ends have these.
    ///
    /// # Safety
    /// As for [`Paging::commit`], in whole pages. No mapping of several is moved, or decommitted in part.
    #[doc(hidden)]
    unsafe fn commit_pieces(&self, at: NonNull<u8>, bytes: usize, size: usize) -> io::Result<()> {
        let _ = size;
        // SAFETY: the caller's promise is the same.
        unsafe { self.commit(at, bytes) }
    }

    /// Only the crate's own back ends have this.
    #[doc(hidden)]
    fn residency(&self) -> Option<&dyn residency::Residency> {
        None
    }
}

/// The sizes that a paged back end works in.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub(crate) page: usize,
    pub(crate) base_page: usize,
    pub(crate) reservation: usize,
    pub(crate) commits_zeros: bool,
    pub(crate) has_costly_mappings: bool,
}

impl Geometry {
    /// Memory is committed and moved in pages of this size: a power of two from 4 KiB to 1 GiB.
    pub fn new(page: usize) -> Self {
        Self {
            page,
            base_page: page,
            reservation: 64 << 30,
            commits_zeros: false,
            has_costly_mappings: false,
        }
    }

    /// A smaller power of two, in which memory can be committed when it is short. By default, the page.
    #[must_use]
    pub fn with_base_page(self, base_page: usize) -> Self {
        Self { base_page, ..self }
    }

    /// How many addresses to reserve at a time. By default, 64 GiB.
    #[must_use]
    pub fn with_reservation(self, reservation: usize) -> Self {
        Self { reservation, ..self }
    }

    /// Promises that newly committed pages read as zero.
    #[must_use]
    pub fn with_zeroed_commits(self) -> Self {
        Self { commits_zeros: true, ..self }
    }

    /// Says that each mapping has a fixed cost, as on a GPU.
    pub(crate) fn with_costly_mappings(self) -> Self {
        Self { has_costly_mappings: true, ..self }
    }

    /// The size of a page.
    pub fn page(&self) -> usize {
        self.page
    }

    /// The size of a base page.
    pub fn base_page(&self) -> usize {
        self.base_page
    }
}
