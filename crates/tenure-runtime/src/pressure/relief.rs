//! Free memory goes back to the system, so that one allocator can use what another has freed.
//!
//! The pool makes way for the rest of the process by itself. `malloc` has to be told.

use tenure::Pool;
use tenure_os::pace::Pace;
use tenure_os::per_process::PerProcess;

use tenure_os::reentry::inside;

/// `malloc` is trimmed when the pool has grown by this share, and these bytes.
const GROWTH_SHARE: usize = 16;
const GROWTH_BYTES: usize = 8 << 20;
/// A trim pauses this many times as long as it took.
const PAUSE: u32 = 20;

/// At a limit, both give back all that they can.
pub fn relieve(pool: &Pool) {
    pool.trim();
    tenure_os::malloc::trim();
}

/// Called now and then as the pool gives out blocks.
#[cold]
pub fn note_allocations(pool: &Pool) {
    /// The least that the pool has held since the last trim.
    static TRIMS: PerProcess<(usize, Pace)> = PerProcess::new();
    inside(|| {
        let (reserved, mut trims) = (pool.stats().reserved_bytes, TRIMS.entry());
        let (least, pace) = trims.get_or_insert_with(|| (0, Pace::new(PAUSE)));
        *least = reserved.min(*least);
        if reserved > *least + *least / GROWTH_SHARE + GROWTH_BYTES
            && pace.run(tenure_os::malloc::trim).is_some()
        {
            *least = reserved;
        }
    });
}
