//! When this library's own runtime starts and ends.

use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use tenure::PoolBuilder;
use tenure_os::exit::OnThreadExit;
use tenure_os::process::{Gauge, keeping_errno};
use tenure_os::reentry::{DEFERS_CANCELLATION, inside, is_inside};
use tenure_os::standard_error::{self, warn};
use tenure_os::{exit, fork, linkage, stack, termination, thread, worker};
use tenure_runtime::hooks::framework::MALLOC;
use tenure_runtime::job::{self, Job};
use tenure_runtime::pressure::{self, Share};
use tenure_runtime::{heap, onset, pool, profile, ram, recording};

use crate::native::{self, Native};
use crate::routing::{self, CURRENT};

/// A process this small has nothing to gain, and nothing to tell. Python's start stays well below it.
const LEAST_BYTES: usize = 8 << 20;
/// Its size is measured after each this many requested bytes.
const STRIDE: usize = 1 << 20;

/// The environment is read before the program can change it.
struct Settings {
    job: Job,
    pool: PoolBuilder,
    share: Option<Share>,
    name: String,
    /// Whether the program's `malloc` calls come here. It may have its own function.
    has_malloc: bool,
    is_python: bool,
    main_thread: Option<OnThreadExit>,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();
static IS_WAITING: AtomicBool = AtomicBool::new(false);
static IS_RETIRED: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);
/// The process in which the runtime has started. A child of `vfork` shares this memory, and has another id.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);
/// The size that a forked child had when it was first measured.
static INHERITED: AtomicUsize = AtomicUsize::new(0);

impl Settings {
    fn observes(&self) -> bool {
        self.job.profile.is_some() || self.share.is_some()
    }

    fn records(&self) -> bool {
        self.job.report || self.job.trace.is_some() || self.job.profile.is_some()
    }
}

/// Returns whether a pool may come to serve `malloc`.
pub fn prepare() -> bool {
    let name = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&name).file_name().unwrap_or_default().to_string_lossy().replace(' ', "\\ ");
    // The command reads and starts jobs, but is none. A sanitizer must see every block.
    let has_sanitizer =
        [c"__asan_init", c"__tsan_init", c"__lsan_init"].into_iter().any(|it| linkage::global(it).is_some());
    let is_off = job::setting("TENURE_INSTALL").is_none() || name == "tenure" || has_sanitizer;
    let Some(next) = routing::next().filter(|_| !is_off) else { return false };
    // Python says what is wrong with its settings, and the launcher has checked them for other programs.
    let Ok(pool) = pool::settings() else { return false };
    let settings = SETTINGS.get_or_init(|| Settings {
        job: Job::from_env(),
        pool,
        share: (std::env::var(Share::VARIABLE).ok().and_then(|share| Share::parse("limit", &share).ok()))
            .or_else(|| job::setting(ram::VARIABLE).map(|_| Share::Auto)),
        name,
        has_malloc: routing::find_exempt_callers(next),
        is_python: linkage::global(c"Py_IsInitialized").is_some(),
        main_thread: OnThreadExit::new(main_thread_has_left),
    });
    fork::in_each_child(wait_in_child);
    settings.main_thread.inspect(|it| it.arm());
    if settings.records() {
        standard_error::note();
        exit::on_exit(finish);
    }
    IS_WAITING.store(settings.has_malloc || settings.observes(), SeqCst);
    // No call will tell that it has grown.
    if !settings.has_malloc && !settings.is_python && settings.observes() {
        start();
    }
    settings.has_malloc
}

#[inline(always)]
pub fn is_waiting() -> bool {
    IS_WAITING.load(Relaxed)
}

/// The pool has nothing to do with a mapping.
pub fn counts_mappings() -> bool {
    SETTINGS.get().is_some_and(Settings::observes)
}

#[inline(always)]
pub fn note_request(bytes: usize) {
    static REQUESTED: AtomicUsize = AtomicUsize::new(0);
    // Threads may race on it, which only loses some bytes.
    let requested = REQUESTED.load(Relaxed).saturating_add(bytes);
    REQUESTED.store(if requested < STRIDE { requested } else { 0 }, Relaxed);
    if requested >= STRIDE && bytes > 0 {
        keeping_errno(|| thread::uncancelled(|| start_if_grown(bytes)));
    }
}

#[cold]
fn start_if_grown(bytes: usize) {
    /// What large requests have added up to. They need not have been touched.
    static LARGE: AtomicUsize = AtomicUsize::new(0);
    if is_inside() {
        return;
    }
    let size = Gauge::open().and_then(|gauge| gauge.read()).map_or(LEAST_BYTES, |rss| rss.private);
    let _ = INHERITED.compare_exchange(usize::MAX, size, Relaxed, Relaxed);
    let large = if bytes >= STRIDE {
        LARGE.fetch_add(bytes.min(LEAST_BYTES), Relaxed) + bytes.min(LEAST_BYTES)
    } else {
        0
    };
    if size.saturating_sub(INHERITED.load(Relaxed)).saturating_add(bytes).max(large) >= LEAST_BYTES {
        LARGE.store(0, Relaxed);
        start();
    }
}

