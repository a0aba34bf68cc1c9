//! Allocating and freeing where streams may use the memory: on a device, and pinned.
//!
//! Such a pool has no thread caches. A request tries these in turn, and the common one makes no call
//! that waits: its stream's own lane; idle memory; memory whose streams have since moved on; new
//! pages; another stream's lane, behind a wait on the device; a wait on the host, and moving pages.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::cache::Cache;
use super::directory::{Block, Holder, Kind};
use super::engine::{Engine, Lent, Order};
use super::store::source::pointer;
use super::store::spans::{BACKED, Lane};
use super::store::{self, Effort, MAX_STREAMS, Shape, Store};
use super::trace::Event;
use super::{Lease, Pool, Request};
use crate::stream::{self, Stamp, Uses};
use crate::sys::fork;
use crate::sys::lock::Guard;
use crate::{Buffer, Error, Result, Shortage, Stream};

impl Pool {
    /// Allocates a buffer for work on a stream, without waiting for that stream.
    ///
    /// Device memory may still be in use by earlier work on the stream, and once dropped is reused by
    /// later work there at once. Any other stream must first [wait for](Stream::wait_for) this one,
    /// and be [marked](Buffer::mark_used_by). Host memory is usable at once, and is marked.
    pub fn allocate_on(&self, request: impl Into<Request>, stream: &Stream) -> Result<Buffer> {
        let request = request.into();
        let buffer = Buffer::leased(Lease::on_stream(self, request, stream)?, request, self.place());
        buffer.note_allocation(stream);
        Ok(buffer)
    }

    /// Like [`Pool::allocate_on`], for a block with no handle. The pool is a device's or pinned.
    pub fn allocate_raw_on(&self, request: impl Into<Request>, stream: &Stream) -> Result<NonNull<u8>> {
        self.engine().check_ordered()?;
        let address = pointer(self.engine().allocate_on(request.into(), Holder::Address, stream)?.start);
        if self.place().is_host_visible() {
            self.mark_raw_used_by(address.as_ptr(), stream)?;
        }
        Ok(address)
    }

    /// Like [`Buffer::mark_used_by`], for the live block at an address. The pool is a device's or pinned.
    pub fn mark_raw_used_by(&self, address: *const u8, stream: &Stream) -> Result<()> {
        self.engine().check_ordered()?;
        // A free claims the block and then takes this lock, so it cannot miss the mark.
        let mut store = self.engine().store.lock();
        self.engine().directory.peek(address.addr()).ok_or(Error::UnknownAddress(address.addr()))?;
        store.held.uses.entry(address.addr()).or_default().mark(stream.timeline());
        Ok(())
    }
}

type Found = (usize, Range<usize>);

/// One request's way through the store.
struct Search<'a> {
    engine: &'a Engine,
    order: &'a Order,
    lane: Option<Lane>,
    // In this order, so that the store is unlocked first.
    store: Guard<'a, Store>,
    cache: Guard<'a, Cache>,
}

impl<'a> Search<'a> {
    fn start(engine: &'a Engine, order: &'a Order, lane: Option<Lane>) -> Self {
        let (mut cache, mut store) = (engine.shards.mine(), engine.store.lock());
        store.tally.absorb(&mut cache.tally);
        Self { engine, order, lane, store, cache }
    }

    fn attempt(&mut self, effort: Effort) -> Result<Found, Shortage> {
        self.store.home = self.lane.unwrap_or(BACKED);
        let preferred = Order { shape: self.preferred_shape(), ..*self.order };
        let mut found = self.engine.place(&mut self.cache, &mut self.store, &preferred, effort);
        if found.is_err() && effort == Effort::Squeeze && preferred.shape.align > self.order.shape.align {
            found = self.engine.place(&mut self.cache, &mut self.store, self.order, effort);
        }
        self.store.home = BACKED;
        found
    }

    /// Under a limit, a block of whole pages starts on one, so that all of its hole can move later.
    /// Without a limit holes stay where they are, and the gaps before such blocks would be waste.
    fn preferred_shape(&self) -> Shape {
        let shape = self.order.shape;
        let page = self.engine.config.geometry.map(|geometry| geometry.page);
        let page = page.filter(|&page| self.store.limit != usize::MAX && shape.size.is_multiple_of(page));
        Shape { align: shape.align.max(page.unwrap_or(0)), ..shape }
    }

    /// Waits with the pool unlocked, so that other threads go on.
    fn wait(self, stamps: &[Stamp]) -> Self {
        let (engine, order, lane) = (self.engine, self.order, self.lane);
        drop(self);
        let waits = store::wait(stamps);
        let mut search = Self::start(engine, order, lane);
        search.store.waits += waits;
        search
    }

    fn reclaim(&mut self) {
        self.store.reclaim(self.lane, &self.engine.directory);
        self.gather();
    }

    fn gather(&mut self) {
        self.lane.inspect(|&lane| self.store.gather(lane));
    }

    /// Its own stream's stamp, if the pages that a wait would let move are worth it.
    fn worthwhile_wait(&mut self) -> Option<Stamp> {
        self.store.home = self.lane.filter(|_| !matches!(self.order.kind, Kind::Slot { .. }))?;
        let shape = self.preferred_shape();
        let is_worth_it = self.store.is_worth_a_wait(shape);
        self.store.home = BACKED;
        let own = |(lane, stamp): (Lane, Stamp)| (Some(lane) == self.lane).then(|| stamp.recorded());
        self.store.pending_lanes().into_iter().filter(|_| is_worth_it).find_map(own)
    }

