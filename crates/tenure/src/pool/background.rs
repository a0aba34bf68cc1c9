//! The pool's thread. It gives back idle memory even in a process that has gone quiet, and makes
//! densely used memory huge.

use std::thread;
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::backend::residency::Residency;
use crate::backend::{Backend, Paging};
use crate::space::{DECAY_TICKS, is_worth_a_thread};
use crate::sys::worker::{Shift, Worker};

/// How soon the thread notices that its pool is gone.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Idle pages are offered to the system after one or two of these. Each offer interrupts the program's
/// threads, and a loop takes most pages back sooner.
const OFFER_INTERVAL: Duration = Duration::from_millis(100);
/// Where offers are slow, as for base pages, they pause this many times as long as they took.
const OFFER_PAUSE: u32 = 10;

/// A promotion copies a page, so it pauses this many times as long as it took.
const PROMOTION_PAUSE: u32 = 50;
/// The same in a pool that is still releasing memory, and may soon split the page again.
const UNSETTLED_PROMOTION_PAUSE: u32 = 250;
/// The time between sweeps for pages to promote. It doubles while the pool does not grow.
const SWEEP_INTERVALS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(60)];

pub(super) struct Background {
    tick: Duration,
    /// When each job is due. `None` is never.
    decay_due: Option<Instant>,
    watch_due: Instant,
    offer_due: Instant,
    promotion: Option<Promotion>,
}

/// A sweep for pages to promote.
struct Promotion {
    due: Instant,
    address: usize,
    interval: Duration,
    /// The pool's calls for memory, at the end of the last sweep.
    acquires: u64,
    /// Its calls to release memory, at the last step.
    releases: u64,
}

impl Background {
    pub fn start(engine: &Engine) {
        let Some(decay) = engine.config.decay else { return };
        if !is_worth_a_thread(
            engine.backend.paging().and_then(Paging::residency).and_then(Residency::address_limit),
        ) {
            return;
        }
        let wants_promotion = engine.config.promotes() && is_host(&*engine.backend);
        let visitor = engine.visitor.clone();
        let mut background = Self::new(decay / DECAY_TICKS.into(), wants_promotion);
        let run = move |shift: &Shift| {
            // Promotion opens a file, which must not disturb a program that closes or numbers its own.
            background.promotion.take_if(|_| !crate::sys::thread::leave_descriptors());
            while let Some(due) = visitor.visit(|engine| background.work(engine)) {
                shift.sleep(due.saturating_duration_since(Instant::now()))?;
            }
            Ok(())
        };
        // Without a thread the pool still works, and `trim` gives its memory back.
        let _ = Worker::spawn("tenure-decay", run);
    }

    fn new(tick: Duration, promotes: bool) -> Self {
        let (now, interval) = (Instant::now(), SWEEP_INTERVALS[0]);
        let promotion = promotes.then_some(Promotion {
            due: now + interval,
            address: 0,
            interval,
            acquires: 0,
            releases: 0,
        });
        Self { tick, decay_due: now.checked_add(tick), watch_due: now, offer_due: now, promotion }
    }

    /// Does what is due, and returns when to come back.
    fn work(&mut self, engine: &Engine) -> Instant {
        if self.decay_due.is_some_and(|due| due <= Instant::now()) {
            decay(engine);
            self.decay_due = Instant::now().checked_add(self.tick);
        }
        let mut dues = [self.decay_due, None, None];
        if let Some(residency) = engine.backend.paging().and_then(Paging::residency) {
            dues[1] = self.watch(engine);
            dues[2] = self.promotion.as_mut().map(|promotion| promotion.step(engine, residency));
        }
        dues.into_iter().flatten().fold(Instant::now() + LONGEST_SLEEP, Instant::min)
    }

    /// `None` if there are no idle pages, and the pool will wake the thread when there are.
    fn watch(&mut self, engine: &Engine) -> Option<Instant> {
        if self.watch_due <= Instant::now() {
            let interval = engine.locked(|central| {
                let interval = central.space.make_way();
                let start = Instant::now();
                if self.offer_due <= start {
                    central.space.offer_idle();
                    self.offer_due = Instant::now() + OFFER_INTERVAL.max(start.elapsed() * OFFER_PAUSE);
                }
                interval.filter(|_| central.has_idle_pages_or_sets_alarm())
            });
            self.watch_due = Instant::now() + interval?.min(OFFER_INTERVAL);
        }
        Some(self.watch_due)
    }
}

impl Promotion {
    /// Returns when the next step is due.
    fn step(&mut self, engine: &Engine, residency: &dyn Residency) -> Instant {
        let start = Instant::now();
        if self.due > start {
            return self.due;
        }
        let next = residency.promote(self.address);
        let took = start.elapsed();
        let (acquires, releases) =
            engine.locked(|central| (central.space.source().acquires, central.space.source().releases));
        let pause = if releases == self.releases { PROMOTION_PAUSE } else { UNSETTLED_PROMOTION_PAUSE };
        (self.address, self.releases, self.due) =
            (next.unwrap_or(0), releases, Instant::now() + took * pause);
        if next.is_none() {
            let [least, most] = SWEEP_INTERVALS;
            self.interval = if acquires == self.acquires { most.min(self.interval * 2) } else { least };
            (self.acquires, self.due) = (acquires, self.due + self.interval);
        }
        self.due
    }
}

/// Whether the back end is our own, so that none of the application's code runs on the thread.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn is_host(backend: &dyn Backend) -> bool {
    #[cfg(target_os = "linux")]
    return (backend as &dyn std::any::Any).is::<crate::backend::Host>();
    #[cfg(not(target_os = "linux"))]
    false
}

/// The lock is open between batches, so that no call waits for all of a large pool.
fn decay(engine: &Engine) {
    engine.tick();
    let mut next = Some(0);
    while let Some(from) = next {
        next = engine.locked(|central| central.space.decay(from));
        thread::yield_now();
    }
}
