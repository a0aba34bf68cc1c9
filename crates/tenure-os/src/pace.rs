use std::time::{Duration, Instant};

/// Keeps a job to its share of the time.
pub struct Pace {
    /// The job pauses this many times as long as it took.
    pause: u32,
    /// After a rest, it may take this long before the pauses begin.
    head_start: Duration,
    due: Instant,
}

impl Pace {
    pub fn new(pause: u32) -> Self {
        Self::with_head_start(pause, Duration::from_millis(3))
    }

    pub fn with_head_start(pause: u32, head_start: Duration) -> Self {
        let now = Instant::now();
        Self { pause, head_start, due: now.checked_sub(head_start * pause).unwrap_or(now) }
    }

    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    pub fn charge(&mut self, took: Duration) {
        self.due = self.due.max(Self::with_head_start(self.pause, self.head_start).due) + took * self.pause;
    }

    /// Runs the job if it is due. Only this thread's processor time counts, so the job may wait.
    #[cfg(target_os = "linux")]
    pub fn run<R>(&mut self, job: impl FnOnce() -> R) -> Option<R> {
        let start = self.is_due().then(crate::clock::thread_time)?;
        let result = job();
        self.charge(crate::clock::thread_time() - start);
        Some(result)
    }
}
