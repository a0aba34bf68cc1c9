use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::solve::{self, Instance, Limits};
use crate::{Error, ErrorKind, Plan, Problem, Progress, verify};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(10);

/// Settings for a search, and the way to start one.
///
/// By default it minimises the arena on every core, until the plan is proved optimal or 10 seconds
/// have passed. However it ends, the best plan so far is verified and returned.
#[derive(Clone, Default)]
#[must_use]
pub struct Planner {
    capacity: Option<u64>,
    /// The part of the capacity that something else uses.
    taken: u64,
    least_taken: u64,
    time_limit: Option<Duration>,
    steps: Option<u64>,
    threads: Option<NonZero<usize>>,
    stop: Option<Arc<AtomicBool>>,
    on_progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Planner {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops at the first plan of at most `bytes`, and fails if there is none.
    pub fn capacity(mut self, bytes: u64) -> Self {
        self.capacity = Some(bytes);
        self
    }

    /// Returns by this long after the start, or as soon as there is any plan if that takes longer.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Limits the search by work instead of by time, so that the same problem always gives the
    /// same plan, on any machine. The search then runs on one thread, and has no time limit unless
    /// one is set. A step is about one buffer looked at.
    pub fn steps(mut self, steps: u64) -> Self {
        self.steps = Some(steps);
        self
    }

    /// Uses at most this many threads, the caller's included. 0 means one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = NonZero::new(threads);
        self
    }

    /// Ends the search early, as the time limit would, once `flag` is true.
    pub fn stop_flag(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = Some(flag);
        self
    }

    /// Calls `report`, from any of the search's threads, whenever the plan or the bound improves.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.on_progress = Some(Arc::new(report));
        self
    }

    /// Finds offsets for the problem's buffers.
    ///
    /// # Errors
    /// [`ErrorKind::BadInput`] if the problem contradicts itself. With a capacity,
    /// [`ErrorKind::Impossible`] or [`ErrorKind::NotFound`] if no plan was found to fit it.
    pub fn plan(&self, problem: &Problem) -> Result<Plan, Error> {
        let start = Instant::now();
        let members = problem.check()?;
        let instance = Instance::new(problem, &members)?;
        let solution = solve::solve(instance, &self.limits(start));
        let mut offsets = solution.offsets;
        for member in &members {
            offsets[member.index] = offsets[member.root] + member.offset;
        }
        self.accept(verify::certify(problem, offsets, solution.lower_bound)?)
    }

    /// Holds a plan to the capacity. This and the next four are for tenure's own crates, which
    /// solve several problems under one set of limits.
    #[doc(hidden)]
    pub fn accept(&self, plan: Plan) -> Result<Plan, Error> {
        match self.capacity {
            Some(capacity) if self.taken + plan.arena_bytes() > capacity => Err(does_not_fit(
                self.least_taken + plan.lower_bound(),
                self.taken + plan.arena_bytes(),
                capacity,
            )),
            _ => Ok(plan),
        }
    }

    /// Takes the capacity out, for a caller that holds more than the plan to it.
    #[doc(hidden)]
    pub fn take_capacity(&mut self) -> Option<u64> {
        self.capacity.take()
    }

    /// These settings with the time that is left of a search that began at `start`.
    #[doc(hidden)]
    pub fn after(&self, start: Instant) -> Self {
        Self {
            time_limit: self.duration().map(|limit| limit.saturating_sub(start.elapsed())),
            ..self.clone()
        }
    }

    /// Settings for a smaller problem that comes first: half the time, and no capacity or reports.
    #[doc(hidden)]
    pub fn preliminary(self) -> Self {
        Self { time_limit: self.duration().map(|limit| limit / 2), capacity: None, on_progress: None, ..self }
    }

    /// The time limit in force, which is none if only steps limit the search.
    #[doc(hidden)]
    pub fn duration(&self) -> Option<Duration> {
        self.time_limit.or(self.steps.is_none().then_some(DEFAULT_TIME_LIMIT))
    }

    /// Settings for a problem that shares the capacity with `bytes` of something else.
    /// That takes at least `least`, which is what a proof of impossibility may count on.
    pub(crate) fn beside(self, bytes: u64, least: u64) -> Self {
        Self { taken: bytes, least_taken: least, ..self }
    }

    fn limits(&self, start: Instant) -> Limits<'_> {
        // Verifying takes about as long as the preparation that has just been done.
        let reserve = start.elapsed();
        Limits {
            capacity: self.capacity.map(|capacity| capacity.saturating_sub(self.taken)),
            deadline: self.duration().and_then(|limit| start.checked_add(limit.saturating_sub(reserve))),
            steps: self.steps,
            threads: if self.steps.is_some() { NonZero::new(1) } else { self.threads },
            stop: self.stop.as_deref(),
            on_progress: self.on_progress.as_deref(),
        }
    }
}

#[doc(hidden)]
pub fn does_not_fit(lower_bound: u64, best_bytes: u64, capacity: u64) -> Error {
    if lower_bound > capacity {
        let message = format!(
            "impossible: every plan needs at least {lower_bound} bytes, and the capacity is {capacity}"
        );
        return Error::new(ErrorKind::Impossible { lower_bound }, &[], message);
    }
    let message = format!(
        "not found in time: the best plan needs {best_bytes} bytes and the capacity is {capacity}, \
         but one as small as {lower_bound} may exist"
    );
    Error::new(ErrorKind::NotFound { lower_bound, best_bytes }, &[], message)
}

impl fmt::Debug for Planner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planner")
            .field("capacity", &self.capacity)
            .field("time_limit", &self.duration())
            .field("steps", &self.steps)
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}
