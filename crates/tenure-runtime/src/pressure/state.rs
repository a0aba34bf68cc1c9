//! The process's guard, and the program that it guards.

use std::ptr::NonNull;

use tenure::Pool;
use tenure_os::per_process::PerProcess;

use super::guard::Guard;

pub(super) static GUARD: PerProcess<(Guard, &'static dyn Program)> = PerProcess::new();

/// What a program can do about a shortage.
pub trait Program: Sync {
    /// Collects its garbage before a refusal, if this thread can do that or wait for it. False if nothing was tried.
    /// `may_run_code` says that the caller expects any of the program's code to run.
    fn collect(&self, _may_run_code: bool) -> bool {
        false
    }

    /// The room is shrinking. This must not wait.
    fn collect_soon(&self) {}

    /// The room is used up by growth that no call could refuse. This must not wait. If there is still
    /// [a shortage](super::shortage), the program is to get an error.
    fn interrupt(&self);

    /// This thread is being refused. An interruption that is still on its way would hit the handler of that error.
    fn cancel_interruption(&self) {}
}

pub enum Refusal {
    /// The job has no room, for this reason.
    Guard(String),
    Pool(tenure::Error),
}

/// Runs an allocation of a block of `size`, of which `added` bytes are new, if there is room for them.
#[inline]
pub fn within(
    pool: &Pool,
    size: usize,
    added: usize,
    allocate: impl FnOnce() -> tenure::Result<NonNull<u8>>,
) -> Result<NonNull<u8>, Refusal> {
    // The lock is held throughout, so that the next thread to measure counts this block.
    let mut lock = GUARD.lock();
    let Some((guard, _)) = lock.as_deref_mut().and_then(Option::as_mut).filter(|it| it.0.spilling.is_none())
    else {
        drop(lock);
        return allocate().map_err(Refusal::Pool);
    };
    let claimed = guard.admit(pool, added as u64).map_err(Refusal::Guard)?;
    let block = allocate().map_err(Refusal::Pool)?;
    guard.follow(block.addr().get(), size, claimed);
    Ok(block)
}

/// Like [`within`], for a block of another allocator's.
pub fn admit(pool: &Pool, bytes: usize) -> Result<(), Refusal> {
    GUARD
        .with(|(guard, _)| {
            guard.spilling.map_or_else(|| guard.admit(pool, bytes as u64).map(drop), |_| Ok(()))
        })
        .unwrap_or(Ok(()))
        .map_err(Refusal::Guard)
}

/// Called before a block of the pool's is freed.
#[inline]
pub fn freeing(address: usize) {
    GUARD.with(|(guard, _)| guard.forget(address));
}

pub fn program() -> Option<&'static dyn Program> {
    GUARD.with(|(_, program)| *program)
}
