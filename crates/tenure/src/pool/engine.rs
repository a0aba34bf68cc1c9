//! What every call goes through: checks, the page map, one of two allocators, zeroing and the trace.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use super::cached::Cached;
use super::central::{Central, Fresh, Order};
use super::config::Config;
use super::ordered::Ordered;
use super::page_map::{Block, Holder, Kind, PageMap};
use super::request::Request;
use super::spilling::Spilling;
use super::stats::{Parting, Stats};
use super::trace::{self, Event};
use super::visit::Visitor;
use crate::backend::Backend;
use crate::backend::residency::Residency;
use crate::space::source::{self, pointer};
use crate::space::{Demand, Space, Supply};
use crate::stream::{self, Uses};
use crate::sys::poison;
use crate::{Error, Result, Shortage, Stream};
use once_cell::race::OnceBox;
use tenure_os::fork::{self, Side};
use tenure_spill::{Placement, Spill};

/// A pool this small is not worth a background thread.
const LEAST_FOR_A_THREAD: usize = 4 << 20;

#[expect(clippy::large_enum_variant, reason = "a box would cost the common call a load")]
enum Allocator {
    Cached(Cached),
    Ordered(Ordered),
}

pub(super) struct Engine {
    /// It is dropped first, since it has mapped some of the space's pages.
    pub spill: OnceBox<Spill>,
    pub config: Config,
    pub backend: Arc<dyn Backend>,
    pub map: PageMap,
    pub trace: Arc<trace::Queue>,
    pub visitor: Visitor<Self>,
    allocator: Allocator,
    invalid_frees: AtomicU64,
    start_thread: fn(&Self),
    has_thread: AtomicBool,
}

/// A new block's address and allocated size.
pub(super) struct Allocation {
    pub start: usize,
    pub size: usize,
}

impl Engine {
    /// `start_thread` is called once in each process, when the pool has grown to need one.
    pub fn new(backend: Arc<dyn Backend>, config: Config, start_thread: fn(&Self)) -> Option<Arc<Self>> {
        let space = Space::new(backend.clone(), config.supply, config.policy)?;
        let allocator = match config.cache_bytes {
            Some(bytes) => Allocator::Cached(Cached::new(space, config.sizing, bytes)),
            None => Allocator::Ordered(Ordered::new(space, config.sizing, &*backend)),
        };
        let engine = Arc::new_cyclic(|this| Self {
            spill: OnceBox::new(),
            config,
            backend,
            map: PageMap::new(),
            trace: Arc::new(trace::Queue::new()),
            allocator,
            invalid_frees: 0.into(),
            visitor: Visitor::new(this.clone()),
            start_thread,
            has_thread: false.into(),
        });
        fork::enrol(&engine);
        Some(engine)
    }

    #[inline(always)]
    fn order(&self, request: Request, holder: Holder) -> Result<Order> {
        request.check()?;
        let align = request.align.max(self.config.sizing.align);
        let (kind, size) = self.config.sizing.classify(request.bytes, align);
        let demand = Demand {
            size,
            align,
            skew: request.skew,
            zeroed: request.zeroed,
            dense: request.dense,
            cached: 0,
            private: None,
        };
        Ok(Order { requested: request.bytes, kind, demand, holder })
    }

    #[inline(always)]
    pub fn allocate(&self, request: Request, holder: Holder) -> Result<Allocation> {
        match self.spilling() {
            Some(spilling) if spilling.spill.tracks(request.bytes) => {
                self.allocate_or_file(spilling, request, holder)
            }
            _ => self.allocate_in_space(request, holder),
        }
    }

