//! One request's way through ever more costly sources of memory.

use super::mapping;
use super::state::{self, State};
use super::streams::StreamId;
use crate::Shortage;
use crate::pool::central::{Fresh, Order};
use crate::pool::page_map::{Kind, PageMap};
use crate::space::{Demand, Effort};
use crate::stream::Fence;
use tenure_os::lock::Guard;

/// Blocks that only a wait for the whole device can finish may take this share of a pool, and these bytes.
const BLIND_SHARE: usize = 16;
const BLIND_BYTES: usize = 64 << 20;
/// How often a request waits for everything while other threads keep taking and freeing the memory.
const ROUNDS: usize = 8;

type Found = Result<Fresh, Shortage>;

pub(super) struct Search<'a, 'b> {
    pub state: &'a mut Guard<'b, State>,
    pub map: &'a PageMap,
    pub order: Order,
    /// Without one, the block must be idle memory.
    pub stream: Option<StreamId>,
}

impl Search<'_, '_> {
    pub fn run(mut self) -> Found {
        self.attempt(Effort::Reuse).or_else(|_| self.persist().map(|fresh| Fresh { grew: true, ..fresh }))
    }

    /// What follows when no hole fits.
    #[cold]
    fn persist(&mut self) -> Found {
        if self.order.demand.size > self.limit() {
            return Err(Shortage::Limit(self.limit()));
        }
        self.reclaim();
        let found = self
            .attempt(Effort::Reuse)
            .or_else(|shortage| if self.is_full() { self.borrow() } else { Err(shortage) })
            .or_else(|_| self.grow())
            .or_else(|_| self.borrow())
            .or_else(|shortage| self.await_deferred_frees(shortage))
            .or_else(|_| self.await_everything());
        self.gather();
        found
    }

    fn attempt(&mut self, effort: Effort) -> Found {
        match self.place(Self::preferred_demand, effort) {
            Err(_)
                if effort == Effort::LastResort
                    && self.preferred_demand().align > self.order.demand.align =>
            {
                self.place(Self::demand, effort)
            }
            found => found,
        }
    }

    #[inline]
    fn place(&mut self, demand: fn(&Self) -> Demand, effort: Effort) -> Found {
        let owner = StreamId::owner(self.stream);
        if effort == Effort::Reuse {
            let order = Order { demand: demand(self), ..self.order };
            return self.state.central.allocate(self.map, &order, owner, effort);
        }
        mapping::settle(self.state);
        if let Some(found) = self.grow_unlocked(demand, effort) {
            return found;
        }
        mapping::settle(self.state);
        let order = Order { demand: demand(self), ..self.order };
        mapping::directly(&mut self.state.central, |central| {
            central.allocate(self.map, &order, owner, effort)
        })
    }

    /// `None` if that is not needed, or did not work. A second try under the lock then deals with each
    /// failure as it comes.
    #[cold]
    fn grow_unlocked(&mut self, demand: fn(&Self) -> Demand, effort: Effort) -> Option<Found> {
        let (order, owner) = (Order { demand: demand(self), ..self.order }, StreamId::owner(self.stream));
        let extent = self.state.central.demand_of(&order, owner)?;
        let space = &mut self.state.central.space;
        if !space.defers_calls() || space.fit(&extent, effort).is_some() {
            return None;
        }
        let (booking, mut batch) = (space.book(&extent, effort), space.take_batch());
        match &mut batch {
            // Nothing keeps other threads from these pages.
            Some(batch) if booking.is_err() && batch.adds_memory() => batch.run(),
            Some(batch) => self.state.unlocked(|| batch.run()),
            None => {}
        }
        let order = Order { demand: demand(self), ..self.order };
        let State { central, streams, .. } = &mut **self.state;
        let room = booking.map(|booking| central.space.release(booking, order.demand.private));
        if let Some(stream) = self.stream.filter(|_| order.demand.private != extent.private) {
            // Its list was sealed meanwhile, and took along what this memory waits for.
            streams.note_suspects(stream);
        }
        if !batch.is_none_or(|batch| central.space.finish_batch(batch)) {
            return None;
        }
        match room {
            Ok(room) => {
                Some(central.allocate_with(self.map, &order, owner, |space, it| space.occupy(room, it)))
            }
            // Addresses that were short may have been given back since.
            Err(_) if effort == Effort::LastResort => None,
            Err(shortage) => Some(Err(shortage)),
        }
    }

    /// The stream's list may have changed during a wait.
    fn demand(&self) -> Demand {
        Demand { private: self.stream.map(|stream| self.state.streams.list(stream)), ..self.order.demand }
    }

    /// Under a limit, a block of whole pages starts on one, so that all of its hole can move later.
    /// Without a limit holes stay where they are, and the gaps before such blocks would be waste.
    fn preferred_demand(&self) -> Demand {
        let (demand, page) = (self.demand(), self.state.central.space.page());
        let page = page.filter(|&page| self.limit() != usize::MAX && demand.size.is_multiple_of(page));
        Demand { align: demand.align.max(page.unwrap_or(0)), ..demand }
    }

    fn limit(&self) -> usize {
        self.state.central.space.limit()
    }

    /// At the limit, a wait on the device comes before one on the host.
    fn is_full(&self) -> bool {
        self.order.demand.size > self.limit() - self.state.central.space.source().committed
    }

    /// Takes over other streams' lists until a hole fits.
    fn borrow(&mut self) -> Found {
        let mut found = Err(Shortage::Limit(self.limit()));
        let Some(stream) = self.stream else { return found };
        for other in self.state.streams.pending(&self.state.central.space) {
            if other != stream && found.is_err() {
                let State { streams, central, .. } = &mut **self.state;
                streams.take_over(&mut central.space, stream, other);
                self.gather();
                found = self.attempt(Effort::Reuse);
            }
        }
        found
    }

    /// First waits for the device, or for its own stream, if the memory that this frees is worth it.
    fn grow(&mut self) -> Found {
        if self.state.deferred.blind_bytes
            > self.state.central.space.source().committed / BLIND_SHARE + BLIND_BYTES
        {
            state::drain(self.state, self.map);
        }
        if let Some(stream) = self.stream
            && !matches!(self.order.kind, Kind::Slot { .. })
            && self.state.central.space.wants_private_pages(self.preferred_demand())
        {
            let fences: Vec<_> = self.state.streams.fences(stream).cloned().map(Fence::recorded).collect();
            state::wait(self.state, &fences);
            self.state.reclaim(self.map, None);
        }
        self.attempt(Effort::Grow)
    }

    /// One block at a time, so that a host that runs ahead stays as far ahead as memory allows.
    fn await_deferred_frees(&mut self, shortage: Shortage) -> Found {
        for _ in 0..self.state.deferred.len() {
            let Some(fences) = self.state.deferred.oldest() else { break };
            state::wait(self.state, &fences);
            self.reclaim();
            if let Ok(fresh) = self.attempt(Effort::Grow) {
                return Ok(fresh);
            }
        }
        Err(shortage)
    }

    fn await_everything(&mut self) -> Found {
        let mut rounds = 1..ROUNDS;
        loop {
            state::drain(self.state, self.map);
            let found = self.attempt(Effort::LastResort);
            if found.is_ok() || self.state.pending_fences().is_empty() || rounds.next().is_none() {
                return found;
            }
        }
    }

    fn reclaim(&mut self) {
        self.state.reclaim(self.map, self.stream);
        self.gather();
    }

    fn gather(&mut self) {
        if let Some(stream) = self.stream {
            let State { streams, central, .. } = &mut **self.state;
            streams.gather(&mut central.space, stream);
        }
    }
}
