//! Background work that can leave its thread for a while, so that a process has no other when it forks.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;

use super::fork::{self, Process};
use super::lock::Lock;
use super::malloc::{Direct, Records};

/// A worker that is stuck, such as on a full pipe, keeps its thread.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(20);

static ARE_RETIRED: AtomicBool = AtomicBool::new(false);

/// Ends every worker's thread for good. A process whose main thread has left would else never end.
pub fn retire_all(interrupt: fn()) {
    ARE_RETIRED.store(true, SeqCst);
    std::mem::forget(Pause::new(interrupt));
}

pub fn are_retired() -> bool {
    ARE_RETIRED.load(SeqCst)
}

/// The work is to return, and will be called again on a new thread.
pub struct Paused(());

type Work = Box<dyn FnMut(&Shift) -> Result<(), Paused> + Send>;

/// What a worker's threads share, one after the other.
pub struct Shift {
    name: &'static str,
    process: Process,
    /// The system's id of the latest thread, or 0 until that runs.
    id: AtomicI32,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// From the time that it runs.
    thread: Option<Thread>,
    is_to_pause: bool,
    /// A thread waits for its end, perhaps with a lock that the end of a pause needs.
    is_joined: bool,
    /// While it has no thread.
    work: Option<Work>,
}

impl Shift {
    /// An error if the work is to pause.
    pub fn check(&self) -> Result<(), Paused> {
        if self.state.lock().is_to_pause { Err(Paused(())) } else { Ok(()) }
    }

    /// Like [`thread::park_timeout`].
    pub fn sleep(&self, duration: Duration) -> Result<(), Paused> {
        self.check()?;
        thread::park_timeout(duration);
        self.check()
    }

    fn ask_to_pause(&self) {
        let mut state = self.state.lock();
        state.is_to_pause = !state.is_joined;
        drop(state);
        self.wake();
    }

    fn wake(&self) {
        self.state.lock().thread.iter().for_each(Thread::unpark);
    }

    /// Gives the work a thread, unless it has one or has ended. If there is none to be had, it is dropped.
    fn resume(self: &Arc<Self>) -> io::Result<()> {
        if ARE_RETIRED.load(SeqCst) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut state = self.state.lock();
        state.is_to_pause = false;
        let Some(mut work) = state.work.take() else { return Ok(()) };
        self.id.store(0, SeqCst);
        let running = Running::new(self.clone());
        let run = move || {
            let Running(shift) = &running;
            // It calls `malloc`, which must not refuse.
            let current = crate::reentry::inside(thread::current);
            shift.state.lock().thread = Some(current);
            shift.id.store(super::thread::id(), SeqCst);
            while work(shift).is_err() {
                let mut state = shift.state.lock();
                if state.is_to_pause {
                    return state.work = Some(work);
                }
            }
        };
        super::thread::spawn(self.name, run)
    }

    /// A thread still counts as the process's for a moment after it can be joined.
    fn await_exit(&self, deadline: Instant, interrupt: fn()) {
        let is_there = |id| id == 0 || super::thread::exists(id);
        while is_there(self.id.load(SeqCst)) && Instant::now() < deadline {
            interrupt();
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// Keeps a shift on the list of those that have a thread.
struct Running(Arc<Shift>);

impl Running {
    fn new(shift: Arc<Shift>) -> Self {
        Self::with_all(|all| all.push(shift.clone()));
        Self(shift)
    }

    /// The action must not use the global allocator, which may be a pool.
    fn with_all<R>(action: impl FnOnce(&mut Records<Arc<Shift>>) -> R) -> R {
        static ALL: OnceBox<Lock<Records<Arc<Shift>>>> = OnceBox::new();
        let all = ALL.get_or_init(|| Box::new(Lock::new(Records::new_in(Direct))));
        let _no_fork = fork::postpone();
        action(&mut all.lock())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        Self::with_all(|all| {
            all.iter().position(|it| Arc::ptr_eq(it, &self.0)).map(|at| all.swap_remove(at))
        });
    }
}

/// Work on a thread that takes none of the program's signals. It goes on if this is dropped.
pub struct Worker<R> {
    shift: Arc<Shift>,
    result: Lock<mpsc::Receiver<R>>,
}

impl<R: Send + 'static> Worker<R> {
    /// `work` is called at the start of each thread, until it gives a result.
    pub fn spawn(
        name: &'static str,
        mut work: impl FnMut(&Shift) -> Result<R, Paused> + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, result) = mpsc::sync_channel(1);
        let work: Work = Box::new(move |shift| work(shift).map(|result| _ = sender.send(result)));
        let state = Lock::new(State { work: Some(work), ..State::default() });
        let shift = Arc::new(Shift { name, process: Process::current(), id: 0.into(), state });
        shift.resume().map(|()| Self { shift, result: Lock::new(result) })
    }

    /// Whether it was spawned in this process, and not in one that this was forked from.
    pub fn is_own(&self) -> bool {
        self.shift.process.is_current()
    }

    /// Whether this is its thread.
    pub fn is_current(&self) -> bool {
        // The standard library's handle of a thread that it did not start takes the dynamic linker's lock.
        if cfg!(target_os = "linux") {
            return self.shift.id.load(SeqCst) == super::thread::id();
        }
        let current = thread::current().id();
        self.shift.state.lock().thread.as_ref().is_some_and(|it| it.id() == current)
    }

    /// Ends its sleep.
    pub fn wake(&self) {
        self.shift.wake();
    }

    /// Wakes it, and waits for its end. `None` if it panicked, or got no thread after a pause.
    pub fn join(self) -> Option<R> {
        self.shift.state.lock().is_joined = true;
        self.shift.resume().ok()?;
        self.shift.wake();
        let result = self.result.lock().recv().ok()?;
        self.shift.await_exit(Instant::now() + PATIENCE, || ());
        Some(result)
    }
}

/// While this lives, the workers that there were have no threads.
#[must_use]
pub struct Pause(Records<Arc<Shift>>);

impl Pause {
    /// `interrupt` wakes any worker that waits in another way than [`Shift::sleep`].
    pub fn new(interrupt: fn()) -> Self {
        let mut shifts = Running::with_all(|all| all.clone());
        shifts.retain(|shift| shift.process.is_current());
        shifts.iter().for_each(|shift| shift.ask_to_pause());
        let deadline = Instant::now() + PATIENCE;
        shifts.iter().for_each(|shift| shift.await_exit(deadline, interrupt));
        Self(shifts)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.iter().for_each(|shift| drop(shift.resume()));
    }
}
