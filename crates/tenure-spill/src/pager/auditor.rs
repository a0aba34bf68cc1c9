//! The thread for the looks that are too slow for the pager's.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tenure_os::worker::{Paused, Shift, Worker};
use tenure_os::{bus_errors, standard_error};

use crate::budget::Budget;
use crate::mappings::Mappings;
use crate::state::{Shared, State, as_ours};

const INTERVAL: Duration = Duration::from_millis(50);
const DRIVER_INTERVAL: Duration = Duration::from_secs(1);
/// The size from which blocks are tracked once the rest crowds them out.
const LEAST_IF_CROWDED: usize = 8 << 10;
/// A job mostly waits if it does so for half of this time.
const WAIT_WINDOW: Duration = Duration::from_secs(20);

pub fn start(shared: Arc<Shared>) -> io::Result<()> {
    let mut auditor = Auditor {
        departures: 0,
        drivers_due: Instant::now(),
        window: Some((Instant::now(), Duration::ZERO)),
    };
    Worker::spawn("tenure-audit", move |shift| as_ours(|| auditor.run(&shared, shift))).map(drop)
}

struct Auditor {
    departures: u64,
    drivers_due: Instant,
    /// A time, and how long the job had waited by then. `None` once the user has been told.
    window: Option<(Instant, Duration)>,
}

impl Auditor {
    fn run(&mut self, shared: &Shared, shift: &Shift) -> Result<(), Paused> {
        loop {
            let mut state = shared.state.lock();
            if state.is_closed {
                return Ok(());
            }
            let (ledger, budget, has_pages) =
                (state.gauge.ledger, state.budget, state.filing.table.len() > 0);
            if std::mem::replace(&mut self.departures, ledger.departures()) != ledger.departures() {
                state.filing.store.sweep();
            }
            state.filing.store.reclaim();
            if state.is_crowded {
                shared.least_bytes.store(LEAST_IF_CROWDED, Relaxed);
            }
            let notice = self.notice(&state);
            drop(state);
            notice.iter().for_each(|notice| standard_error::warn(notice));
            ledger.claim_audit().then(|| ledger.audit());
            has_pages.then(bus_errors::intercept);
            if budget.used > budget.ceiling() / 4 && self.drivers_due <= Instant::now() {
                let is_pinned = Mappings::read().is_ok_and(|all| all.may_be_pinned());
                shared.state.lock().is_pinned = is_pinned;
                self.drivers_due = Instant::now() + DRIVER_INTERVAL;
            }
            shift.sleep(INTERVAL)?;
        }
    }

    fn notice(&mut self, state: &State) -> Option<String> {
        let (start, before) = self.window.filter(|(start, _)| start.elapsed() >= WAIT_WINDOW)?;
        let mostly_waits = state.counts.waited.saturating_sub(before) > start.elapsed() / 2;
        self.window = (!mostly_waits).then(|| (Instant::now(), state.counts.waited));
        let [size, cure] =
            [state.budget.size, Budget::size_for(state.counts.peak_whole)].map(|bytes| bytes >> 20);
        mostly_waits.then(|| {
            format!("the job spends most of its time waiting for the disk with --ram {size}MiB; so far it would fit in {cure}MiB")
        })
    }
}
