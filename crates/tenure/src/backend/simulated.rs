use std::alloc::Layout;
use std::collections::BTreeMap;
use std::io;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Backend, Geometry, Paging};
use crate::stream::{Driver, Event, Past, Queue, Reach, Word};
use crate::{Place, Stream};

const PAGE: usize = 2 << 20;
const FIRST_ADDRESS: usize = 1 << 32;
const END_OF_ADDRESSES: usize = 1 << 48;

/// A device with a set capacity that needs no real memory: its addresses lead nowhere.
///
/// Like a GPU it has 2 MiB pages and 512-byte alignment. Clones are the same device, so one can be
/// kept to watch it and to make it fail.
///
/// ```
/// use tenure::Pool;
/// use tenure::backend::Simulated;
///
/// let device = Simulated::new(24 << 30);
/// let pool = Pool::builder(device.clone()).build()?;
/// let _weights = pool.allocate(20 << 30)?;
/// assert_eq!(device.used_bytes(), 20 << 30);
/// assert!(pool.allocate(5 << 30).is_err());
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Simulated {
    number: u32,
    paged: bool,
    device: Arc<Mutex<Device>>,
}

#[derive(Debug)]
struct Device {
    capacity: usize,
    used: usize,
    calls: u64,
    failing: std::ops::Range<u64>,
    /// Regions and reservations, by their start.
    ranges: BTreeMap<usize, Range>,
}

#[derive(Debug)]
struct Range {
    bytes: usize,
    used: usize,
}

impl Simulated {
    /// Device 0, with this many bytes.
    pub fn new(capacity: usize) -> Self {
        let device = Device { capacity, used: 0, calls: 0, failing: 0..0, ranges: BTreeMap::new() };
        Self { number: 0, paged: true, device: Arc::new(Mutex::new(device)) }
    }

    /// Sets the device's number.
    #[must_use]
    pub fn with_number(self, number: u32) -> Self {
        Self { number, ..self }
    }

    /// Makes it a device without virtual memory, which has only whole regions.
    #[must_use]
    pub fn without_paging(self) -> Self {
        Self { paged: false, ..self }
    }

    /// A new stream, which is never behind: its work is done as soon as it is queued. It cannot copy.
    pub fn stream(&self) -> Stream {
        Stream::new(Instant, self.number, Reach::Always)
    }

    /// Lets `successes` more calls succeed, and makes the `failures` after them fail.
    pub fn fail_after(&self, successes: u64, failures: u64) {
        let mut device = self.device();
        let first = device.calls.saturating_add(successes);
        device.failing = first..first.saturating_add(failures);
    }

    /// How many calls have been made that could fail.
    pub fn calls(&self) -> u64 {
        self.device().calls
    }

    /// How much of the capacity is in use.
    pub fn used_bytes(&self) -> usize {
        self.device().used
    }

    fn device(&self) -> MutexGuard<'_, Device> {
        self.device.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a call that needs `bytes` of the capacity.
    fn call(&self, bytes: usize) -> io::Result<MutexGuard<'_, Device>> {
        let mut device = self.device();
        device.calls += 1;
        if device.failing.contains(&(device.calls - 1)) {
            return Err(io::Error::other("an injected failure"));
        }
        if bytes > device.capacity - device.used {
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, "the simulated device is full"));
        }
        Ok(device)
    }
}

impl Device {
    /// The first addresses that are free after the last range, or else between two.
    fn add_range(&mut self, bytes: usize, align: usize) -> io::Result<NonNull<u8>> {
        let ends = self.ranges.iter().rev().map(|(start, range)| start + range.bytes).chain([FIRST_ADDRESS]);
        let next_starts = [END_OF_ADDRESSES].into_iter().chain(self.ranges.keys().rev().copied());
        let start = ends
            .zip(next_starts)
            .map(|(end, next)| (end.next_multiple_of(align), next))
            .find(|(start, next)| next.saturating_sub(*start) >= bytes.max(1))
            .and_then(|(start, _)| NonZero::new(start))
            .ok_or(io::ErrorKind::OutOfMemory)?;
        self.ranges.insert(start.get(), Range { bytes: bytes.max(1), used: 0 });
        Ok(NonNull::without_provenance(start))
    }

    fn remove_range(&mut self, at: NonNull<u8>) {
        self.used -= self.ranges.remove(&at.addr().get()).map_or(0, |range| range.used);
    }

    fn charge(&mut self, at: NonNull<u8>, bytes: isize) {
        if let Some((_, range)) = self.ranges.range_mut(..=at.addr().get()).next_back() {
            range.used = range.used.wrapping_add_signed(bytes);
            self.used = self.used.wrapping_add_signed(bytes);
        }
    }
}

// SAFETY: ranges never overlap, and nothing can read them: the place is a device.
unsafe impl Backend for Simulated {
    fn name(&self) -> &str {
        "simulated"
    }

    fn place(&self) -> Place {
        Place::Device(self.number)
    }

    fn alignment(&self) -> usize {
        512
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        let mut device = self.call(layout.size())?;
        let region = device.add_range(layout.size(), layout.align().max(self.alignment()))?;
        device.charge(region, layout.size() as isize);
        Ok(region)
    }

    unsafe fn release(&self, region: NonNull<u8>, _: Layout) {
        self.device().remove_range(region);
    }

    unsafe fn zero(&self, _: NonNull<u8>, _: usize) -> io::Result<()> {
        self.call(0).map(drop)
    }

    fn paging(&self) -> Option<&dyn Paging> {
        self.paged.then_some(self)
    }

    fn survives_fork(&self) -> bool {
        true
    }
}

// SAFETY: as above.
unsafe impl Paging for Simulated {
    fn geometry(&self) -> Geometry {
        Geometry::new(PAGE).with_costly_mappings()
    }

    fn reserve(&self, bytes: usize) -> io::Result<NonNull<u8>> {
        self.call(0)?.add_range(bytes, PAGE)
    }

    unsafe fn unreserve(&self, at: NonNull<u8>, _: usize) {
        self.device().remove_range(at);
    }

    unsafe fn commit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        self.call(bytes).map(|mut device| device.charge(at, bytes as isize))
    }

    unsafe fn decommit(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        self.call(0).map(|mut device| device.charge(at, -(bytes as isize)))
    }

    unsafe fn move_pages(&self, from: NonNull<u8>, to: NonNull<u8>, bytes: usize) -> usize {
        let Ok(mut device) = self.call(0) else { return 0 };
        device.charge(from, -(bytes as isize));
        device.charge(to, bytes as isize);
        bytes
    }
}

/// A simulated stream.
struct Instant;

impl Queue for Instant {
    fn handle(&self) -> usize {
        0
    }

    fn is_capturing(&self) -> io::Result<bool> {
        Ok(false)
    }

    fn record(&self) -> io::Result<Arc<dyn Event>> {
        Ok(Arc::new(Past))
    }

    fn wait_for(&self, event: &dyn Event) -> io::Result<()> {
        event.wait()
    }

    fn synchronize_device(&self) -> io::Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: NonNull<u8>, _: NonNull<u8>, _: usize, _: Option<[u32; 2]>) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a simulated device has no bytes to copy"))
    }

    unsafe fn set(&self, _: NonNull<u8>, _: Word, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn driver(&self) -> Driver {
        Driver::Simulated
    }

    fn events_outlive_it(&self) -> bool {
        true
    }

    fn close(&self) {}
}