fn start() {
    stack::with_a_large_one(start_here);
}

extern "C" fn start_here() {
    let (Some(settings), Some(next)) = (SETTINGS.get(), routing::next()) else { return };
    if !IS_WAITING.swap(false, SeqCst) {
        return;
    }
    DEFERS_CANCELLATION.store(settings.observes() || settings.job.trace.is_some(), Relaxed);
    inside(|| {
        native::prepare();
        let Ok(pool) = pool::start(settings.pool.clone()).inspect_err(|error| warn(&error.to_string()))
        else {
            return;
        };
        if CURRENT.get().is_none() {
            CURRENT.set(heap::serve(next));
        }
        if !settings.has_malloc {
            heap::stop_serving();
            MALLOC.note(Some("the program has its own".to_owned()));
        }
        STARTED_IN.store(std::process::id(), SeqCst);
        if let Some(share) = settings.share {
            let (job, folder, is_forked) = (&settings.job, Path::new("/proc/self"), IS_FORKED.load(Relaxed));
            let most = pressure::start(
                share,
                &pressure::Subject { job, folder, is_forked, program: &Native, on_each_poll: || () },
            );
            let _ = most.filter(|_| !is_forked).map(|most| pool.set_limit(Some(most as usize)));
        }
        if settings.records() {
            record(settings).unwrap_or_else(|error| warn(&error.to_string()));
            recording::finish_when_terminated();
            // Now it comes before the program's own handlers, which may close standard error.
            exit::on_exit(finish);
        }
    });
}

fn record(Settings { job, name, has_malloc, is_python, .. }: &Settings) -> std::io::Result<()> {
    let _turn = job.take_turn();
    let is_child = IS_FORKED.load(Relaxed) && STARTED_BEFORE_FORK.load(Relaxed) || job.follows();
    onset::begin();
    recording::open(job.report, job.trace.as_deref(), is_child, false)?;
    let Some(path) = &job.profile else { return Ok(()) };
    let is_first = !is_child && job.is_first_rank;
    profile::start(
        path,
        &profile::Subject { job, is_first, is_child, command: name, language: &Native, on_each_poll: || () },
    )?;
    if !has_malloc {
        profile::note(&format!("{name} has its own malloc, whose memory counts for no line"));
    } else if *is_python {
        profile::note(&format!(
            "{name} lacks the package tenure, so its lines are the interpreter's and not the program's"
        ));
    }
    Ok(())
}

static STARTED_BEFORE_FORK: AtomicBool = AtomicBool::new(false);

/// The pool goes on in a child. Its limit and its records start again once it has grown.
extern "C" fn wait_in_child() {
    let has_started = STARTED_IN.load(Relaxed) != 0;
    SETTINGS.get().and_then(|it| it.main_thread).inspect(|it| it.arm());
    IS_FORKED.store(true, Relaxed);
    STARTED_BEFORE_FORK.store(has_started, Relaxed);
    INHERITED.store(usize::MAX, Relaxed);
    if has_started && !IS_RETIRED.load(Relaxed) {
        IS_WAITING.store(SETTINGS.get().is_some_and(|it| it.observes() || it.records()), SeqCst);
    }
}

extern "C" fn main_thread_has_left(_: *mut c_void) {
    worker::retire_all(termination::interrupt);
}

fn finish(status: u8) {
    // A signal's handler has called `exit`, and this very thread may hold any lock.
    if is_inside() {
        return exit_at_once(status);
    }
    // A job that stayed small still gets what was asked for.
    if SETTINGS.get().is_some_and(|it| it.job.is_launched() && is_waiting() && !it.job.follows()) {
        start();
    }
    IS_WAITING.store(false, SeqCst);
    if STARTED_IN.load(SeqCst) == std::process::id() {
        recording::finish(Some(status));
    }
}

pub fn exit_at_once(status: u8) {
    if STARTED_IN.load(SeqCst) == std::process::id() {
        profile::abandon(status);
    }
}

/// Makes way for another runtime. False if that could not get the process's `malloc` calls.
pub fn retire() -> bool {
    IS_RETIRED.store(true, SeqCst);
    IS_WAITING.store(false, SeqCst);
    if STARTED_IN.swap(0, SeqCst) == std::process::id() {
        pressure::stop();
        recording::finish(Some(0));
    }
    heap::stop_serving();
    if CURRENT.get().is_some() {
        inside(|| {
            pool::get().iter().for_each(|pool| {
                let _ = pool.set_ram(None, None);
                pool.trim();
            })
        });
    }
    SETTINGS.get().is_some_and(|settings| settings.has_malloc)
}
