//! The pool's one input for pressure: RSS that rises while pages lie idle.
//!
//! The cause may be another allocator, or a block that is touched long after it was made.

use std::time::Duration;

use crate::space::Space;

/// A rise by this share of RSS, and these bytes, is none: the pool's own new blocks cause as much while they are written.
/// RSS may also rise by that between two looks.
const MARGIN_SHARE: usize = 64;
const MARGIN_BYTES: usize = 4 << 20;
/// About the most bytes that a thread faults in each millisecond.
const FAULT_RATE: usize = 4 << 20;
/// After this many looks without a rise, each interval is longer than the last.
const KEEN_LOOKS: usize = 64;

/// Reads the process's private RSS.
pub(super) struct Gauge {
    #[cfg(target_os = "linux")]
    lasting: Option<tenure_os::process::Gauge>,
}

#[cfg(target_os = "linux")]
impl Gauge {
    /// Only a thread with descriptors of its own may keep a file open.
    pub fn new(has_own_descriptors: bool) -> Self {
        Self { lasting: has_own_descriptors.then(tenure_os::process::Gauge::open).flatten() }
    }

    fn read(&self) -> Option<usize> {
        match &self.lasting {
            Some(gauge) => gauge.read().map(|rss| rss.private),
            // It needs no file, but counts mapped files too, and never falls.
            None => Some(tenure_os::process::peak_resident_bytes()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Gauge {
    pub fn new(_: bool) -> Self {
        Self {}
    }

    fn read(&self) -> Option<usize> {
        None
    }
}

/// What the looks at RSS have seen.
#[derive(Default)]
pub(super) struct Others {
    /// The lowest RSS since the last release or pause, and the lowest RSS less the pool's committed bytes.
    floors: Option<[isize; 2]>,
    quiet_looks: usize,
}

impl Others {
    /// Ends a run of looks, since no pages are idle.
    pub fn pause(&mut self) {
        self.floors = None;
    }

    /// Releases as many idle pages as RSS has risen by, beyond what the pool has added. Returns how soon to look again.
    pub fn make_way(&mut self, gauge: &Gauge, space: &mut Space) -> Duration {
        let measure = |space: &Space| {
            gauge.read().map(|rss| [rss as isize, rss as isize - space.source().committed as isize])
        };
        let now = measure(space).unwrap_or_default();
        let floors = self.floors.unwrap_or(now);
        let margin = now[0] as usize / MARGIN_SHARE + MARGIN_BYTES;
        let rise = (now[0] - floors[0]).min(now[1] - floors[1]);
        let rise = if rise > margin as isize { rise as usize } else { 0 };
        space.make_way(rise);
        (self.floors, self.quiet_looks) = match rise {
            0 => (Some([0, 1].map(|index| now[index].min(floors[index]))), self.quiet_looks + 1),
            _ => (measure(space), 0),
        };
        let unwatched = margin * (1 + (self.quiet_looks / KEEN_LOOKS).min(7));
        Duration::from_millis((unwatched / FAULT_RATE) as u64)
    }
}
