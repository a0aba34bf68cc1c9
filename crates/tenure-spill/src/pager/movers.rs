//! The threads that wait for the disk. They work on slots, and never on the program's addresses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenure_os::lock::Guard;
use tenure_os::worker::{Paused, Shift, Worker};

use crate::disk::Slot;
use crate::pages::{Dead, Presence};
use crate::state::{MOVERS, Shared, State, as_ours};
use crate::{PAGE, last_words};

/// How soon an idle mover notices that the spill has closed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Clearing stops every fault on the file, so it is done this many slots at a time.
const MOST_TO_CLEAR: usize = 8;

pub struct Movers {
    shared: Arc<Shared>,
    workers: Vec<Worker<()>>,
}

impl Movers {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, workers: Vec::new() }
    }

    /// Starts or wakes them if they have work, and returns whether they do.
    pub fn dispatch(&mut self, state: &mut Guard<'_, State>) -> bool {
        let work = &state.work;
        let tasks = (work.fetches.len() + state.filing.stock.shortage()).min(work.allowance)
            + work.evictions.len()
            + work.misses.len()
            + state.filing.dead.len();
        let is_idle = work.active.each_ref().map(Option::is_none);
        if tasks > 0 {
            state.unlocked(|| {
                while let Some(worker) = (self.workers.len() < MOVERS).then(|| self.start()).flatten() {
                    self.workers.push(worker);
                }
                self.workers.iter().zip(is_idle).filter(|it| it.1).take(tasks).for_each(|it| it.0.wake());
            });
        }
        tasks > 0 || is_idle.contains(&false)
    }

    fn start(&self) -> Option<Worker<()>> {
        let (shared, index) = (self.shared.clone(), self.workers.len());
        Worker::spawn("tenure-mover", move |shift| as_ours(|| run(&shared, index, shift))).ok()
    }
}

fn run(shared: &Shared, index: usize, shift: &Shift) -> Result<(), Paused> {
    shared.state.lock().work.threads[index] = tenure_os::thread::id();
    loop {
        let mut mover = Mover { state: shared.state.lock(), index };
        if mover.state.is_closed {
            return Ok(());
        }
        // Half of them put reading first, so that neither kind of work waits for the other.
        let has_worked = mover.complete()
            || index.is_multiple_of(2) && mover.fetch()
            || mover.clear()
            || mover.evict()
            || mover.fetch()
            || mover.prepare();
        drop(mover);
        if has_worked { shift.check() } else { shift.sleep(LONGEST_SLEEP) }?;
    }
}

struct Mover<'a> {
    state: Guard<'a, State>,
    index: usize,
}

