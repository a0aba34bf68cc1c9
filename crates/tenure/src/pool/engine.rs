//! Allocating and freeing: through the thread's cache if possible, and else through the store.
//!
//! Locks are taken in one order: the trace's queue, the caches by index, the store.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use super::cache::{Cache, Key};
use super::classes::Class;
use super::config::Config;
use super::decay::Decay;
use super::directory::{Block, CELL, Directory, Holder, Kind};
use super::shards::{Shards, Sweep};
use super::store::{Effort, Shape, Store, source};
use super::trace::{self, Event};
use super::{Request, Stats};
use crate::backend::Backend;
use crate::sys::fork::{self, Side};
use crate::sys::lock::{Guard, Lock};
use crate::sys::poison;
use crate::{Error, OutOfMemory, Place, Result, Shortage};

pub(super) struct Engine {
    pub config: Config,
    pub backend: Arc<dyn Backend>,
    pub directory: Directory,
    pub trace: Arc<trace::Queue>,
    pub decay: Decay,
    pub shards: Shards,
    pub store: Lock<Store>,
    /// This is a child process, which did not inherit the memory.
    pub lost: AtomicBool,
    invalid_frees: AtomicU64,
}

/// A request that the thread's cache could not meet.
pub(super) struct Order {
    pub requested: usize,
    pub kind: Kind,
    pub shape: Shape,
    pub holder: Holder,
}

/// A block that was just allocated.
pub(super) struct Lent {
    pub start: usize,
    pub size: usize,
}

impl Engine {
    pub fn new(backend: Arc<dyn Backend>, config: Config) -> Option<Arc<Self>> {
        let store = Lock::new(Store::new(backend.clone(), &config)?);
        let engine = Arc::new_cyclic(|engine: &Weak<Self>| Self {
            directory: Directory::new(),
            trace: Arc::new(trace::Queue::new()),
            decay: Decay::new(engine.clone(), config.decay),
            shards: Shards::new(config.thread_cache_bytes),
            lost: AtomicBool::new(false),
            invalid_frees: AtomicU64::new(0),
            config,
            backend,
            store,
        });
        fork::enrol(&engine);
        Some(engine)
    }

    /// What a request becomes: its kind, and its size as a block.
    #[inline(always)]
    pub fn classify(&self, requested: usize, align: usize) -> (Kind, usize) {
        let slot_size = (requested.max(1) + align - 1) & !(align - 1);
        if slot_size <= self.config.max_slot {
            let class = Class::of(slot_size);
            return (Kind::Slot { class, requested }, class.size());
        }
        let size = self.round(requested);
        if size > CELL && size <= self.config.max_cacheable {
            return (Kind::Cacheable { requested }, size);
        }
        (Kind::Stored, size.max(CELL))
    }

    #[inline(always)]
    pub fn allocate(&self, request: Request, holder: Holder) -> Result<Lent> {
        request.check()?;
        let align = request.align.max(self.config.align);
        let (kind, size) = self.classify(request.bytes, align);
        let mut cache = self.shards.mine();
        let cached = match kind {
            Kind::Slot { class, .. } => cache.take(Key::slot(class)),
            Kind::Cacheable { .. } if align == self.config.align => cache.take(Key::span(size)),
            _ => None,
        };
        let (start, zeros) = match cached {
            Some(block) => {
                cache.tally.allocated(request.bytes);
                cache.leases += holder as isize;
                drop(cache);
                // The block has been in the directory before, so this cannot fail.
                self.directory.lend(block, kind, holder);
                (block.start, 0..0)
            }
            None => {
                let shape = Shape { size, align, zeroed: request.zeroed };
                self.allocate_from_store(cache, &Order { requested: request.bytes, kind, shape, holder })?
            }
        };
        self.set_poisoned(start, request.bytes, false);
        if request.zeroed {
            self.zero(start..start + request.bytes, zeros, holder)?;
        }
        self.trace.push(Event::Alloc { address: start, request, stream: None });
        Ok(Lent { start, size })
    }

