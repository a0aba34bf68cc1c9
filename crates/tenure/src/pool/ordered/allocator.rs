use std::sync::Arc;

use super::search::Search;
use super::state::{self, State};
use super::streams::{MAX_STREAMS, StreamId};
use crate::pool::central::{Central, Fresh, Order};
use crate::pool::config::Sizing;
use crate::pool::page_map::{Block, Holder, Kind, PageMap};
use crate::pool::stats::{Parting, Stats};
use crate::space::Space;
use crate::stream::{Timeline, Uses};
use crate::sys::fork::{Process, Side};
use crate::sys::lock::{Guard, Lock};
use crate::{Error, Result, Shortage};

/// Allocates and frees in the order of streams' work.
pub(in crate::pool) struct Ordered {
    state: Lock<State>,
    sizing: Sizing,
    /// The only process that may use the memory, unless children inherit it.
    process: Option<Process>,
}

impl Ordered {
    pub fn new(space: Space, sizing: Sizing, survives_fork: bool) -> Self {
        Self { state: Lock::new(State::new(space)), sizing, process: (!survives_fork).then(Process::current) }
    }

    /// An error in a child process that did not inherit the memory.
    pub fn check_inherited(&self) -> Result<()> {
        self.process.map_or(Ok(()), Process::check).map_err(Error::Backend)
    }

    /// The inner error is a lack of memory, and the outer any other.
    #[inline(never)]
    pub fn allocate(
        &self,
        map: &PageMap,
        order: Order,
        timeline: Option<&Arc<Timeline>>,
    ) -> Result<Result<Fresh, Shortage>> {
        self.check_inherited()?;
        let mut state = self.state.lock();
        let stream = timeline.map(|timeline| enter(&mut state, map, timeline)).transpose()?;
        let found = Search { state: &mut state, map, order, stream }.run();
        match (&found, stream) {
            (Ok(_), _) => state.leases.count += order.holder as isize,
            (Err(_), Some(stream)) => state.streams.leave(stream),
            (Err(_), None) => {}
        }
        Ok(found)
    }

    /// Frees a claimed block.
    #[inline(never)]
    pub fn free(&self, map: &PageMap, block: Block, kind: Kind, holder: Holder) -> Parting<'_> {
        let is_inherited = self.check_inherited().is_ok();
        let mut state = self.state.lock();
        let (requested, _) = state.central.sizes(block, kind);
        state.central.tally.freed(requested);
        if is_inherited {
            state.free(map, block, requested);
        }
        Parting { is_orphaned: state.leases.end(holder as isize), _lock: state.leave() }
    }

    /// See [`Central::resize`]. A block that streams may be using keeps its size.
    pub fn resize(&self, claimed: (Block, Kind), bytes: usize, keep: usize) -> Option<(Kind, usize)> {
        self.check_inherited().ok()?;
        let mut state = self.state.lock();
        if state.uses.contains_key(&claimed.0.start) || StreamId::of_owner(claimed.0.owner()).is_some() {
            return None;
        }
        state.central.resize(claimed, bytes, keep, &self.sizing)
    }

    /// Notes that a stream uses the live block at an address.
    pub fn mark(&self, map: &PageMap, address: usize, timeline: &Arc<Timeline>) -> Result<()> {
        // A free claims the block and then takes this lock, so it cannot miss the mark.
        let mut state = self.state.lock();
        map.peek(address).ok_or(Error::UnknownAddress(address))?;
        state.uses.entry(address).or_default().mark(timeline);
        Ok(())
    }

    /// See [`Streams::suspect`](super::streams::Streams::suspect).
    pub fn suspect(&self, main: &Arc<Timeline>) {
        self.state.lock().streams.suspect(main);
    }

    /// Leaves a buffer's uses with its block, which is about to be freed.
    pub fn hand_over(&self, address: usize, mut uses: Uses) {
        let mut state = self.state.lock();
        let marks = state.uses.entry(address).or_default();
        uses.add_marks(marks);
        *marks = uses;
    }

    /// Waits, unlocked, until what has been freed so far is idle.
    pub fn wait_for_frees(&self, map: &PageMap) {
        if self.check_inherited().is_ok() {
            state::drain(&mut self.state.lock(), map);
        }
    }

    /// Begins a tick of decay.
    pub fn tick(&self, map: &PageMap) {
        let state = &mut *self.state.lock();
        state.complete_frees(map);
        state.central.space.tick();
        state.streams.tick(&mut state.central.space);
    }

    pub fn locked<R>(&self, action: impl FnOnce(&mut Central) -> R) -> R {
        action(&mut self.state.lock().central)
    }

    pub fn stats(&self) -> Stats {
        let state = self.state.lock();
        Stats { stream_waits: state.waits, ..state.central.stats() }
    }

    /// Marks the pool as orphaned, and tells `adopt` how many leases there are before any can end.
    pub fn orphan(&self, adopt: impl FnOnce(isize)) {
        let mut state = self.state.lock();
        let leases = state.leases.orphan();
        adopt(leases);
        if leases > 0 {
            state.central.space.trim();
        }
    }

    pub fn freeze(&self) {
        self.state.hold();
    }

    pub fn thaw(&self, side: Side) {
        if let Some(mut state) = self.state.resume()
            && side == Side::Child
            && self.process.is_some()
        {
            state.central.space.source_mut().abandon();
        }
    }
}

fn enter(guard: &mut Guard<'_, State>, map: &PageMap, timeline: &Arc<Timeline>) -> Result<StreamId> {
    let enter = |state: &mut State| state.streams.enter(&mut state.central.space, timeline);
    if let Some(stream) = enter(guard) {
        return Ok(stream);
    }
    state::drain(guard, map);
    let refusal = || Error::Mismatch(format!("at most {MAX_STREAMS} streams may have live blocks in a pool"));
    enter(guard).ok_or_else(refusal)
}