    /// What follows when no hole fits.
    #[cold]
    fn persist(mut self) -> (Self, Result<Found, Shortage>) {
        if self.order.shape.size > self.store.limit {
            let shortage = Shortage::Limit(self.store.limit);
            return (self, Err(shortage));
        }
        self.reclaim();
        let mut found = self.attempt(Effort::Reuse);
        if found.is_err() {
            found = self.borrow_if_full();
        }
        if found.is_err() {
            if let Some(stamp) = self.worthwhile_wait() {
                self = self.wait(&[stamp]);
                self.store.reclaim(None, &self.engine.directory);
            }
            found = self.attempt(Effort::Grow);
        }
        if found.is_err() {
            found = self.borrow();
        }
        // One block at a time, so that a host that runs ahead stays as far ahead as memory allows.
        let held = self.store.held.stamps().len();
        for _ in 0..held {
            let oldest = self.store.held.stamps().next().filter(|_| found.is_err()).cloned();
            let Some(stamps) = oldest else { break };
            self = self.wait(&stamps);
            self.reclaim();
            found = self.attempt(Effort::Grow);
        }
        if found.is_err() {
            let stamps = self.store.pending_stamps();
            self = self.wait(&stamps);
            // Locked this time, or other threads' frees could keep the lanes busy for ever.
            self.store.wait_for_streams(&self.engine.directory);
            found = self.attempt(Effort::Squeeze);
        }
        self.gather();
        (self, found)
    }

    /// At the limit, a wait on the device comes before one on the host.
    fn borrow_if_full(&mut self) -> Result<Found, Shortage> {
        let limit = self.store.limit;
        let is_full = self.order.shape.size > limit - self.store.source.reserved;
        if is_full { self.borrow() } else { Err(Shortage::Limit(limit)) }
    }

    /// Takes over other streams' lanes until a hole fits.
    fn borrow(&mut self) -> Result<Found, Shortage> {
        let mut found = Err(Shortage::Limit(self.store.limit));
        let Some(lane) = self.lane else { return found };
        for (other, _) in self.store.pending_lanes() {
            if other != lane && found.is_err() {
                self.store.take_over(lane, other);
                self.gather();
                found = self.attempt(Effort::Reuse);
            }
        }
        found
    }
}

impl Engine {
    fn check_ordered(&self) -> Result<()> {
        let refusal = || Error::Mismatch("streams can use the blocks of a host pool only as buffers".into());
        self.config.ordered.then_some(()).ok_or_else(refusal)
    }

    /// An error in a child process that did not inherit the memory.
    pub fn check_inherited(&self) -> Result<()> {
        if self.lost.load(Relaxed) { Err(Error::Backend(fork::not_inherited())) } else { Ok(()) }
    }

    pub fn allocate_on(&self, request: Request, holder: Holder, stream: &Stream) -> Result<Lent> {
        request.check()?;
        stream.check_place(self.config.place).and(stream.check_reality(self.config.simulated))?;
        stream.timeline().check_running()?;
        if self.config.place.is_host_visible() {
            return self.allocate(request, holder);
        }
        let align = request.align.max(self.config.align);
        let (kind, size) = self.classify(request.bytes, align);
        let order =
            Order { requested: request.bytes, kind, shape: Shape { size, align, zeroed: false }, holder };
        let (start, _) = self.allocate_in_order(&order, Some(stream))?;
        if request.zeroed {
            // SAFETY: the block is new, and its earlier users come before this on the stream.
            unsafe { stream::fill(&*stream.timeline().queue, pointer(start), &[0], request.bytes) }
                .map_err(|error| self.undo(start, holder, error))?;
        }
        self.trace.push(Event::Alloc { address: start, request, stream: Some(stream.timeline().id) });
        Ok(Lent { start, size })
    }

    /// With no stream, the block is idle memory.
    pub fn allocate_in_order(&self, order: &Order, stream: Option<&Stream>) -> Result<Found> {
        self.check_inherited()?;
        let mut search = Search::start(self, order, None);
        if let Some(timeline) = stream.map(Stream::timeline) {
            let lane = search.store.enter_lane(timeline).or_else(|| {
                search.store.wait_for_streams(&self.directory);
                search.store.enter_lane(timeline)
            });
            let refusal =
                || Error::Mismatch(format!("at most {MAX_STREAMS} streams may have live blocks in a pool"));
            search.lane = Some(lane.ok_or_else(refusal)?);
        }
        let mut found = search.attempt(Effort::Reuse);
        if found.is_err() {
            (search, found) = search.persist();
        }
        search.lane.inspect(|&lane| search.store.leave_lane(lane));
        self.decay.start_if_due(search.cache, search.store);
        found.map_err(|shortage| self.report(&self.stopped().1, order.requested, shortage))
    }

    /// Frees a slot or a span. The caller has counted the free.
    #[inline(never)]
    pub fn free_in_order(&self, store: &mut Store, block: Block, is_slot: bool) {
        if !store.lost {
            store.free_in_order(block, is_slot, &self.directory);
            if store.lanes_exceed_cache_limit() {
                store.wait_for_streams(&self.directory);
                store.enforce_cache_limit();
            }
        }
    }

    /// Leaves a buffer's uses with its block, which is about to be freed. False if the pool cannot
    /// hold blocks back.
    pub fn hand_over(&self, address: usize, uses: &mut Uses) -> bool {
        if self.config.ordered {
            let mut store = self.store.lock();
            let marks = store.held.uses.entry(address).or_default();
            uses.add_marks(marks);
            *marks = std::mem::take(uses);
        }
        self.config.ordered
    }

    /// Waits, mostly unlocked, until what has been freed so far is idle.
    pub fn wait_for_frees(&self) {
        if self.config.ordered && self.check_inherited().is_ok() {
            let stamps = self.store.lock().pending_stamps();
            let waits = store::wait(&stamps);
            let mut store = self.store.lock();
            store.waits += waits;
            store.wait_for_streams(&self.directory);
        }
    }
}
