//! The history of one stack's blocks, in enough detail to tell whether they pile up.

use serde::{Deserialize, Serialize};

use crate::{Invalid, MAX_LIVE_BYTES, StackId, require};

/// When there are this many windows, each two become one.
const WINDOWS: usize = 16;
/// No count reaches this in a century, and sums of counts below it cannot overflow.
const MAX_COUNT: u64 = 1 << 48;

/// A stack that allocates in a place. A *clock* counts the allocations of all the place's sites,
/// which, unlike time, does not depend on the machine's load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    /// The stack.
    pub stack: StackId,
    /// Its bytes that are live now.
    pub live_bytes: u64,
    /// Its blocks that are live now.
    pub live_blocks: u64,
    /// How often it has allocated or enlarged a block.
    pub allocations: u64,
    /// The bytes that those added.
    pub allocated_bytes: u64,
    /// The clock at its last allocation.
    pub last_clock: u64,
    /// The number of steps before its last allocation.
    pub last_step: u64,
    /// The most blocks that it has had at once.
    pub most_blocks: u64,
    /// Its allocations since it first had that many.
    pub pause: u64,
    /// The longest pause that ended in more blocks.
    pub longest_pause: u64,
    /// Its allocations in runs of equal length, but for the last.
    pub windows: Vec<Window>,
    /// The length is 2 to this power.
    stride: u8,
}

/// What a site still held each time that it allocated again, over a run of its allocations.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    /// The clock at the run's start.
    pub clock: u64,
    /// The number of steps before that.
    pub step: u64,
    /// The least bytes.
    pub least_bytes: u64,
    /// The most bytes.
    pub most_bytes: u64,
    /// The fewest blocks.
    pub least_blocks: u64,
}

impl Window {
    #[inline]
    fn absorb(&mut self, later: Self) {
        self.least_bytes = self.least_bytes.min(later.least_bytes);
        self.most_bytes = self.most_bytes.max(later.most_bytes);
        self.least_blocks = self.least_blocks.min(later.least_blocks);
    }
}

impl Site {
    pub(crate) fn new(stack: StackId) -> Self {
        Self { stack, ..Self::default() }
    }

    /// Called before the live figures change.
    #[inline]
    pub(crate) fn note_allocation(&mut self, bytes: u64, is_new_block: bool, clock: u64, step: u64) {
        let (held, least_blocks) = (self.live_bytes, self.live_blocks);
        let now = Window { clock, step, least_bytes: held, most_bytes: held, least_blocks };
        match self.windows.last_mut() {
            Some(window) if self.allocations.trailing_zeros() < self.stride.into() => window.absorb(now),
            _ => self.open(now),
        }
        self.allocations += 1;
        self.allocated_bytes = self.allocated_bytes.saturating_add(bytes);
        (self.last_clock, self.last_step) = (clock, step);
        if is_new_block && self.live_blocks >= self.most_blocks {
            self.most_blocks = self.live_blocks + 1;
            self.longest_pause = self.longest_pause.max(std::mem::take(&mut self.pause));
        } else {
            self.pause += 1;
        }
    }

    fn open(&mut self, window: Window) {
        if self.windows.len() == WINDOWS {
            for index in 0..WINDOWS / 2 {
                let later = self.windows[2 * index + 1];
                self.windows[index] = self.windows[2 * index];
                self.windows[index].absorb(later);
            }
            self.windows.truncate(WINDOWS / 2);
            self.stride += 1;
        }
        self.windows.push(window);
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let counts = [self.live_blocks, self.allocations, self.last_clock, self.last_step, self.most_blocks];
        let is_sound = |window: &Window| {
            window.least_bytes.max(window.most_bytes) <= MAX_LIVE_BYTES
                && window.clock <= self.last_clock
                && window.step <= self.last_step
                && window.least_blocks <= MAX_COUNT
        };
        require(
            counts.into_iter().chain([self.pause, self.longest_pause]).all(|count| count <= MAX_COUNT)
                && self.live_bytes <= MAX_LIVE_BYTES
                && self.stride < 48
                && self.windows.len() <= WINDOWS
                && self.windows.iter().all(is_sound),
            "a site's figures are impossible",
        )
    }
}
