//! tenure's side of one device: its pool, PyTorch's streams there, and the ledger.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tenure::backend::Cuda;
use tenure::{Error, Manager, Place, Pool, Result, Stats, Stream};

use super::abi::{DeviceIndex, Handle};
use super::ledger::{Change, Ledger};
use crate::profile;

/// The manager has no more pools than this.
const MOST_DEVICES: usize = 64;
/// The least limit that a pool accepts.
const LEAST_LIMIT: usize = 4 << 10;

static GPUS: [OnceLock<Gpu>; MOST_DEVICES] = [const { OnceLock::new() }; MOST_DEVICES];
/// A bit for each device whose pool is open.
static OPEN: AtomicU64 = AtomicU64::new(0);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Gpu {
    pub index: DeviceIndex,
    pub has_had_a_tensor: AtomicBool,
    /// Opening it makes a context, so it waits for the first tensor.
    pool: OnceLock<&'static Pool>,
    /// PyTorch's own streams, which it never destroys, by handle.
    streams: Mutex<BTreeMap<usize, Stream>>,
    /// It may be taken under the native allocator's lock, and the pool's lock may be taken under it.
    books: Mutex<Books>,
}

#[derive(Default)]
pub struct Books {
    pub ledger: Ledger,
    /// The share of the device that both allocators may reserve together, if the program set one.
    pub fraction: Option<f64>,
}

/// The allocated and the reserved bytes of both allocators.
pub type Totals = (usize, usize);

impl Gpu {
    pub fn get(index: DeviceIndex) -> Option<&'static Self> {
        Some(GPUS.get(usize::try_from(index).ok()?)?.get_or_init(|| Self { index, ..Self::default() }))
    }

    /// Those whose pools are open.
    pub fn all() -> impl Iterator<Item = (&'static Self, &'static Pool)> {
        let open = OPEN.load(Relaxed);
        let gpus = GPUS[..(u64::BITS - open.leading_zeros()) as usize].iter().filter_map(OnceLock::get);
        gpus.filter_map(|gpu| Some((gpu, gpu.pool()?)))
    }

    /// The one whose pool has a live block at this address.
    pub fn owning(block: *mut c_void) -> Option<(&'static Self, &'static Pool)> {
        Self::all().find(|(_, pool)| pool.owns(block.cast()))
    }

    pub fn place(&self) -> profile::Place {
        profile::Place::Device(self.index as u8)
    }

    pub fn pool(&self) -> Option<&'static Pool> {
        self.pool.get().copied()
    }

    /// The pool, which is opened if it is not yet.
    pub fn open(&self) -> Result<&'static Pool> {
        if let Some(pool) = self.pool() {
            return Ok(pool);
        }
        let pool = Manager::global().pool(Place::Device(self.index as u32))?;
        // PyTorch never gives a stream's memory to another, and FSDP counts on that instead of marking.
        pool.backend().default_stream().map_or(Ok(()), |main| pool.expect_unmarked_uses(main))?;
        OPEN.fetch_or(1 << self.index, Relaxed);
        Ok(self.pool.get_or_init(|| pool))
    }

    pub fn backend(&self) -> Result<&'static Cuda> {
        let pool = self.open()?;
        (pool.backend() as &dyn Any).downcast_ref().ok_or(Error::NoBackend(pool.place()))
    }

    /// What the pool has reserved.
    pub fn pool_bytes(&self) -> usize {
        self.pool().and_then(|pool| pool.reserved_bytes().ok()).unwrap_or(0)
    }

    pub fn pool_stats(&self) -> Stats {
        self.pool().map(Pool::stats).unwrap_or_default()
    }

    /// With what the pool has reserved now.
    pub fn books(&self) -> MutexGuard<'_, Books> {
        let mut books = lock(&self.books);
        books.ledger.note_pool(self.pool_bytes());
        books
    }

    /// One of PyTorch's own streams that has been seen before.
    pub fn known_stream(&self, handle: Handle) -> Option<Stream> {
        lock(&self.streams).get(&handle.addr()).cloned()
    }

    /// # Safety
    /// The stream is this device's, and is never destroyed.
    pub unsafe fn lasting_stream(&self, handle: Handle) -> Result<Stream> {
        if let Some(stream) = self.known_stream(handle) {
            return Ok(stream);
        }
        // SAFETY: as the caller says.
        let stream = unsafe { self.backend()?.wrap_stream(handle) }?;
        Ok(lock(&self.streams).entry(handle.addr()).or_insert(stream).clone())
    }

    pub fn allocate(&self, pool: &Pool, bytes: usize, stream: &Stream) -> Result<(NonNull<u8>, Totals)> {
        let block = pool.allocate_raw_on(bytes, stream)?;
        profile::tensor_allocated(self.place(), block.addr().get(), bytes);
        Ok((block, note(&mut self.books().ledger, Change::Gain, bytes)))
    }

    /// Returns the block's size too.
    ///
    /// # Safety
    /// The block is the pool's, and nothing uses it afterwards.
    pub unsafe fn free(&self, pool: &Pool, block: *mut c_void) -> (usize, Totals) {
        let bytes = pool.size_of(block.cast()).unwrap_or(0);
        let totals = note(&mut lock(&self.books).ledger, Change::Loss, bytes);
        profile::freeing_tensor(self.place(), block.addr());
        // SAFETY: as the caller says.
        let _ = unsafe { pool.free_raw(block.cast()) };
        (bytes, totals)
    }

    /// What both allocators may reserve together, if the program has said.
    pub fn allowed_bytes(&self) -> Option<usize> {
        let fraction = lock(&self.books).fraction?;
        Some((self.backend().ok()?.total_bytes() as f64 * fraction) as usize)
    }

    /// Limits the pool to what the native allocator leaves of the allowed bytes. As in PyTorch, what is
    /// already reserved may stay.
    pub fn share_allowance(&self, pool: &Pool) {
        if let Some(allowed) = self.allowed_bytes() {
            let left = allowed.saturating_sub(self.books().ledger.native_reserved_bytes());
            let limit = Some(left.max(self.pool_bytes()).max(LEAST_LIMIT));
            if pool.limit() != limit {
                let _ = pool.set_limit(limit);
            }
        }
    }
}

fn note(ledger: &mut Ledger, change: Change, bytes: usize) -> Totals {
    ledger.note_allocated(change, bytes);
    ledger.note_active(change, bytes);
    (ledger.allocated_bytes(), ledger.reserved_bytes())
}
