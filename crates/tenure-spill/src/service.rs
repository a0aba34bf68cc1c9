//! The one spill of a process, with its threads, through forks and faults.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use tenure_os::bus_errors;
use tenure_os::fork::{self, Side};
use tenure_os::lock::Lock;
use tenure_os::worker::Worker;

use crate::pages::Presence;
use crate::state::{Counts, LEAST_BYTES, Shared, State, Work, as_ours};
use crate::{PAGE, Pool, last_words, pager};

/// How long a fault's handler waits for the lock, which its own thread may have.
const PATIENCE: Duration = Duration::from_millis(250);

static CURRENT: Mutex<Weak<Service>> = Mutex::new(Weak::new());

pub struct Service {
    pub shared: Arc<Shared>,
    /// It is used only under the state's lock.
    pager: Lock<Option<Worker<()>>>,
    /// Why a child would share its parent's blocks.
    fork_error: Lock<Option<io::Error>>,
}

impl Service {
    pub fn new(size: usize, folder: PathBuf, pool: Box<dyn Pool>) -> io::Result<Arc<Self>> {
        static HANDLERS: Once = Once::new();
        let mut current = CURRENT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if current.upgrade().is_some_and(|other| !other.shared.state.lock().is_closed) {
            return Err(io::Error::other("another pool of this process spills already"));
        }
        let shared = Arc::new(Shared {
            state: Lock::new(State::new(size, folder)?),
            pool,
            least_bytes: LEAST_BYTES.into(),
        });
        let service = Arc::new(Self { shared, pager: Lock::new(None), fork_error: Lock::new(None) });
        fork::enrol(&service);
        service.start()?;
        *current = Arc::downgrade(&service);
        HANDLERS.call_once(|| fork::in_each_child(restart_in_child));
        bus_errors::show_faults_to(explain_fault);
        Ok(service)
    }

    fn start(&self) -> io::Result<()> {
        let pager = pager::start(&self.shared)?;
        let _state = self.shared.state.lock();
        // A parent's may be in the midst of anything.
        std::mem::forget(self.pager.lock().replace(pager));
        Ok(())
    }

    pub fn wake_pager(&self) {
        self.pager.lock().iter().filter(|pager| pager.is_own()).for_each(Worker::wake);
    }
}

impl fork::Member for Service {
    fn freeze(&self) {
        as_ours(|| {
            let mut state = self.shared.state.lock();
            if let Err(error) = state.filing.freeze() {
                *self.fork_error.lock() = Some(error);
            }
            state.suspend();
        });
    }

    fn thaw(&self, side: Side) {
        let Some(mut state) = self.shared.state.resume().filter(|_| side == Side::Child) else { return };
        if let Some(error) = self.fork_error.lock().as_ref().filter(|_| state.filing.table.len() > 0) {
            last_words::say(&state.filing.store.folder, error);
        }
        as_ours(|| {
            // The page cache is the parent's to count, until this process touches it.
            let pages: Vec<_> = state.filing.table.addresses();
            pages.into_iter().for_each(|address| state.filing.table.set_presence(address, Presence::Absent));
            state.filing.dead.clear();
            (state.work, state.counts, state.demand) = (Work::default(), Counts::default(), 0);
            state.counts.inherited = state.filing.table.len();
            state.gauge.restart();
        });
    }
}

fn current() -> Option<Arc<Service>> {
    CURRENT.try_lock().ok()?.upgrade()
}

extern "C" fn restart_in_child() {
    // Without a pager, blocks still work, and the kernel alone decides what stays in memory.
    as_ours(|| drop(current().map(|service| service.start())));
}

/// A page that cannot be read raises `SIGBUS`.
fn explain_fault(address: usize) {
    let Some(service) = current() else { return };
    let deadline = Instant::now() + PATIENCE;
    let mut attempts =
        std::iter::from_fn(|| (Instant::now() < deadline).then(|| service.shared.state.try_lock()));
    if let Some(state) = attempts.find_map(|state| state)
        && state.filing.table.get(address / PAGE * PAGE).is_some()
    {
        last_words::say(&state.filing.store.folder, &io::Error::from_raw_os_error(libc::EIO));
    }
}
