//! The pool's thread. It gives back idle memory even in a process that has gone quiet, and when the rest of the
//! process grows.

use std::thread;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::offers::Offers;
use super::others::{Gauge, Others};
use crate::space::{DECAY_TICKS, is_worth_a_thread};
use tenure_os::worker::{Shift, Worker};

/// How soon the thread notices that its pool is gone.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// The idle pages that no free has offered to the system are offered this often.
const OFFER_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Background {
    tick: Duration,
    /// When each job is due. `None` is never.
    decay_due: Option<Instant>,
    watch_due: Instant,
    offer_due: Instant,
    others: Others,
}

impl Background {
    pub fn start(engine: &Engine) {
        let Some(decay) = engine.config.decay else { return };
        if !is_worth_a_thread(engine.residency().and_then(|(residency, _)| residency.address_limit())) {
            return;
        }
        let visitor = engine.visitor.clone();
        let mut background = Self::new(decay / DECAY_TICKS.into());
        let run = move |shift: &Shift| {
            // Our files must not disturb a program that closes or numbers its own.
            let has_own_descriptors = tenure_os::thread::leave_descriptors();
            let (gauge, mut offers) = (Gauge::new(has_own_descriptors), Offers::new(has_own_descriptors));
            while let Some(due) = visitor.visit(|engine| background.work(engine, &gauge, &mut offers)) {
                shift.sleep(due.saturating_duration_since(Instant::now()))?;
            }
            Ok(())
        };
        // Without a thread the pool still works, and `trim` gives its memory back.
        let _ = Worker::spawn("tenure-decay", run);
    }

    fn new(tick: Duration) -> Self {
        let now = Instant::now();
        Self {
            tick,
            decay_due: now.checked_add(tick),
            watch_due: now,
            offer_due: now,
            others: Others::default(),
        }
    }

    /// Does what is due, and returns when to come back.
    fn work(&mut self, engine: &Engine, gauge: &Gauge, offers: &mut Offers) -> Instant {
        if self.decay_due.is_some_and(|due| due <= Instant::now()) {
            decay(engine);
            self.decay_due = Instant::now().checked_add(self.tick);
        }
        let watch_due = engine.residency().and_then(|_| self.watch(engine, gauge, offers));
        [self.decay_due, watch_due].into_iter().flatten().fold(Instant::now() + LONGEST_SLEEP, Instant::min)
    }

    /// `None` if there are no idle pages, and the pool will wake the thread when there are.
    fn watch(&mut self, engine: &Engine, gauge: &Gauge, offers: &mut Offers) -> Option<Instant> {
        // A loop pauses on each step, and must not pay for keen looks for ever. After a long pause, it is other work.
        if self.watch_due.elapsed() > OFFER_INTERVAL {
            self.others = Others::default();
        }
        if self.watch_due <= Instant::now() {
            // It reads files, so the pool is not locked meanwhile.
            let may_withhold = (self.offer_due <= Instant::now())
                .then(|| offers.may_withhold(engine.locked(|central| central.space.source().committed)));
            let interval = engine.locked(|central| {
                let interval = self.others.make_way(gauge, &mut central.space);
                if let Some(may_withhold) = may_withhold {
                    central.space.offer_idle(may_withhold);
                    self.offer_due = Instant::now() + OFFER_INTERVAL;
                }
                central.has_idle_pages_or_sets_alarm().then_some(interval)
            });
            if interval.is_none() {
                self.others.pause();
            }
            self.watch_due = Instant::now() + interval?.min(OFFER_INTERVAL);
        }
        Some(self.watch_due)
    }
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
