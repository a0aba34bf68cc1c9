//! Noticing a new kind of use.
//!
//! Cached pages were earned by the blocks that recur. When more blocks of some size are live than ever
//! before, the program is doing something else, and may touch far less of them.

/// Smaller blocks set no record: `malloc` would put them on used memory too.
const LEAST_SIZE: usize = 128 << 10;
const DOUBLINGS: usize = 31;

/// The blocks of a kind are of no interest until they have this many bytes together. Testing a block that
/// is not zeroed costs a witness, so more of those are let pass.
const LEAST_ZEROED_BYTES: usize = 4 << 20;
const LEAST_BYTES: usize = 16 << 20;

/// A doubling of size, and whether zeroed.
#[derive(Clone, Copy)]
pub(super) struct Cohort(u8);

impl Cohort {
    /// For a record that holds no block.
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Default)]
struct Count {
    live: u32,
    most: u32,
}

pub(super) struct Census([Count; 2 * (DOUBLINGS + 1)]);

impl Census {
    pub fn new() -> Self {
        Self([Count::default(); _])
    }

    /// Counts a new block. Returns its cohort, and whether it sets a record there.
    #[inline]
    pub fn enter(&mut self, size: usize, zeroed: bool) -> (Cohort, bool) {
        let doubling = ((2 * size / LEAST_SIZE).max(1).ilog2() as usize).min(DOUBLINGS);
        let cohort = 2 * doubling + usize::from(zeroed);
        let count = &mut self.0[cohort];
        count.live = count.live.wrapping_add(1);
        if count.live <= count.most {
            return (Cohort(cohort as u8), false);
        }
        count.most = count.live;
        let least = if zeroed { LEAST_ZEROED_BYTES } else { LEAST_BYTES };
        (Cohort(cohort as u8), doubling > 0 && size.saturating_mul(count.live as usize) > least)
    }

    #[inline]
    pub fn leave(&mut self, cohort: Cohort) {
        let count = &mut self.0[usize::from(cohort.0) % (2 * (DOUBLINGS + 1))];
        count.live = count.live.wrapping_sub(1);
    }
}