impl Mover<'_> {
    fn is_busy(&self, slot: &Slot) -> bool {
        self.state.work.active.iter().flatten().any(|active| active == slot)
    }

    fn on<R>(&mut self, slot: &Slot, action: impl FnOnce() -> R) -> R {
        self.state.work.active[self.index] = Some(slot.clone());
        let result = self.state.unlocked(action);
        self.state.work.active[self.index] = None;
        result
    }

    /// Starts on a page, unless it has changed since the plan.
    fn begin(&mut self, address: usize, from: Presence, to: Presence) -> Option<Slot> {
        let page = self.state.filing.table.get(address)?;
        let slot = (page.presence() == from && !self.is_busy(&page.slot)).then(|| page.slot.clone())?;
        self.state.filing.table.set_presence(address, to);
        Some(slot)
    }

    /// Ends the work on a page, unless it has been touched or freed meanwhile.
    fn end(&mut self, address: usize, slot: &Slot, from: Presence, to: Presence) {
        let table = &mut self.state.filing.table;
        if table.get(address).is_some_and(|page| page.slot == *slot && page.presence() == from) {
            table.set_presence(address, to);
            table
                .get_mut(address)
                .filter(|_| to != Presence::Absent)
                .into_iter()
                .for_each(|it| it.used = it.since);
        }
    }

    fn fetch(&mut self) -> bool {
        let work = &mut self.state.work;
        let Some(address) = (work.allowance > 0).then(|| work.fetches.pop_front()).flatten() else {
            return false;
        };
        let Some(slot) = self.begin(address, Presence::Absent, Presence::Fetching) else { return true };
        self.state.work.allowance -= 1;
        let (is_blank, start) =
            (self.state.filing.table.get(address).is_some_and(|page| page.is_blank), Instant::now());
        self.on(&slot, || if is_blank && !slot.is_frozen() { slot.fetch_to_write() } else { slot.fetch() });
        if !is_blank {
            let counts = &mut self.state.counts;
            counts.read += PAGE as u64;
            counts.fetches += 1;
            counts.fetching += start.elapsed();
        }
        self.end(address, &slot, Presence::Fetching, Presence::Armed);
        true
    }

    /// The page is counted already, so this needs no room.
    fn complete(&mut self) -> bool {
        let Some(address) = self.state.work.misses.pop() else { return false };
        let page = self.state.filing.table.get(address).filter(|page| page.presence() == Presence::Mapped);
        if let Some(slot) = page.map(|page| page.slot.clone()).filter(|slot| !self.is_busy(slot)) {
            self.on(&slot, || slot.fetch());
        }
        true
    }

    fn prepare(&mut self) -> bool {
        let State { work, filing, .. } = &mut *self.state;
        let is_due = work.allowance > 0 && filing.stock.len() + work.preparing < filing.stock.target;
        let Some(slot) = is_due.then(|| filing.store.take(1).ok()?.pop()).flatten() else { return false };
        work.allowance -= 1;
        work.preparing += 1;
        let is_ready = self.on(&slot, || slot.prepare()).is_ok() && !slot.is_frozen();
        self.state.work.preparing -= 1;
        match is_ready {
            true => self.state.filing.stock.put(slot, true),
            false => self.state.filing.dead.push_back(Dead { slot, is_resident: true }),
        }
        is_ready
    }

    fn evict(&mut self) -> bool {
        let Some(address) = self.state.work.evictions.pop_front() else { return false };
        let Some(slot) = self.begin(address, Presence::Armed, Presence::Evicting) else { return true };
        // Another process may be using a frozen page, and then counts it.
        let has_stayed = self.drop_from_cache(&slot) && !slot.is_frozen();
        self.end(
            address,
            &slot,
            Presence::Evicting,
            if has_stayed { Presence::Armed } else { Presence::Absent },
        );
        true
    }

    /// Returns whether it has stayed.
    fn drop_from_cache(&mut self, slot: &Slot) -> bool {
        let eviction = self.on(slot, || slot.evict());
        let eviction =
            eviction.unwrap_or_else(|error| last_words::say(&self.state.filing.store.folder, &error));
        self.state.counts.written += eviction.written.unwrap_or(PAGE) as u64;
        self.state.counts.is_written_a_bound |= eviction.written.is_none();
        if !eviction.has_stayed {
            self.state.note_progress();
        }
        eviction.has_stayed
    }

    /// Makes the slots of freed pages ready for others.
    fn clear(&mut self) -> bool {
        let mut run: Vec<Dead> = Vec::new();
        while let Some(next) = self.state.filing.dead.front()
            && !self.is_busy(&next.slot)
            && run.last().is_none_or(|last| next.slot.follows(&last.slot) && !next.slot.is_frozen())
            && run.len() < MOST_TO_CLEAR
        {
            run.extend(self.state.filing.dead.pop_front());
        }
        let Some(first) = run.first().map(|dead| dead.slot.clone()) else { return false };
        let resident = run.iter().filter(|dead| dead.is_resident).count();
        self.state.work.clearing += resident;
        if first.is_frozen() {
            if !self.state.filing.store.bury(&first) && resident > 0 {
                self.drop_from_cache(&first);
            }
            self.state.note_progress();
        } else if self.on(&first, || first.clear(run.len())).is_ok() {
            run.into_iter().for_each(|dead| self.state.filing.store.put(dead.slot));
            self.state.note_progress();
        }
        self.state.work.clearing -= resident;
        true
    }
}
