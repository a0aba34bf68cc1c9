use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::mapping;
use super::search::Search;
use super::state::{self, State};
use super::streams::{MAX_STREAMS, StreamId};
use crate::backend::Backend;
use crate::pool::central::{Central, Fresh, Order};
use crate::pool::config::Sizing;
use crate::pool::page_map::{Block, Holder, Kind, PageMap};
use crate::pool::stats::{Parting, Stats};
use crate::space::Space;
use crate::stream::{Timeline, Uses};
use crate::{Error, Result, Shortage};
use tenure_os::fork::{Process, Side};
use tenure_os::lock::{Guard, Lock};

/// Allocates and frees in the order of streams' work.
pub(in crate::pool) struct Ordered {
    state: Lock<State>,
    sizing: Sizing,
    /// The committed bytes, for those who do not take the lock.
    reserved: AtomicUsize,
    /// The only process that may use the memory, unless children inherit it.
    process: Option<Process>,
}

impl Ordered {
    pub fn new(mut space: Space, sizing: Sizing, backend: &dyn Backend) -> Self {
        space.defer_calls(!backend.place().is_host_visible());
        let process = (!backend.survives_fork()).then(Process::current);
        Self { state: Lock::new(State::new(space)), sizing, reserved: 0.into(), process }
    }

    /// Runs an action under the lock, and then the calls to the back end that it has left.
    #[inline]
    fn with_state<R>(&self, action: impl FnOnce(&mut Guard<'_, State>) -> R) -> R {
        let mut state = self.state.lock();
        let result = action(&mut state);
        self.catch_up(&mut state);
        result
    }

    #[inline]
    fn catch_up(&self, state: &mut Guard<'_, State>) {
        mapping::catch_up(state);
        if !state.central.space.is_mapping() {
            self.reserved.store(state.central.space.source().committed, Relaxed);
        }
    }

    #[inline]
    pub fn reserved_bytes(&self) -> usize {
        self.reserved.load(Relaxed)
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
        self.with_state(|state| {
            let stream = timeline.map(|timeline| enter(state, map, timeline)).transpose()?;
            let found = Search { state, map, order, stream }.run();
            match (&found, stream) {
                (Ok(_), _) => state.leases.count += order.holder as isize,
                (Err(_), Some(stream)) => state.streams.leave(stream),
                (Err(_), None) => {}
            }
            Ok(found)
        })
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
            self.catch_up(&mut state);
        }
        Parting { is_orphaned: state.leases.end(holder as isize), _lock: state.leave() }
    }

    /// See [`Central::resize`]. A block that streams may be using keeps its size.
    pub fn resize(&self, claimed: (Block, Kind), bytes: usize, keep: usize) -> Option<(Kind, usize)> {
        self.check_inherited().ok()?;
        if StreamId::of_owner(claimed.0.owner()).is_some()
            || self.state.lock().uses.contains_key(&claimed.0.start)
        {
            return None;
        }
        self.directly(|central| central.resize(claimed, bytes, keep, &self.sizing))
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

    /// Waits, unlocked, until what has been freed so far is idle, and then until it is released.
    pub fn trim(&self, map: &PageMap) {
        self.with_state(|state| {
            if self.check_inherited().is_ok() {
                state::drain(state, map);
            }
            state.central.space.trim();
            mapping::settle(state);
        });
    }

    /// Begins a tick of decay.
    pub fn tick(&self, map: &PageMap) {
        self.with_state(|state| {
            state.complete_frees(map);
            let State { central, streams, .. } = &mut **state;
            central.space.tick();
            streams.tick(&mut central.space);
        });
    }

    /// The action must commit no memory.
    pub fn locked<R>(&self, action: impl FnOnce(&mut Central) -> R) -> R {
        self.with_state(|state| action(&mut state.central))
    }

    /// See [`mapping::directly`].
    pub fn directly<R>(&self, action: impl FnOnce(&mut Central) -> R) -> R {
        self.with_state(|state| {
            mapping::settle(state);
            mapping::directly(&mut state.central, action)
        })
    }

    pub fn stats(&self) -> Stats {
        let state = self.state.lock();
        Stats { stream_waits: state.waits, ..state.central.stats() }
    }

    /// Marks the pool as orphaned, and tells `adopt` how many leases there are before any can end.
    pub fn orphan(&self, adopt: impl FnOnce(isize)) {
        self.with_state(|state| {
            let leases = state.leases.orphan();
            adopt(leases);
            if leases > 0 {
                state.central.space.trim();
            }
        });
    }

    pub fn freeze(&self) {
        let mut state = self.state.lock();
        mapping::await_turn(&mut state);
        state.suspend();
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
