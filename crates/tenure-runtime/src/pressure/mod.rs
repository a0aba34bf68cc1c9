//! `--limit auto` and `--limit 90%`: gives the program an error where the kernel would kill it.
//!
//! A pool's own limit is a fixed number. The room that a job has is not: it shrinks with the rest of the process, and with
//! the other processes. So the gate asks here first, and a thread watches what never asks. Either way the steps are the
//! same: give back what is free, collect garbage, and refuse.

mod bounds;
mod guard;
mod ledger;
mod relief;
mod state;
mod watcher;

use std::path::Path;

use tenure_os::per_process::PerProcess;
use tenure_os::worker::Worker;

use crate::job::Job;
use crate::pool;
pub use crate::share::Share;
pub use relief::note_allocations;
pub use state::{Program, Refusal, admit, freeing, program, within};
use tenure_os::reentry;
pub use watcher::{note_delivery, note_refusal, shortage};

static WATCHER: PerProcess<Worker<()>> = PerProcess::new();

/// A process that is to be guarded.
pub struct Subject<'a> {
    pub job: &'a Job,
    /// Its folder in `/proc`, which names its cgroups.
    pub folder: &'a Path,
    pub is_forked: bool,
    pub program: &'static dyn Program,
    pub on_each_poll: fn(),
}

/// Turns the guard on. Returns the most that the pool could ever hold, unless it can spill.
pub fn start(share: Share, subject: &Subject<'_>) -> Option<u64> {
    stop();
    reentry::inside(|| {
        let job = subject.job.start.unwrap_or(std::process::id().into());
        let spilling = pool::get().ok().filter(|pool| pool.spill_stats().is_some());
        let guard = guard::Guard::new(
            share,
            tenure_os::cgroup::find(subject.folder),
            job,
            subject.is_forked,
            spilling,
        );
        let most = guard.most().filter(|_| spilling.is_none());
        state::GUARD.set((guard, subject.program));
        let worker = pool::get().ok().filter(|_| subject.job.has_threads);
        worker
            .and_then(|pool| watcher::start(pool, subject.on_each_poll))
            .into_iter()
            .for_each(|it| WATCHER.set(it));
        most
    })
}

pub fn stop() {
    reentry::inside(|| state::GUARD.take());
    WATCHER.take().map(Worker::join);
}