    #[inline(always)]
    fn spilling(&self) -> Option<Spilling<'_>> {
        let (spill, Allocator::Cached(cached)) = (self.spill.get()?, &self.allocator) else { return None };
        Some(Spilling { spill, cached })
    }

    #[inline(never)]
    fn allocate_or_file(
        &self,
        spilling: Spilling<'_>,
        request: Request,
        holder: Holder,
    ) -> Result<Allocation> {
        let placement = spilling.place(&self.map, &self.order(request, holder)?);
        match placement.map_err(|shortage| self.out_of_memory(request.bytes, shortage))? {
            Placement::Pool(site) => self
                .allocate_in_space(request, holder)
                .inspect(|it| spilling.spill.track(it.start, request.bytes, site)),
            Placement::Filed(start) => {
                self.trace.push(|| Event::Alloc { address: start, request, stream: None });
                Ok(Allocation { start, size: request.bytes })
            }
        }
    }

    /// `None` if the claimed block is the space's to free.
    #[inline(never)]
    fn free_if_filed<'a>(
        &self,
        spilling: Spilling<'a>,
        address: usize,
        holder: Holder,
    ) -> Option<Parting<'a>> {
        let note = |restored: Range<usize>| {
            let (residency, _) = self.residency().filter(|_| !restored.is_empty())?;
            // SAFETY: the block is being freed.
            Some(unsafe { residency.renew(restored, 0..0) })
        };
        spilling.free(address, holder).map_err(note).ok()
    }

    fn is_filed(&self, block: Block, kind: Kind) -> bool {
        self.spilling().is_some_and(|spilling| spilling.has(block, kind))
    }

    #[inline(always)]
    fn allocate_in_space(&self, request: Request, holder: Holder) -> Result<Allocation> {
        let order = self.order(request, holder)?;
        let found = match &self.allocator {
            Allocator::Cached(cached) => cached.allocate(&self.map, order),
            Allocator::Ordered(ordered) => ordered.allocate(&self.map, order, None)?,
        };
        let Fresh { start, zeros, .. } = self.accept(found, request)?;
        self.set_poisoned(start, request.bytes, false);
        if request.zeroed {
            self.zero(start..start + request.bytes, zeros)
                .map_err(|error| self.undo(start, holder, error))?;
        }
        self.trace.push(|| Event::Alloc { address: start, request, stream: None });
        Ok(Allocation { start, size: order.demand.size })
    }

    pub fn allocate_on(&self, request: Request, holder: Holder, stream: &Stream) -> Result<Allocation> {
        let (order, timeline) = (self.order(request.zeroed(false), holder)?, stream.timeline());
        stream.check_place(self.config.place).and(stream.check_driver(self.config.driver))?;
        timeline.check_running()?;
        if self.config.place.is_host_visible() {
            return self.allocate(request, holder);
        }
        let start = self.accept(self.ordered()?.allocate(&self.map, order, Some(timeline))?, request)?.start;
        if request.zeroed {
            // SAFETY: the block is new, and its earlier users come before this on the stream.
            unsafe { stream::fill(&*timeline.queue, pointer(start), &[0], request.bytes) }
                .map_err(|error| self.undo(start, holder, error))?;
        }
        self.trace.push(|| Event::Alloc { address: start, request, stream: Some(timeline.id) });
        Ok(Allocation { start, size: order.demand.size })
    }

    /// What the host knows of the pool's pages, and their size.
    pub fn residency(&self) -> Option<(&dyn Residency, usize)> {
        let Supply::Pages { geometry, .. } = self.config.supply else { return None };
        Some((self.backend.paging()?.residency()?, geometry.page))
    }

    /// A block for one that has outgrown its place. It has room to spare, so that growing in small steps moves each
    /// byte only a few times. If pages can move, it starts as far into its page as `old` does. Returns its address.
    pub fn allocate_to_grow(&self, request: Request, old: Range<usize>) -> Result<usize> {
        let mut roomy = Request { bytes: request.bytes + request.bytes / 8, ..request };
        if let Some((_, page)) = self.residency()
            && old.len().min(request.bytes) >= 2 * page
            && old.start.is_multiple_of(request.align)
        {
            (roomy.align, roomy.skew) = (page, old.start % page);
        }
        if request.bytes > self.config.sizing.max_slot
            && let Ok(Allocation { start, size }) = self.allocate(roomy, Holder::Address)
        {
            if self.resize(start, Holder::Address, request.bytes, size)?.is_some() {
                return Ok(start);
            }
            self.free(start, Holder::Address);
        }
        self.allocate(request, Holder::Address).map(|allocation| allocation.start)
    }

    #[inline(always)]
    fn accept(&self, found: Result<Fresh, Shortage>, request: Request) -> Result<Fresh> {
        let fresh = found.map_err(|shortage| self.out_of_memory(request.bytes, shortage))?;
        if fresh.grew {
            self.start_thread_if_due();
        }
        Ok(fresh)
    }

    #[cold]
    pub fn out_of_memory(&self, requested: usize, shortage: Shortage) -> Error {
        self.stats().out_of_memory(self.config.place, requested, shortage)
    }

    /// No lock is held, because starting a thread allocates.
    #[cold]
    pub fn start_thread_if_due(&self) {
        if !self.has_thread.load(Relaxed)
            && self.locked(|central| central.space.source().committed) > LEAST_FOR_A_THREAD
            && !self.has_thread.swap(true, Relaxed)
        {
            (self.start_thread)(self);
        }
    }

    /// Zeroes a new block around the part that is zero already.
    fn zero(&self, block: Range<usize>, zeros: Range<usize>) -> io::Result<()> {
        let (from, to) = if zeros.is_empty() { (block.end, block.end) } else { (zeros.start, zeros.end) };
        // SAFETY: the block is committed, and nobody else has it yet.
        [block.start..from.min(block.end), to..block.end]
            .into_iter()
            .try_for_each(|part| unsafe { source::zero(&*self.backend, part) })
    }

    /// Frees a new block that could not be prepared.
    #[cold]
    fn undo(&self, start: usize, holder: Holder, error: io::Error) -> Error {
        self.free(start, holder);
        Error::Backend(error)
    }

    /// `None` if no live block starts at the address.
    #[inline(always)]
    pub fn free(&self, address: usize, holder: Holder) -> Option<Parting<'_>> {
        let size = self.size_to_poison(address);
        let Some((block, kind)) = self.map.claim(address, holder) else {
            self.invalid_frees.fetch_add(1, Relaxed);
            return None;
        };
        self.set_poisoned(address, size, true);
        self.trace.push(|| Event::Free { address });
        if let Some(spilling) = self.spilling()
            && kind.cached_size().is_none_or(|bytes| spilling.spill.tracks(bytes))
            && let parting @ Some(_) = self.free_if_filed(spilling, address, holder)
        {
            return parting;
        }
        Some(match &self.allocator {
            Allocator::Cached(cached) => cached.free(&self.map, block, kind, holder),
            Allocator::Ordered(ordered) => ordered.free(&self.map, block, kind, holder),
        })
    }

    /// The requested and the allocated size of the live block that starts at `address`.
    pub fn sizes(&self, address: usize) -> Option<(usize, usize)> {
        let (block, kind) = self.map.peek(address)?;
        match kind {
            _ if self.is_filed(block, kind) => self.spill.get()?.sizes(address),
            Kind::Slot { class, requested } => Some((requested, class.size())),
            Kind::Cacheable { requested } => Some((requested, self.config.sizing.round(requested))),
            // Under the lock the extent cannot become another block's.
            Kind::Central { .. } => self.locked(|central| match self.map.peek(address)? {
                (block, kind @ Kind::Central { .. }) if !self.is_filed(block, kind) => {
                    Some(central.sizes(block, kind))
                }
                _ => None,
            }),
        }
    }

    /// Changes a block's requested size without moving it, and without shrinking it below `keep` bytes.
    /// Returns its allocated size, or `None` if there is no room.
    pub fn resize(&self, address: usize, holder: Holder, bytes: usize, keep: usize) -> Result<Option<usize>> {
        Request::new(bytes).check()?;
        let old_size = self.size_to_poison(address);
        let (block, kind) = self.map.claim(address, holder).ok_or(Error::UnknownAddress(address))?;
        if self.map.make_room(address).is_none() {
            self.map.publish(block, kind, holder);
            return Ok(None);
        }
        // Before the end of the block can become another's.
        self.set_poisoned(address + bytes, old_size.saturating_sub(bytes), true);
        let resized = match (self.spilling(), &self.allocator) {
            (Some(spilling), _) => spilling.resize((block, kind), bytes, keep),
            (None, Allocator::Cached(cached)) => cached.resize((block, kind), bytes, keep),
            (None, Allocator::Ordered(ordered)) => ordered.resize((block, kind), bytes, keep),
        };
        self.map.publish(block, resized.map_or(kind, |(kind, _)| kind), holder);
        let Some((_, size)) = resized else { return Ok(None) };
        self.set_poisoned(address, bytes, false);
        self.trace.push(|| Event::Free { address });
        self.trace.push(|| Event::Alloc { address, request: Request::new(bytes), stream: None });
        Ok(Some(size))
    }

    #[inline]
    fn size_to_poison(&self, address: usize) -> usize {
        // A filed block is unmapped instead.
        let is_in_space = || self.map.peek(address).is_some_and(|(block, kind)| !self.is_filed(block, kind));
        if cfg!(tenure_asan) && is_in_space() { self.sizes(address).map_or(0, |(_, size)| size) } else { 0 }
    }

    #[inline]
    fn set_poisoned(&self, start: usize, bytes: usize, poisoned: bool) {
        if cfg!(tenure_asan) && matches!(self.allocator, Allocator::Cached(_)) {
            poison::set(start, bytes, poisoned);
        }
    }

    /// The layer for streams, which host pools lack.
    pub fn ordered(&self) -> Result<&Ordered> {
        match &self.allocator {
            Allocator::Ordered(ordered) => Ok(ordered),
            Allocator::Cached(_) => {
                Err(Error::Mismatch("streams can use the blocks of a host pool only as buffers".into()))
            }
        }
    }

    /// An error in a child process that did not inherit the memory.
    pub fn check_inherited(&self) -> Result<()> {
        if let Allocator::Ordered(ordered) = &self.allocator { ordered.check_inherited() } else { Ok(()) }
    }

    /// Leaves a buffer's uses with its block, or gives them back if the pool cannot defer frees.
    pub fn hand_over(&self, address: usize, uses: Uses) -> Option<Uses> {
        let Allocator::Ordered(ordered) = &self.allocator else { return Some(uses) };
        ordered.hand_over(address, uses);
        None
    }

    /// Runs an action under the pool's lock.
    pub fn locked<R>(&self, action: impl FnOnce(&mut Central) -> R) -> R {
        match &self.allocator {
            Allocator::Cached(cached) => action(&mut cached.central.lock()),
            Allocator::Ordered(ordered) => ordered.locked(action),
        }
    }

    /// The same, with the calling thread's counts in the tally.
    pub fn counted<R>(&self, action: impl FnOnce(&mut Central) -> R) -> R {
        match &self.allocator {
            Allocator::Cached(cached) => cached.counted(action),
            Allocator::Ordered(ordered) => ordered.locked(action),
        }
    }

    pub fn stats(&self) -> Stats {
        let stats = match &self.allocator {
            Allocator::Cached(cached) => cached.stopped().1.stats(),
            Allocator::Ordered(ordered) => ordered.stats(),
        };
        Stats { invalid_frees: self.invalid_frees.load(Relaxed), ..stats }
    }

    pub fn reset_peaks(&self) {
        match &self.allocator {
            Allocator::Cached(cached) => cached.stopped().1.reset_peaks(),
            Allocator::Ordered(ordered) => ordered.locked(Central::reset_peaks),
        }
    }

    pub fn trim(&self) {
        match &self.allocator {
            Allocator::Cached(cached) => cached.drained(&self.map).1.space.trim(),
            Allocator::Ordered(ordered) => ordered.trim(&self.map),
        }
    }

    /// An error with the committed bytes, if a trim leaves more than the limit.
    pub fn set_limit(&self, limit: usize) -> Result<(), usize> {
        if self.locked(|central| central.space.source().committed) > limit {
            self.trim();
        }
        match &self.allocator {
            Allocator::Cached(cached) => cached.drained(&self.map).1.space.set_limit(limit),
            Allocator::Ordered(ordered) => ordered.directly(|central| central.space.set_limit(limit)),
        }
    }

    /// Begins a tick of decay.
    pub fn tick(&self) {
        match &self.allocator {
            Allocator::Cached(cached) => cached.drained(&self.map).1.space.tick(),
            Allocator::Ordered(ordered) => ordered.tick(&self.map),
        }
    }

    /// Notes that the pool's handles are gone, and tells `adopt` how many leases there are before any
    /// can end.
    pub fn orphan(&self, adopt: impl FnOnce(isize)) {
        match &self.allocator {
            Allocator::Cached(cached) => cached.orphan(&self.map, adopt),
            Allocator::Ordered(ordered) => ordered.orphan(adopt),
        }
    }
}

/// An engine, as its spill sees it.
pub(super) struct Idle(pub Weak<Engine>);

impl tenure_spill::Pool for Idle {
    fn idle_bytes(&self) -> usize {
        self.0.upgrade().map_or(0, |engine| engine.locked(|central| central.space.idle_page_bytes()))
    }

    fn release(&self, bytes: usize) {
        self.0.upgrade().inspect(|engine| engine.locked(|central| central.space.make_way(bytes)));
    }
}

impl fork::Member for Engine {
    fn freeze(&self) {
        self.trace.freeze();
        match &self.allocator {
            Allocator::Cached(cached) => cached.freeze(),
            Allocator::Ordered(ordered) => ordered.freeze(),
        }
    }

    fn thaw(&self, side: Side) {
        match &self.allocator {
            Allocator::Cached(cached) => cached.thaw(side),
            Allocator::Ordered(ordered) => ordered.thaw(side),
        }
        if side == Side::Child {
            self.has_thread.store(false, Relaxed);
            self.visitor.forget_visit();
        }
        self.trace.thaw(side);
    }
}
