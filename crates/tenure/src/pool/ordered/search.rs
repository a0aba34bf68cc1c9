//! One request's way through ever more costly sources of memory.

use super::state::{self, State};
use super::streams::StreamId;
use crate::Shortage;
use crate::pool::central::{Fresh, Order};
use crate::pool::page_map::{Kind, PageMap};
use crate::space::{Demand, Effort};
use crate::stream::Fence;
use crate::sys::lock::Guard;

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
        let (preferred, owner) =
            (Order { demand: self.preferred_demand(), ..self.order }, StreamId::owner(self.stream));
        match self.state.central.allocate(self.map, &preferred, owner, effort) {
            Err(_) if effort == Effort::LastResort && preferred.demand.align > self.order.demand.align => {
                self.state.central.allocate(self.map, &self.order, owner, effort)
            }
            found => found,
        }
    }

    /// Under a limit, a block of whole pages starts on one, so that all of its hole can move later.
    /// Without a limit holes stay where they are, and the gaps before such blocks would be waste.
    fn preferred_demand(&self) -> Demand {
        let (demand, page) = (self.order.demand, self.state.central.space.page());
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

    /// First waits for its own stream, if the pages that could then move are worth it.
    fn grow(&mut self) -> Found {
        if let Some(stream) = self.stream
            && !matches!(self.order.kind, Kind::Slot { .. })
            && self.state.central.space.wants_private_pages(self.preferred_demand())
        {
            self.wait(&[self.state.streams.fence(stream).clone().recorded()]);
            self.state.reclaim(self.map, None);
        }
        self.attempt(Effort::Grow)
    }

    /// One block at a time, so that a host that runs ahead stays as far ahead as memory allows.
    fn await_deferred_frees(&mut self, shortage: Shortage) -> Found {
        for _ in 0..self.state.deferred.len() {
            let Some(fences) = self.state.deferred.oldest() else { break };
            self.wait(&fences);
            self.reclaim();
            if let Ok(fresh) = self.attempt(Effort::Grow) {
                return Ok(fresh);
            }
        }
        Err(shortage)
    }

    fn await_everything(&mut self) -> Found {
        self.wait(&self.state.pending_fences());
        // Locked this time, or other threads' frees could keep the lists busy for ever.
        self.state.wait_for_streams(self.map);
        self.attempt(Effort::LastResort)
    }

    /// Waits with the pool unlocked, so that other threads go on.
    fn wait(&mut self, fences: &[Fence]) {
        let waits = self.state.unlocked(|| state::wait(fences));
        self.state.waits += waits;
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