    /// Returns the block's address, and a part of it that is known to be zero.
    #[inline(never)]
    fn allocate_from_store(
        &self,
        mut cache: Guard<'_, Cache>,
        order: &Order,
    ) -> Result<(usize, Range<usize>)> {
        if self.config.ordered {
            drop(cache);
            return self.allocate_in_order(order, None);
        }
        let mut store = self.store.lock();
        store.tally.absorb(&mut cache.tally);
        let Ok(found) = self.place(&mut cache, &mut store, order, Effort::Reuse) else {
            return self.grow(cache, store, order);
        };
        self.decay.start_if_due(cache, store);
        Ok(found)
    }

    #[cold]
    fn grow(
        &self,
        mut cache: Guard<'_, Cache>,
        mut store: Guard<'_, Store>,
        order: &Order,
    ) -> Result<(usize, Range<usize>)> {
        // Cached blocks may be all that splits a hole, or all that holds a page.
        cache.drain(&mut store, &self.directory);
        if let Ok(found) = self.place(&mut cache, &mut store, order, Effort::Grow) {
            self.decay.start_if_due(cache, store);
            return Ok(found);
        }
        drop((store, cache));
        let (mut sweep, mut store) = self.drained();
        let found = self.place(&mut sweep.caches[0], &mut store, order, Effort::Squeeze);
        found.map_err(|shortage| self.report(&store, order.requested, shortage))
    }

    #[inline(always)]
    pub fn place(
        &self,
        cache: &mut Cache,
        store: &mut Store,
        order: &Order,
        effort: Effort,
    ) -> Result<(usize, Range<usize>), Shortage> {
        let (block, zeros) = match order.kind {
            Kind::Slot { class, .. } => {
                let block = store.take_slot(class, cache.owner, &self.directory, effort)?;
                cache.restock(class, store);
                (block, 0..0)
            }
            _ => {
                let placed = store.allocate(order.shape, effort)?;
                store.set_requested(placed.id, order.requested);
                (Block::span(placed.start, placed.id), placed.zeros)
            }
        };
        if self.directory.lend(block, order.kind, order.holder).is_none() {
            store.free(block.id);
            return Err(Shortage::Records);
        }
        store.tally.allocated(order.requested);
        cache.leases += order.holder as isize;
        Ok((block.start, zeros))
    }

    /// Zeroes a new block around the part that is zero already. A failure frees it.
    fn zero(&self, block: Range<usize>, zeros: Range<usize>, holder: Holder) -> Result<()> {
        let (from, to) = if zeros.is_empty() { (block.end, block.end) } else { (zeros.start, zeros.end) };
        let zero = |range| source::zero(&*self.backend, range);
        let zeroed = zero(block.start..from.min(block.end)).and_then(|()| zero(to..block.end));
        zeroed.map_err(|error| self.undo(block.start, holder, error))
    }

    /// Frees a new block that could not be prepared.
    #[cold]
    pub fn undo(&self, start: usize, holder: Holder, error: std::io::Error) -> Error {
        if let Some((claimed, kind)) = self.directory.claim(start, holder) {
            let mut cache = self.shards.mine();
            self.take_back(&mut cache, claimed, kind);
            cache.leases -= holder as isize;
        }
        Error::Backend(error)
    }

    /// The first half of a free. `None` if no live block starts at the address.
    #[inline(always)]
    pub fn claim(&self, address: usize, holder: Holder) -> Option<(Block, Kind)> {
        let claimed = self.directory.claim(address, holder);
        match claimed {
            Some(_) => self.trace.push(Event::Free { address }),
            None => drop(self.invalid_frees.fetch_add(1, Relaxed)),
        }
        claimed
    }

    /// The second half of a free.
    #[inline(always)]
    pub fn take_back(&self, cache: &mut Cache, block: Block, kind: Kind) {
        let (key, requested) = match kind {
            Kind::Slot { class, requested } => (cache.key_for(block, class), requested),
            Kind::Cacheable { requested } => (Key::span(self.round(requested)), requested),
            Kind::Stored => return self.free_to_store(cache, block),
        };
        self.set_poisoned(block.start, self.round(requested), true);
        cache.tally.freed(requested);
        if !cache.put(key, block) {
            self.overflow(cache, key, block);
        }
    }

