//! A search that the user can watch, and interrupt without losing its best plan.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGINT;
use signal_hook::flag;
use tenure::plan::{self, Planner};

use super::report::gap;
use crate::output::count;
use crate::progress::Progress;

pub fn search<T>(planner: Planner, limit: Option<Duration>, run: impl FnOnce(Planner) -> T) -> T {
    let planner = planner.stop_flag(interrupt_flag());
    if !io::stderr().is_terminal() {
        return run(planner);
    }
    let (sender, reports) = mpsc::channel();
    thread::scope(|scope| {
        // Without this thread there is no bar, which is no reason to fail.
        let _ = thread::Builder::new().spawn_scoped(scope, move || show(&reports, limit));
        run(planner.on_progress(move |progress| _ = sender.send(progress)))
    })
}

/// Set by the first Ctrl-C. The second ends the process as usual.
fn interrupt_flag() -> Arc<AtomicBool> {
    let interrupted = Arc::new(AtomicBool::new(false));
    let _ = flag::register_conditional_default(SIGINT, interrupted.clone())
        .and_then(|_| flag::register(SIGINT, interrupted.clone()));
    interrupted
}

/// Shows the time used and the latest report, until the planner is gone.
fn show(reports: &Receiver<plan::Progress>, limit: Option<Duration>) {
    let (start, length) = (Instant::now(), limit.map_or(u64::MAX, |limit| limit.as_millis() as u64));
    let bar = Progress::new(length, "looking for a first plan".into());
    loop {
        match reports.recv_timeout(Duration::from_millis(100)) {
            Ok(plan::Progress { arena_bytes, lower_bound, .. }) => {
                let (bytes, gap) = (count(arena_bytes), gap(arena_bytes, lower_bound));
                bar.set_message(format!("{bytes} bytes, gap {gap}; Ctrl-C keeps this"));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        bar.set_position(start.elapsed().as_millis() as u64);
    }
}
