//! Picks the small blocks that stand for all, as tcmalloc's heap profiler does: one for each so many bytes.
//!
//! This runs in every `malloc` and `free`. It takes no lock, and uses no thread-local variable, which is slow to reach
//! from a shared library. A race only miscounts a few bytes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8, AtomicU64};

/// The bytes that each sample stands for.
pub const INTERVAL: usize = 256 << 10;
/// Blocks from this size on are all recorded.
pub const EXACT: usize = INTERVAL / 4;

const STRIPES: usize = 64;
const SLOTS: usize = 1 << 18;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

#[repr(align(128))]
struct Stripe {
    /// The bytes until the next sample.
    left: AtomicIsize,
    samples: AtomicU64,
}

static IS_ON: AtomicBool = AtomicBool::new(false);
static COUNTDOWNS: [Stripe; STRIPES + 1] =
    [const { Stripe { left: AtomicIsize::new(INTERVAL as isize / 2), samples: AtomicU64::new(0) } }; _];
/// How many recorded blocks have each hash. A count that reaches the top stays there.
static RECORDED: [AtomicU8; SLOTS] = [const { AtomicU8::new(0) }; SLOTS];

pub fn set_on(is_on: bool) {
    if is_on {
        RECORDED.iter().filter(|count| count.load(Relaxed) > 0).for_each(|count| count.store(0, Relaxed));
    }
    IS_ON.store(is_on, Relaxed);
}

#[inline]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Counts a block that is below [`EXACT`], and says whether it is a sample.
#[inline]
pub fn is_due(bytes: usize) -> bool {
    if !is_on() {
        return false;
    }
    // Threads' stacks lie apart.
    let on_the_stack = std::mem::MaybeUninit::<u8>::uninit();
    let stripe =
        &COUNTDOWNS[((on_the_stack.as_ptr().addr() as u64 >> 20).wrapping_mul(GOLDEN) >> 58) as usize];
    stripe.count(bytes)
}

/// The same, and quicker, for callers that take turns.
#[inline]
pub fn is_due_in_turn(bytes: usize) -> bool {
    COUNTDOWNS[STRIPES].count(bytes) && is_on()
}

impl Stripe {
    #[inline]
    fn count(&self, bytes: usize) -> bool {
        let left = self.left.load(Relaxed) - bytes as isize;
        self.left.store(left, Relaxed);
        left < 0 && self.start_again(left)
    }

    /// The intervals vary, so that they cannot fall in step with a loop.
    #[cold]
    fn start_again(&self, left: isize) -> bool {
        let jitter =
            (self.samples.fetch_add(1, Relaxed).wrapping_mul(GOLDEN) >> 32) / ((1 << 32) / INTERVAL as u64);
        self.left.store(left + (INTERVAL / 2) as isize + jitter as isize, Relaxed);
        true
    }
}

/// Blocks that lie together have their counts together, in the same cache lines.
#[inline]
fn count_of(address: usize) -> &'static AtomicU8 {
    &RECORDED[(address >> 4).wrapping_add((address >> 22).wrapping_mul(GOLDEN as usize)) % SLOTS]
}

/// False if the block is certainly not recorded, or the recording has stopped.
#[inline]
pub fn may_be_recorded(address: usize) -> bool {
    is_on() && may_have_been_recorded(address)
}

#[inline]
pub fn may_have_been_recorded(address: usize) -> bool {
    count_of(address).load(Relaxed) > 0
}

/// Callers take turns.
pub fn note(address: usize, change: i8) {
    let count = count_of(address);
    let before = count.load(Relaxed);
    if before < u8::MAX {
        count.store(before.saturating_add_signed(change), Relaxed);
    }
}
