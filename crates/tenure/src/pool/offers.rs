//! When a large pool withholds its idle pages from the system.
//!
//! Linux goes on counting an offered page as file cache after the program has used it again. A training loop's
//! tensors would soon all count as available, and whatever trims the cache would evict real files for them.

#[cfg(target_os = "linux")]
pub(super) use linux::Offers;

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;
    use std::time::{Duration, Instant};

    use tenure_os::cgroup::{self, Cgroup};
    use tenure_os::clock::process_time;

    use crate::space::LEAST_TO_WITHHOLD;

    /// A process that has run for less than this share of the time is waiting.
    const BUSY_SHARE: u32 = 10;

    pub struct Offers {
        /// Only a thread with descriptors of its own may open files.
        may_read: bool,
        groups: Option<Vec<Cgroup>>,
        /// The time of the last call, and the process's time then.
        before: (Instant, Duration),
    }

    impl Offers {
        pub fn new(has_own_descriptors: bool) -> Self {
            Self { may_read: has_own_descriptors, groups: None, before: (Instant::now(), process_time()) }
        }

        /// It may while the program works, and the machine and its cgroups are less than half full. A pool that is
        /// still small is spared the reading, and is asked again soon after it has grown.
        pub fn may_withhold(&mut self, committed: usize) -> bool {
            let (then, ran) = std::mem::replace(&mut self.before, (Instant::now(), process_time()));
            let is_busy = self.before.1.saturating_sub(ran) * BUSY_SHARE > self.before.0 - then;
            is_busy && self.may_read && (committed < LEAST_TO_WITHHOLD || self.has_room())
        }

        fn has_room(&mut self) -> bool {
            let groups = self.groups.get_or_insert_with(|| cgroup::find(Path::new("/proc/self")));
            cgroup::usages(groups).is_some_and(|usages| usages.iter().all(|it| it.used < it.limit / 2))
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) struct Offers;

#[cfg(not(target_os = "linux"))]
impl Offers {
    pub fn new(_: bool) -> Self {
        Self
    }

    pub fn may_withhold(&mut self, _: usize) -> bool {
        false
    }
}
