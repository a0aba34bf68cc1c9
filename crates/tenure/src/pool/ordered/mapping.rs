//! Maps and unmaps a device's pages with the pool unlocked, since each such call takes as long as thousands
//! of allocations. One thread does so at a time, while the others free, and reuse what is cached.

use std::thread;
use std::time::Duration;

use super::state::State;
use crate::pool::central::Central;
use tenure_os::lock::Guard;

const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// Makes the calls that are due, unless another thread is making some. That one then goes on to these.
#[inline]
pub(super) fn catch_up(state: &mut Guard<'_, State>) {
    while let Some(mut batch) = state.central.space.take_batch() {
        state.unlocked(|| batch.run());
        state.central.space.finish_batch(batch);
    }
}

/// Waits until no thread is making calls.
pub(super) fn await_turn(state: &mut Guard<'_, State>) {
    while state.central.space.is_mapping() {
        state.unlocked(|| thread::sleep(POLL_INTERVAL));
    }
}

/// On return, the space's records agree with the back end.
pub(super) fn settle(state: &mut Guard<'_, State>) {
    await_turn(state);
    catch_up(state);
}

/// Runs an action that must know at once how its calls went. They are made under the lock.
pub(super) fn directly<R>(central: &mut Central, action: impl FnOnce(&mut Central) -> R) -> R {
    let defers = central.space.defer_calls(false);
    let result = action(central);
    central.space.defer_calls(defers);
    result
}
