use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{Error, Pool, Request, Result, SharedBuffer, Shortage, Stream};
use tenure_os::fork;
use tenure_os::lock::Lock;

/// Buffers by address, for runtimes that pass bare addresses.
///
/// The registry holds one share of each buffer. Freeing an address drops that share alone.
///
/// ```
/// use tenure::{PoolBuilder, Registry, Request};
///
/// let registry = Registry::new(&PoolBuilder::default().build()?);
/// let address = registry.allocate(Request::new(1024).zeroed(true))?.as_ptr();
/// let kept = registry.get(address)?;
/// registry.free(address)?;
/// assert!(registry.size_of(address).is_err());
/// assert_eq!(kept.as_slice::<f32>()?, [0.0; 256]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Registry {
    pool: Pool,
    entries: Arc<Lock<Entries>>,
}

type Entries = HashMap<usize, SharedBuffer>;

impl Registry {
    /// An empty registry that allocates from `pool`.
    pub fn new(pool: &Pool) -> Self {
        let entries = Arc::new(Lock::new(Entries::new()));
        fork::enrol(&entries);
        Self { pool: pool.clone(), entries }
    }

    /// Allocates a buffer and registers it.
    pub fn allocate(&self, request: impl Into<Request>) -> Result<NonNull<u8>> {
        self.adopt(&self.pool.allocate(request)?.into_shared())
    }

    /// Allocates a buffer [on a stream](Pool::allocate_on) and registers it.
    pub fn allocate_on(&self, request: impl Into<Request>, stream: &Stream) -> Result<NonNull<u8>> {
        self.adopt(&self.pool.allocate_on(request, stream)?.into_shared())
    }

    /// Registers a share of any buffer, under its address. An error if that address is registered.
    pub fn adopt(&self, buffer: &SharedBuffer) -> Result<NonNull<u8>> {
        let address = buffer.address();
        let mut entries = self.entries.lock();
        if entries.try_reserve(1).is_err() {
            drop(entries);
            return Err(self.pool.out_of_memory(buffer.size(), Shortage::Records));
        }
        match entries.entry(address.addr().get()) {
            Entry::Occupied(entry) => return Err(Error::AlreadyRegistered(*entry.key())),
            Entry::Vacant(entry) => entry.insert(buffer.clone()),
        };
        Ok(address)
    }

    /// A new share of the buffer at `address`.
    pub fn get(&self, address: *const u8) -> Result<SharedBuffer> {
        self.entries.lock().get(&address.addr()).cloned().ok_or(Error::UnknownAddress(address.addr()))
    }

    /// The requested size of the buffer at `address`.
    pub fn size_of(&self, address: *const u8) -> Result<usize> {
        self.get(address).map(|buffer| buffer.size())
    }

    /// Drops the registry's share of the buffer at `address`. Other holders stay valid.
    pub fn free(&self, address: *const u8) -> Result<()> {
        // An adopted owner may call the registry as it drops, so it drops outside the lock.
        let removed = self.entries.lock().remove(&address.addr());
        removed.map(drop).ok_or(Error::UnknownAddress(address.addr()))
    }

    /// Drops the registry's share of every buffer.
    pub fn clear(&self) {
        let entries = std::mem::take(&mut *self.entries.lock());
        drop(entries);
    }

    /// How many addresses are registered.
    pub fn len(&self) -> usize {
        self.entries.lock().len()
    }

    /// Whether no address is registered.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("pool", &self.pool).field("len", &self.len()).finish()
    }
}
