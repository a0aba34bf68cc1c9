//! Arenas that concurrent runs take in turn.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Arena, Shape};
use crate::plan::Layout;
use crate::{Error, Pool, Result};

/// A set of like arenas, one for each run that may be under way at once. Clones share the set.
///
/// It can serve several layouts, such as models that never run together in one arena. Each arena is
/// then as large as the largest needs.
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

#[derive(Debug)]
struct Shared {
    shape: Arc<Shape>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// Has room for them all, so that releasing never allocates.
    idle: Vec<Arena>,
    count: usize,
    /// How often the set has been cleared. An arena from before is not taken back.
    generation: u64,
}

impl Arenas {
    /// A set for the activations and scratch of these layouts. It holds no memory until populated.
    pub fn new<'a>(layouts: impl IntoIterator<Item = &'a Layout>) -> Self {
        let shape = Arc::new(Shape::new(layouts, false));
        Self(Arc::new(Shared { shape, state: Mutex::default(), changed: Condvar::new() }))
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
        self.0.changed.notify_all();
        Ok(())
    }

    /// Frees the idle arenas now, and the others as they are released. Waiting threads get an error.
    pub fn clear(&self) {
        let mut state = self.state();
        let idle = mem::take(&mut state.idle);
        (state.count, state.generation) = (0, state.generation + 1);
        drop(state);
        self.0.changed.notify_all();
        drop(idle);
    }

    /// Takes an arena, and waits for one if all are in use.
    ///
    /// Each way of acquiring fails with [`Error::NoArenas`] if the set is not populated.
    pub fn acquire(&self) -> Result<ArenaGuard> {
        let state =
            self.0.changed.wait_while(self.state(), all_in_use).unwrap_or_else(PoisonError::into_inner);
        self.take(state)?.ok_or(Error::NoArenas)
    }

    /// Takes an arena, unless all are in use.
    pub fn try_acquire(&self) -> Result<Option<ArenaGuard>> {
        self.take(self.state())
    }

    /// Takes an arena, unless all stay in use for this long.
    pub fn acquire_timeout(&self, timeout: Duration) -> Result<Option<ArenaGuard>> {
        let waited = self.0.changed.wait_timeout_while(self.state(), timeout, all_in_use);
        self.take(waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn take(&self, mut state: MutexGuard<'_, State>) -> Result<Option<ArenaGuard>> {
        if state.count == 0 {
            return Err(Error::NoArenas);
        }
        let generation = state.generation;
        Ok(state.idle.pop().map(|arena| ArenaGuard { arena: Some(arena), set: self.clone(), generation }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn all_in_use(state: &mut State) -> bool {
    state.count > 0 && state.idle.is_empty()
}

/// One run's [`Arena`], which goes back to its set on drop.
#[derive(Debug)]
pub struct ArenaGuard {
    /// None only while dropping.
    arena: Option<Arena>,
    set: Arenas,
    generation: u64,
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
            state.idle.extend(self.arena.take());
            self.set.0.changed.notify_one();
        }
    }
}