    #[inline]
    pub fn round(&self, bytes: usize) -> usize {
        (bytes + self.config.align - 1) & !(self.config.align - 1)
    }

    #[inline(never)]
    fn overflow(&self, cache: &mut Cache, key: Key, block: Block) {
        let mut store = self.store.lock();
        store.tally.absorb(&mut cache.tally);
        if self.config.ordered {
            return self.free_in_order(&mut store, block, true);
        }
        cache.put_evicting(key, block, &mut store, &self.directory);
    }

    #[inline(never)]
    fn free_to_store(&self, cache: &mut Cache, block: Block) {
        let mut store = self.store.lock();
        let (size, requested) = store.sizes(block.id);
        self.set_poisoned(block.start, size, true);
        store.tally.absorb(&mut cache.tally);
        store.tally.freed(requested);
        if self.config.ordered { self.free_in_order(&mut store, block, false) } else { store.free(block.id) }
    }

    #[inline]
    pub fn set_poisoned(&self, start: usize, bytes: usize, poisoned: bool) {
        if cfg!(tenure_asan) && !self.config.ordered {
            poison::set(start, bytes, poisoned);
        }
    }

    /// Stops every thread, with all of their counts in the store's tally.
    pub fn stopped(&self) -> (Sweep<'_>, Guard<'_, Store>) {
        let mut sweep = self.shards.all();
        let mut store = self.store.lock();
        sweep.caches.iter_mut().for_each(|cache| store.tally.absorb(&mut cache.tally));
        (sweep, store)
    }

    /// The same, with all of their cached blocks back in the store.
    pub fn drained(&self) -> (Sweep<'_>, Guard<'_, Store>) {
        let (mut sweep, mut store) = self.stopped();
        sweep.caches.iter_mut().for_each(|cache| cache.drain(&mut store, &self.directory));
        (sweep, store)
    }

    /// The figures of a stopped pool.
    pub fn stats(&self, store: &Store) -> Stats {
        let (tally, source) = (&store.tally, &store.source);
        Stats {
            live_bytes: tally.live_bytes as usize,
            peak_live_bytes: (tally.peak_live_bytes as usize).min(source.peak_reserved),
            reserved_bytes: source.reserved,
            peak_reserved_bytes: source.peak_reserved,
            cached_bytes: source.reserved - tally.live_bytes as usize,
            live_blocks: (tally.allocations - tally.frees) as usize,
            allocations: tally.allocations,
            allocated_bytes: tally.allocated_bytes,
            backend_acquires: source.acquires,
            backend_releases: source.releases,
            backend_moves: source.moves,
            moved_bytes: source.moved_bytes,
            stream_waits: store.waits,
            invalid_frees: self.invalid_frees.load(Relaxed),
        }
    }

    pub fn report(&self, store: &Store, requested_bytes: usize, shortage: Shortage) -> Error {
        let Stats { live_bytes, cached_bytes, reserved_bytes, .. } = self.stats(store);
        let place = self.config.place;
        Error::OutOfMemory(OutOfMemory {
            place,
            requested_bytes,
            live_bytes,
            cached_bytes,
            reserved_bytes,
            shortage,
        })
    }
}

impl fork::Member for Engine {
    fn freeze(&self) {
        self.trace.freeze();
        self.shards.hold_all();
        let mut store = self.store.lock();
        if self.config.place == Place::Host {
            store.before_fork();
        }
        store.suspend();
    }

    fn thaw(&self, side: Side) {
        if let Some(mut store) = self.store.resume() {
            if side == Side::Child && !self.config.survives_fork {
                store.lost = true;
                self.lost.store(true, Relaxed);
            } else if self.config.place == Place::Host {
                store.after_fork(side);
            }
        }
        if side == Side::Child {
            self.decay.forget_thread();
        }
        self.shards.release_all(side);
        self.trace.thaw(side);
    }
}
