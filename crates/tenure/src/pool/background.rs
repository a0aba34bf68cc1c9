//! The thread that gives back idle memory, even in a process that has gone quiet.

use std::sync::Weak;
use std::time::Duration;

use super::engine::Engine;
use crate::space::DECAY_TICKS;

/// How soon the thread notices that its pool is gone.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Background {
    engine: Weak<Engine>,
    tick: Duration,
}

impl Background {
    pub fn start(engine: Weak<Engine>) {
        let Some(decay) = engine.upgrade().and_then(|engine| engine.config.decay) else { return };
        let background = Self { engine, tick: decay / DECAY_TICKS.into() };
        // Without a thread the pool still works, and `trim` gives its memory back.
        let _ = crate::sys::thread::spawn("tenure-decay", move || while background.run_tick().is_some() {});
    }

    /// `None` once the pool is gone.
    fn run_tick(&self) -> Option<()> {
        let mut left = self.tick;
        while !left.is_zero() && self.engine.strong_count() > 0 {
            std::thread::sleep(left.min(LONGEST_SLEEP));
            left = left.saturating_sub(LONGEST_SLEEP);
        }
        let engine = self.engine.upgrade()?;
        engine.tick();
        engine.locked(|central| central.space.decay());
        Some(())
    }
}
