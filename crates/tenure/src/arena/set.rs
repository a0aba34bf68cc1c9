//! Arenas that concurrent runs take in turn.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Arena, Shape};
use crate::plan::Layout;
use crate::{Error, Pool, Result};
use tenure_os::fork::{self, Process, Side};
use tenure_os::lock::{Guard, Lock};

/// A set of like arenas, one for each run that may be under way at once. Clones share the set.
///
/// It can serve several layouts, such as models that never run together in one arena. Each arena is
/// then as large as the largest needs.
///
/// A forked child has the arenas that were idle, and any that the forking thread releases. It never waits
/// for those of threads that it lacks.
///
/// ```
/// use tenure::plan::Lifetimes;
/// use tenure::{Arenas, PoolBuilder};
///
/// let mut lifetimes = Lifetimes::new();
/// let tensor = lifetimes.start(1024);
/// lifetimes.finish(tensor)?;
///
/// let arenas = Arenas::new([&lifetimes.plan()?]);
/// arenas.populate(&PoolBuilder::default().build()?, 1)?;
/// let mut arena = arenas.acquire()?;
/// arena.write(tensor)?.fill(1.0f32);
/// assert!(arenas.try_acquire()?.is_none());
/// drop(arena);
/// assert!(arenas.try_acquire()?.is_some());
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Arenas(Arc<Shared>);

struct Shared {
    shape: Arc<Shape>,
    state: Lock<State>,
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let count = self.state.lock().count;
        f.debug_struct("Shared").field("shape", &self.shape).field("count", &count).finish()
    }
}

impl std::panic::UnwindSafe for Shared {}

impl fork::Member for Shared {
    fn freeze(&self) {
        self.state.hold();
    }

    fn thaw(&self, side: Side) {
        if let Some(mut state) = self.state.resume()
            && side == Side::Child
        {
            state.count = state.idle.len();
            state.waiters.clear();
        }
    }
}

#[derive(Default)]
struct State {
    /// Has room for them all, so that releasing never allocates.
    idle: Vec<Arena>,
    count: usize,
    /// How often the set has been cleared. An arena from before is not taken back.
    generation: u64,
    /// The threads that are parked until an arena is idle.
    waiters: VecDeque<Thread>,
}

impl State {
    fn wake_waiters(&mut self) {
        self.waiters.drain(..).for_each(|waiter| waiter.unpark());
    }
}

impl Arenas {
    /// A set for the activations and scratch of these layouts. It holds no memory until populated.
    pub fn new<'a>(layouts: impl IntoIterator<Item = &'a Layout>) -> Self {
        let shape = Arc::new(Shape::new(layouts, false));
        let shared = Arc::new(Shared { shape, state: Lock::new(State::default()) });
        fork::enrol(&shared);
        Self(shared)
    }

    /// Adds `count` arenas from a pool: all of them or, on an error, none. At most 65,536 at a time.
    pub fn populate(&self, pool: &Pool, count: usize) -> Result<()> {
        if count > 1 << 16 {
            return Err(Error::setting("count of arenas", count, "at most 65,536 can be added at a time"));
        }
        let arenas: Vec<_> =
            (0..count).map(|_| Arena::allocate(pool, self.0.shape.clone())).collect::<Result<_>>()?;
        let mut state = self.state();
        state.count += count;
        let room = state.count - state.idle.len();
        state.idle.reserve(room);
        state.idle.extend(arenas);
        state.wake_waiters();
        Ok(())
    }

    /// Frees the idle arenas now, and the others as they are released. Waiting threads get an error.
    pub fn clear(&self) {
        let mut state = self.state();
        let idle = mem::take(&mut state.idle);
        (state.count, state.generation) = (0, state.generation + 1);
        state.wake_waiters();
        drop(state);
        drop(idle);
    }

    /// Takes an arena, and waits for one if all are in use.
    ///
    /// Each way of acquiring fails with [`Error::NoArenas`] if the set is not populated.
    pub fn acquire(&self) -> Result<ArenaGuard> {
        self.take(None)?.ok_or(Error::NoArenas)
    }

    /// Takes an arena, unless all are in use.
    pub fn try_acquire(&self) -> Result<Option<ArenaGuard>> {
        self.acquire_timeout(Duration::ZERO)
    }

    /// Takes an arena, unless all stay in use for this long.
    pub fn acquire_timeout(&self, timeout: Duration) -> Result<Option<ArenaGuard>> {
        self.take(Instant::now().checked_add(timeout))
    }

    fn take(&self, deadline: Option<Instant>) -> Result<Option<ArenaGuard>> {
        let mut state = self.state();
        while state.count > 0 && state.idle.is_empty() {
            let left = deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                return Ok(None);
            }
            state.waiters.push_back(thread::current());
            state.unlocked(|| thread::park_timeout(left));
            let this = thread::current().id();
            state.waiters.retain(|waiter| waiter.id() != this);
        }
        let (arena, generation) = (Some(state.idle.pop().ok_or(Error::NoArenas)?), state.generation);
        Ok(Some(ArenaGuard { arena, set: self.clone(), generation, process: Process::current() }))
    }

    fn state(&self) -> Guard<'_, State> {
        self.0.state.lock()
    }
}

/// One run's [`Arena`], which goes back to its set on drop.
#[derive(Debug)]
pub struct ArenaGuard {
    /// None only while dropping.
    arena: Option<Arena>,
    set: Arenas,
    generation: u64,
    process: Process,
}

impl Deref for ArenaGuard {
    type Target = Arena;

    fn deref(&self) -> &Arena {
        self.arena.as_ref().expect("a guard holds its arena until it drops")
    }
}

impl DerefMut for ArenaGuard {
    fn deref_mut(&mut self) -> &mut Arena {
        self.arena.as_mut().expect("a guard holds its arena until it drops")
    }
}

impl Drop for ArenaGuard {
    fn drop(&mut self) {
        let mut state = self.set.state();
        if state.generation == self.generation {
            // A child has stopped counting the arenas that were in use.
            state.count += usize::from(self.process.check().is_err());
            state.idle.extend(self.arena.take());
            if let Some(waiter) = state.waiters.pop_front() {
                waiter.unpark();
            }
        }
    }
}
