//! Recording tensors' lifetimes, and planning them.

use std::ffi::c_char;
use std::mem::{self, MaybeUninit};
use std::time::Duration;

use tenure::plan::{Lifetimes, Planner, Tensor};

use crate::boundary::{Failure, destroy, new_handle, required, status, tenure_status, text};
use crate::identifiers::{known, role_of};
use crate::layout::tenure_layout;

/// When tensors start and finish. Tensors are numbered from 0 as they start. Only one thread may
/// change it at a time.
pub struct tenure_lifetimes(Lifetimes);

/// Settings for planning. Only one thread may change it at a time.
pub struct tenure_planner(pub(crate) Planner);

fn with_tensor(
    lifetimes: Option<&mut tenure_lifetimes>,
    tensor: usize,
    act: impl FnOnce(&mut Lifetimes, Tensor) -> Result<(), Failure>,
) -> tenure_status {
    status(|| {
        let lifetimes = &mut required(lifetimes)?.0;
        let tensor = known(lifetimes.tensor(tensor), tensor)?;
        act(lifetimes, tensor)
    })
}

/// Makes a record with no tensors.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_new() -> *mut tenure_lifetimes {
    new_handle(|| Ok(tenure_lifetimes(Lifetimes::new())))
}

/// Destroys a record. Layouts planned from it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_destroy(lifetimes: Option<Box<tenure_lifetimes>>) {
    destroy(lifetimes);
}

/// Starts a tensor, aligned to 64 bytes, and gives its number. Start an operator's outputs before
/// you finish its inputs.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_start(
    lifetimes: Option<&mut tenure_lifetimes>,
    role: u32,
    bytes: u64,
    tensor: Option<&mut MaybeUninit<usize>>,
) -> tenure_status {
    status(|| {
        let (lifetimes, tensor) = (required(lifetimes)?, required(tensor)?);
        tensor.write(lifetimes.0.start_as(role_of(role)?, bytes).index());
        Ok(())
    })
}

/// Starts a sub-tensor, `offset` bytes into an unfinished parent, which it keeps alive.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_start_inside(
    lifetimes: Option<&mut tenure_lifetimes>,
    parent: usize,
    offset: u64,
    bytes: u64,
    tensor: Option<&mut MaybeUninit<usize>>,
) -> tenure_status {
    with_tensor(lifetimes, parent, |lifetimes, parent| {
        required(tensor)?.write(lifetimes.start_inside(parent, offset, bytes)?.index());
        Ok(())
    })
}

/// Ends a tensor's lifetime.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_finish(
    lifetimes: Option<&mut tenure_lifetimes>,
    tensor: usize,
) -> tenure_status {
    with_tensor(lifetimes, tensor, |lifetimes, tensor| Ok(lifetimes.finish(tensor)?))
}

/// Gives a tensor a unique name, for errors and tenure_layout_find. The name is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenure_lifetimes_set_name(
    lifetimes: Option<&mut tenure_lifetimes>,
    tensor: usize,
    name: *const c_char,
) -> tenure_status {
    // SAFETY: the caller passes null or a C string.
    with_tensor(
        lifetimes,
        tensor,
        |lifetimes, tensor| Ok(lifetimes.set_name(tensor, unsafe { text(name) }?)?),
    )
}

/// Sets the alignment of a tensor's address, a power of two.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_set_alignment(
    lifetimes: Option<&mut tenure_lifetimes>,
    tensor: usize,
    alignment: u64,
) -> tenure_status {
    with_tensor(lifetimes, tensor, |lifetimes, tensor| Ok(lifetimes.set_alignment(tensor, alignment)?))
}

/// Plans in offset mode: one block for a run's tensors and one for the constants. A null planner
/// means the defaults: the smallest arena found in 10 seconds on every core.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_plan(
    lifetimes: Option<&tenure_lifetimes>,
    planner: Option<&tenure_planner>,
) -> *mut tenure_layout {
    new_handle(|| {
        let planner = planner.map(|planner| planner.0.clone()).unwrap_or_default();
        Ok(tenure_layout(required(lifetimes)?.0.plan_with(&planner)?))
    })
}

/// Plans in blob mode: a few whole blocks, each holding one tensor at a time.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_lifetimes_plan_blobs(lifetimes: Option<&tenure_lifetimes>) -> *mut tenure_layout {
    new_handle(|| Ok(tenure_layout(required(lifetimes)?.0.plan_blobs()?)))
}

fn change(planner: Option<&mut tenure_planner>, set: impl FnOnce(Planner) -> Planner) -> tenure_status {
    status(|| required(planner).map(|planner| planner.0 = set(mem::take(&mut planner.0))))
}

/// Makes the default settings.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_planner_new() -> *mut tenure_planner {
    new_handle(|| Ok(tenure_planner(Planner::new())))
}

/// Destroys settings.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_planner_destroy(planner: Option<Box<tenure_planner>>) {
    destroy(planner);
}

/// Stops at the first plan that fits. Planning fails with TENURE_IMPOSSIBLE or TENURE_TIMED_OUT if
/// none is found.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_planner_set_capacity(
    planner: Option<&mut tenure_planner>,
    bytes: u64,
) -> tenure_status {
    change(planner, |planner| planner.capacity(bytes))
}

/// Settles for the best plan so far after this long.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_planner_set_time_limit(
    planner: Option<&mut tenure_planner>,
    milliseconds: u64,
) -> tenure_status {
    change(planner, |planner| planner.time_limit(Duration::from_millis(milliseconds)))
}

/// Limits the search by work instead of time, so that the same input always gives the same plan.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_planner_set_steps(
    planner: Option<&mut tenure_planner>,
    steps: u64,
) -> tenure_status {
    change(planner, |planner| planner.steps(steps))
}

/// Uses at most this many threads. 0 means one for each core.
#[unsafe(no_mangle)]
pub extern "C" fn tenure_planner_set_threads(
    planner: Option<&mut tenure_planner>,
    threads: usize,
) -> tenure_status {
    change(planner, |planner| planner.threads(threads))
}
