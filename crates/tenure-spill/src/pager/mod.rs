//! The thread that keeps the job within its size.

mod adoption;
mod auditor;
mod movers;
mod planner;
mod touches;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenure_os::hold::{self, Hold};
use tenure_os::worker::{Paused, Shift, Worker};

use crate::PAGE;
use crate::state::{Shared, State, as_ours};
use adoption::Adoption;
use movers::Movers;
use planner::Planner;

/// About the most bytes that a process faults in each millisecond.
const FAULT_RATE: usize = 16 << 20;
const INTERVALS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(50)];
/// After this long with nothing to do, the pager looks less often.
const QUIET: Duration = Duration::from_millis(200);
const STALL: Duration = Duration::from_millis(200);
/// Spilling ends when the whole job has fitted in half its size for this long.
const CALM: Duration = Duration::from_secs(30);

/// The result wakes the pager.
pub fn start(shared: &Arc<Shared>) -> io::Result<Worker<()>> {
    auditor::start(shared.clone())?;
    let mut pager = Pager {
        movers: Movers::new(shared.clone()),
        planner: Planner::new()?,
        adoption: Adoption::default(),
        is_braking: false,
        seen: (0, 0),
        relieved: Instant::now(),
        polled: Instant::now(),
        active: Instant::now(),
        needed: Instant::now(),
    };
    let shared = shared.clone();
    Worker::spawn("tenure-pager", move |shift| as_ours(|| pager.run(&shared, shift)))
}

struct Pager {
    movers: Movers,
    planner: Planner,
    adoption: Adoption,
    is_braking: bool,
    /// The progress and the bytes in use at the last look, and when those last gave hope.
    seen: (u64, usize),
    relieved: Instant,
    /// When it last looked, when it last had work, and when the job last took over half its size.
    polled: Instant,
    active: Instant,
    needed: Instant,
}

impl Pager {
    fn run(&mut self, shared: &Shared, shift: &Shift) -> Result<(), Paused> {
        let mut hold = Hold::new();
        self.is_braking = false;
        while let Some(interval) = self.poll(shared, &mut hold) {
            shift.sleep(interval)?;
        }
        Ok(())
    }

    /// Returns when to look again, or `None` at the end.
    fn poll(&mut self, shared: &Shared, hold: &mut Hold) -> Option<Duration> {
        // A braked thread may have the pool's lock.
        let idle = (!self.is_braking).then(|| shared.pool.idle_bytes());
        let mut state = shared.state.lock();
        if state.is_closed {
            return None;
        }
        let start = Instant::now();
        let elapsed = start - std::mem::replace(&mut self.polled, start);
        let owed = std::mem::take(&mut state.counts.owed);
        let is_held = self.is_braking || state.demand > 0;
        state.counts.waited += if is_held { elapsed } else { elapsed.min(owed) };
        state.counts.owed = owed.saturating_sub(elapsed).min(INTERVALS[1]);
        state.idle = idle.unwrap_or(state.idle);
        state.measure();
        let has_seen_touches = self.planner.observe(&mut state);
        state.budget.learn_caution(elapsed);
        self.brake_if_over(&state, hold);
        self.end_spilling_if_calm(&mut state);
        if let surplus @ 1.. = idle_surplus(&state, self.planner.is_thrashing()) {
            state.unlocked(|| shared.pool.release(surplus));
            state.idle = state.unlocked(|| shared.pool.idle_bytes());
            state.note_progress();
            state.measure();
        }
        if state.is_spilling {
            let shortfall = self.planner.plan(&mut state);
            if self.adoption.run(&mut state, hold, shortfall) {
                self.planner.plan(&mut state);
            }
        }
        let has_work = self.movers.dispatch(&mut state);
        self.brake_if_over(&state, hold);
        if has_work || has_seen_touches || state.demand > 0 {
            self.active = start;
        }
        let budget = state.budget;
        drop(state);
        let is_quiet = self.active.elapsed() > QUIET;
        let unwatched = if is_quiet {
            Duration::from_millis((budget.slack() / FAULT_RATE) as u64)
        } else {
            Duration::ZERO
        };
        Some(unwatched.clamp(INTERVALS[0], INTERVALS[1]))
    }

    /// Holding the program is of use only while memory is being set free, by this process or another.
    fn brake_if_over(&mut self, state: &State, hold: &mut Hold) {
        let (used, is_over) = (state.budget.used, state.budget.used > state.budget.ceiling());
        let (progress, before) = std::mem::replace(&mut self.seen, (state.counts.progress, used));
        if !is_over || progress != state.counts.progress || used + PAGE <= before {
            self.relieved = Instant::now();
            hold::note_progress();
        }
        let was_braking = std::mem::replace(&mut self.is_braking, is_over && self.relieved.elapsed() < STALL);
        if self.is_braking {
            hold.brake(&state.work.threads);
        } else if was_braking {
            hold.release();
        }
    }

    fn end_spilling_if_calm(&mut self, state: &mut State) {
        if state.budget.used + state.budget.spilled > state.budget.ceiling() / 2 {
            self.needed = Instant::now();
        } else if state.is_spilling && self.needed.elapsed() > CALM {
            state.is_spilling = false;
            state.filing.close_shelf();
            state.filing.limit_stock(0);
        }
        if !state.is_spilling {
            state.filing.store.close_if_empty();
        }
    }
}

/// How much of the pool's idle memory should go. While the job spills, brief blocks still need some.
fn idle_surplus(state: &State, is_thrashing: bool) -> usize {
    let budget = &state.budget;
    let excess = (budget.used + budget.headroom() + state.demand).saturating_sub(budget.ceiling());
    let has_other_ways = !is_thrashing && state.filing.cached_bytes() > budget.room() / 4;
    let kept = if has_other_ways { budget.room() / 4 } else { 0 };
    if state.is_spilling || budget.slack() < budget.headroom() / 4 {
        excess.min(state.idle.saturating_sub(kept))
    } else {
        0
    }
}
