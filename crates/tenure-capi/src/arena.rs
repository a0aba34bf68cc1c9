//! Memory for planned tensors.

use std::ffi::c_void;
use std::time::Duration;

use tenure::{Arena, ArenaGuard, Arenas};

use crate::boundary::{Failure, block, destroy, new_handle, required, status, tenure_status};
use crate::identifiers::known;
use crate::layout::tenure_layout;
use crate::pool::tenure_pool;
use crate::stream::tenure_stream;

/// A set of like arenas, one for each run that may be under way at once.
pub struct tenure_arenas(Arenas);

/// One run's memory, or a layout's constants.
pub struct tenure_arena(Held);

enum Held {
    Run(ArenaGuard),
    Constants(Arena),
}

/// Makes an empty set whose arenas are large enough for any one of `count` layouts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_arenas_new(
    layouts: *const *const tenure_layout,
    count: usize,
) -> *mut tenure_arenas {
    new_handle(|| {
        required((!layouts.is_null()).then_some(()))?;
        // SAFETY: the caller has `count` pointers there, each null or a handle.
        let handles = (0..count).map(|index| required(unsafe { layouts.add(index).read().as_ref() }));
        let layouts: Vec<_> = handles.collect::<Result<_, _>>()?;
        Ok(tenure_arenas(Arenas::new(layouts.into_iter().map(|layout| &layout.0))))
    })
}

/// Adds `count` zeroed arenas from a pool: all of them, or none.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arenas_populate(
    arenas: Option<&tenure_arenas>,
    pool: Option<&tenure_pool>,
    count: usize,
) -> tenure_status {
    status(|| Ok(required(arenas)?.0.populate(&required(pool)?.0, count)?))
}

/// Frees the idle arenas now, and the others as they are released.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arenas_clear(arenas: Option<&tenure_arenas>) -> tenure_status {
    status(|| required(arenas).map(|arenas| arenas.0.clear()))
}

/// Destroys a set. Arenas in use stay valid until they are released.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arenas_destroy(arenas: Option<Box<tenure_arenas>>) {
    destroy(arenas);
}

/// Takes an arena. If all are in use it waits: for ever if `milliseconds` is negative, and else that
/// long before it fails with TENURE_TIMED_OUT. It fails at once if the set is not populated.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arenas_acquire(
    arenas: Option<&tenure_arenas>,
    milliseconds: i64,
) -> *mut tenure_arena {
    new_handle(|| {
        let arenas = &required(arenas)?.0;
        let guard = match u64::try_from(milliseconds) {
            Ok(wait) => arenas.acquire_timeout(Duration::from_millis(wait))?,
            Err(_) => Some(arenas.acquire()?),
        };
        let busy =
            || Failure { status: tenure_status::TENURE_TIMED_OUT, message: "every arena is in use".into() };
        Ok(tenure_arena(Held::Run(guard.ok_or_else(busy)?)))
    })
}

/// Allocates a layout's constants, zeroed. One copy serves all runs.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arena_for_constants(
    pool: Option<&tenure_pool>,
    layout: Option<&tenure_layout>,
) -> *mut tenure_arena {
    new_handle(|| {
        Ok(tenure_arena(Held::Constants(Arena::for_constants(&required(pool)?.0, &required(layout)?.0)?)))
    })
}

/// A tensor's address. `bytes` is its size in this run, which may be less than planned but not more.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arena_tensor(
    arena: Option<&tenure_arena>,
    layout: Option<&tenure_layout>,
    tensor: usize,
    bytes: u64,
) -> *mut c_void {
    block(|| {
        let tensor = known(required(layout)?.0.tensor(tensor), tensor)?.resized(bytes);
        Ok(match &required(arena)?.0 {
            Held::Run(arena) => arena.address(tensor)?,
            Held::Constants(arena) => arena.address(tensor)?,
        })
    })
}

/// Keeps an arena's memory, once it is freed, from reuse until the work queued on a stream has run.
/// The next run to acquire the arena must still order itself after that work.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arena_mark_used_by(
    arena: Option<&tenure_arena>,
    stream: Option<&tenure_stream>,
) -> tenure_status {
    status(|| {
        match (&required(arena)?.0, &required(stream)?.0) {
            (Held::Run(arena), stream) => arena.mark_used_by(stream),
            (Held::Constants(arena), stream) => arena.mark_used_by(stream),
        }
        Ok(())
    })
}

/// Gives a run's arena back to its set, or frees constants.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_arena_release(arena: Option<Box<tenure_arena>>) {
    destroy(arena);
}
