use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The processor time that this thread has used.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The same for all of the process's threads.
pub fn process_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// The kernel's number for the clock of a thread's processor time.
pub(crate) fn of_thread(id: i32) -> libc::clockid_t {
    const THREAD_AND_SCHEDULER: libc::clockid_t = 6;
    !id << 3 | THREAD_AND_SCHEDULER
}

/// The processor time of any thread of this process, by the system's id.
pub fn time_of_thread(id: u32) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`, and fails for another process's thread.
    let status = unsafe { libc::clock_gettime(of_thread(id as i32), &mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The time since the system started, to a few milliseconds. It is cheap, and the same in every process.
#[inline]
pub fn coarse_time() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Microseconds since 1970.
pub fn date() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}
