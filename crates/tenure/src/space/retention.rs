//! What to keep and what to release: a pool keeps the memory that it has needed again, up to its recent peak of use, and
//! less what RSS rises by meanwhile.
//!
//! Numbers go in and bytes come out; nothing here touches memory.

use std::time::Instant;

use super::demand::Effort;
use crate::heuristics::Heuristic;

/// Memory decays after this many whole ticks without use.
pub(crate) const DECAY_TICKS: u8 = 2;

/// Releasing a part of a huge page splits it, which costs speed. A smaller hole is not worth that,
/// except as a last resort.
pub(super) const LEAST_HOLE: usize = 64 << 10;

/// Decay splits a whole huge page only for this share of it.
pub(super) const LEAST_STALE_SHARE: usize = 4;

/// `malloc` maps a block this large afresh, and programs that touch only a part rely on that. So a
/// zeroed one gets fresh memory, and one that was touched in part is released when it is freed.
pub(super) const LEAST_FRESH: usize = 32 << 20;

/// Fewer idle pages than this are not worth waking a thread for.
pub(super) const LEAST_TO_OFFER: usize = 4 << 20;

/// A smaller pool always offers its idle pages, since it can mislead the system by no more than this.
pub(crate) const LEAST_TO_WITHHOLD: usize = 1 << 30;

/// A share of some size, and some bytes for small pools.
struct Margin {
    share: usize,
    bytes: usize,
}

impl Margin {
    #[inline]
    fn of(&self, size: usize) -> usize {
        size / self.share + self.bytes
    }

    fn above(&self, peak: usize) -> usize {
        peak + self.of(peak)
    }
}

/// Holes fault a base page at a time when they are needed again, so a lower ceiling costs far more
/// time than it saves memory.
const CEILING: Margin = Margin { share: 35, bytes: 4224 << 10 };
/// Some programs fragment so much that holes keep faulting in again. Those refaults earn a budget, and
/// once that passes the peak of use, each this many further bytes raise the ceiling by one.
const EARNED_PER_CEILING_BYTE: usize = 24;
/// It rises by at most this share of the peak.
const MOST_CEILING_SHARE: usize = 6;
/// The ceiling of a frugal pool, while it has time to spare.
const FRUGAL_CEILING: Margin = Margin { share: 200, bytes: 512 << 10 };
/// Regions cannot move, so a loop needs many idle ones before it stops calling the back end.
const REGION_CEILING: Margin = Margin { share: 2, bytes: 16 << 20 };
/// Where releasing is costly, at a new peak: blocks that keep growing never reuse their holes.
const COSTLY_RISING_CEILING: Margin = Margin { share: 12, bytes: 4 << 20 };
/// Below an earlier peak the program may be repeating itself, and will want the same pages again.
const COSTLY_CEILING: Margin = Margin { share: 2, bytes: 64 << 20 };

/// What may be kept of idle pages, and of holes, beside the bytes in use before any of it has recurred.
const UNEARNED_PAGES: Margin = Margin { share: 16, bytes: 8 << 20 };
const UNEARNED_HOLES: Margin = Margin { share: 16, bytes: 6 << 20 };
/// What may be newly idle before it is offered to the system.
const UNOFFERED: Margin = Margin { share: 16, bytes: 3 << 20 };
/// Each byte that was released and then needed again earns this many, so that a loop whose sizes vary
/// does not pay again for each new peak.
const EARNED_PER_REFAULT: usize = 4;
/// Holes cannot be offered to the system, so their budget loses this share at each tick of decay.
const HOLE_BUDGET_DECAY_SHARE: usize = 4;

/// Idle pages take addresses that the rest of the process may need, so under `ulimit -v` or `-d` they
/// get only this share of the limit.
const ADDRESS_LIMIT_SHARE: usize = 64;
/// A thread takes about 66 MiB of addresses, with its arena in glibc. Under a limit below this, that is
/// more than twice what it could give back.
const LEAST_ADDRESS_LIMIT_FOR_A_THREAD: usize = 2 << 30;

pub(crate) fn is_worth_a_thread(address_limit: Option<usize>) -> bool {
    address_limit.is_none_or(|limit| limit >= LEAST_ADDRESS_LIMIT_FOR_A_THREAD)
}

/// A loop may give back the same regions on every step. Each this many bytes that churn earn one above the
/// peak, which in the end stops that.
const CHURN_PER_BYTE: usize = 16;

/// A frugal pool's purge rate, in bytes a second. Faulting that in again takes about 1% of the time.
const PURGE_RATE: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// The most committed bytes.
    pub limit: usize,
    /// The most free bytes, apart from the rest of a page or region that is in use.
    pub cache_limit: usize,
    pub frugal: bool,
    /// Moving or releasing memory waits for a device, so it is done only against a lot of waste.
    pub costly: bool,
}

/// A space's figures as it grows for a block.
#[derive(Clone, Copy)]
pub(super) struct Pressure {
    /// The bytes in use once the block is.
    pub used: usize,
    /// Free bytes on private lists that the block cannot have.
    pub withheld: usize,
    pub effort: Effort,
}

/// The two kinds of idle memory.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    /// Whole pages or regions.
    Pages,
    /// Parts of pages that are otherwise in use.
    Holes,
}

/// A space's figures after a free.
#[derive(Clone, Copy)]
pub(super) struct Stock {
    pub used: usize,
    /// All that is committed and not used.
    pub free: usize,
    /// The part of that which is whole idle pages.
    pub pages: usize,
}

/// A retention budget. It is earned by memory that was released, and then had to be committed again.
#[derive(Clone, Copy, Default)]
struct Budget {
    earned: usize,
    released: usize,
}

impl Budget {
    fn note_release(&mut self, bytes: usize) {
        self.released = self.released.saturating_add(bytes);
    }

    fn note_commit(&mut self, bytes: usize) {
        let refaulted = bytes.min(self.released);
        self.released -= refaulted;
        self.earned = self.earned.saturating_add(refaulted * EARNED_PER_REFAULT);
    }

    /// Takes back what so many refaulted bytes would have earned.
    fn forfeit(&mut self, bytes: usize) {
        self.earned = self.earned.saturating_sub(bytes.saturating_mul(EARNED_PER_REFAULT));
    }

    fn fade(&mut self) {
        self.earned -= self.earned / HOLE_BUDGET_DECAY_SHARE;
    }
}

pub(super) struct Retention {
    pub policy: Policy,
    pages_move: bool,
    /// For each [`Unit`]. `None` where nothing else in the process could use what is released.
    budgets: Option<[Budget; 2]>,
    /// For the holes that the ceiling has cost.
    ceiling_budget: Budget,
    /// The most idle pages, under a limit on addresses.
    page_cap: usize,
    /// The most bytes used at once, in the last tick of decay and in this one.
    peaks: [usize; 2],
    churned: usize,
    /// What a frugal pool may release now, and since when. It builds up for at most a second.
    purge_allowance: (usize, Instant),
}

impl Retention {
    pub fn new(policy: Policy, pages_move: bool, shares_the_host: bool) -> Self {
        Self {
            policy,
            pages_move,
            budgets: shares_the_host.then(Default::default),
            ceiling_budget: Budget::default(),
            page_cap: usize::MAX,
            peaks: [0; 2],
            churned: 0,
            purge_allowance: (0, Instant::now()),
        }
    }

    #[inline]
    pub fn note_use(&mut self, used: usize) {
        self.peaks[1] = self.peaks[1].max(used);
    }

    /// Idle regions were released to make way for others.
    pub fn note_churn(&mut self, bytes: usize) {
        self.churned = self.churned.saturating_add(bytes);
    }

    /// One tick of decay, which forgets the peak before last.
    pub fn tick(&mut self, used: usize) {
        self.peaks = [self.peaks[1], used];
        self.change(Unit::Holes, Budget::fade);
        self.ceiling_budget.fade();
    }

    /// After a trim, the peak of use and all that was earned start again.
    pub fn reset(&mut self, used: usize) {
        (self.peaks, self.churned) = ([0, used], 0);
        (self.budgets, self.ceiling_budget) = (self.budgets.map(|_| Default::default()), Budget::default());
    }

    fn change(&mut self, unit: Unit, change: impl FnOnce(&mut Budget)) {
        if let Some(budgets) = &mut self.budgets {
            change(&mut budgets[unit as usize]);
        }
    }

    pub fn note_commit(&mut self, unit: Unit, bytes: usize) {
        self.change(unit, |budget| budget.note_commit(bytes));
        if let Unit::Holes = unit {
            self.ceiling_budget.note_commit(bytes);
        }
    }

    /// A surplus was released.
    pub fn note_release(&mut self, unit: Unit, bytes: usize) {
        self.change(unit, |budget| budget.note_release(bytes));
    }

    pub fn note_ceiling_release(&mut self, bytes: usize) {
        self.ceiling_budget.note_release(bytes);
    }

    /// Some of a surplus of holes was too small to release. It is allowed, so that no free tries again.
    pub fn note_small_holes(&mut self, bytes: usize) {
        self.change(Unit::Holes, |budget| budget.earned += bytes + LEAST_HOLE);
    }

    /// Memory that was kept has decayed unused, and must be earned again.
    pub fn note_decay(&mut self, bytes: usize) {
        self.note_release(Unit::Pages, bytes);
        self.change(Unit::Pages, |budget| budget.forfeit(bytes));
    }

    pub fn note_address_limit(&mut self, limit: Option<usize>) {
        self.page_cap = limit.map_or(usize::MAX, |limit| limit / ADDRESS_LIMIT_SHARE);
    }

    /// After a free: the bytes of idle pages or regions to release, and of holes.
    #[inline]
    pub fn surplus(&self, Stock { used, free, pages }: Stock) -> [usize; 2] {
        let over_limit = free.saturating_sub(self.policy.cache_limit);
        let Some([page_budget, hole_budget]) = &self.budgets else { return [over_limit, 0] };
        let most_pages = UNEARNED_PAGES
            .of(used)
            .saturating_add(if Heuristic::Earning.is_on() { page_budget.earned } else { usize::MAX })
            .min(self.page_cap);
        let most_holes = UNEARNED_HOLES.of(used).saturating_add(if Heuristic::HoleBudget.is_on() {
            hole_budget.earned
        } else {
            usize::MAX
        });
        [over_limit.max(pages.saturating_sub(most_pages)), (free - pages).saturating_sub(most_holes)]
    }

    /// How many newly idle bytes a free offers to the system, if it offers any.
    #[inline]
    pub fn least_eager_offer(&self, used: usize) -> Option<usize> {
        (self.budgets.is_some() && Heuristic::EagerOffers.is_on()).then(|| UNOFFERED.of(used))
    }

    /// The rest of the process has grown. As much must be earned again, so that later frees do not fill its room.
    pub fn note_displacement(&mut self, bytes: usize) {
        self.change(Unit::Pages, |budget| budget.forfeit(bytes));
    }

    /// Before growing to `committed` bytes: how many of those should come from idle pages or regions.
    pub fn to_recycle(&self, committed: usize, pressure: Pressure) -> usize {
        if pressure.effort == Effort::LastResort {
            return committed;
        }
        committed.saturating_sub((self.budget(pressure.used) + pressure.withheld).min(self.policy.limit))
    }

    /// Before growing to `committed` bytes with no idle page left: the bytes of holes to release.
    pub fn holes_to_release(&self, committed: usize, pressure: Pressure) -> usize {
        committed.saturating_sub(match pressure.effort {
            Effort::LastResort => self.policy.limit,
            _ => self.ceiling(pressure.used) + pressure.withheld,
        })
    }

    /// The same, for what a frugal pool releases besides. [`Retention::note_frugality`] must follow.
    pub fn frugal_holes(&mut self, committed: usize, pressure: Pressure, now: Instant) -> usize {
        if !self.is_frugal() {
            return 0;
        }
        let (allowance, updated) = self.purge_allowance;
        let earned = (now - updated).as_secs_f64().min(1.0) * PURGE_RATE as f64;
        self.purge_allowance = (PURGE_RATE.min(allowance + earned as usize), now);
        let excess = committed.saturating_sub(FRUGAL_CEILING.above(self.budget(pressure.used)));
        // A part would cost faults and leave the peak where it is.
        if excess <= self.purge_allowance.0 { excess } else { 0 }
    }

    /// Whether growing to `committed` bytes takes a frugal pool past its ceiling, for no more than it has held before.
    pub fn is_wasteful(&self, committed: usize, pressure: Pressure) -> bool {
        self.is_frugal() && pressure.used <= self.peak() && committed > FRUGAL_CEILING.above(self.peak())
    }

    fn is_frugal(&self) -> bool {
        self.policy.frugal && Heuristic::Frugality.is_on()
    }

    pub fn note_frugality(&mut self, released: usize) {
        self.purge_allowance.0 = self.purge_allowance.0.saturating_sub(released);
    }

    /// How much may be committed before idle memory is recycled instead.
    fn budget(&self, used: usize) -> usize {
        if self.policy.costly {
            return self.ceiling(used);
        }
        let peak = self.peak().max(used);
        // Some churn comes with any growth, and earns nothing.
        let slack = self.churned.saturating_sub(peak) / CHURN_PER_BYTE;
        if self.pages_move { peak } else { REGION_CEILING.above(peak).min(peak + slack) }
    }

    /// How much may be committed before the holes in partly used pages are released.
    fn ceiling(&self, used: usize) -> usize {
        let peak = self.peak().max(used);
        let earned = self.ceiling_budget.earned.saturating_sub(peak) / EARNED_PER_CEILING_BYTE;
        match (self.policy.costly, used > self.peak()) {
            (false, _) if !Heuristic::RisingCeiling.is_on() => CEILING.above(peak),
            (false, _) => CEILING.above(peak) + earned.min(peak / MOST_CEILING_SHARE),
            (true, true) => COSTLY_RISING_CEILING.above(peak),
            (true, false) => COSTLY_CEILING.above(peak),
        }
    }

    fn peak(&self) -> usize {
        self.peaks[0].max(self.peaks[1])
    }
}

/// Counts the ticks of decay, and wraps.
#[derive(Clone, Copy, Default)]
pub(super) struct Epoch(u8);

impl Epoch {
    pub fn advance(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }

    /// Whether memory that was last used then is due to decay.
    pub fn is_long_after(self, last_used: Self) -> bool {
        self.0.wrapping_sub(last_used.0) > DECAY_TICKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn on_the_host() -> Retention {
        let policy = Policy { limit: usize::MAX, cache_limit: usize::MAX, frugal: false, costly: false };
        Retention::new(policy, true, true)
    }

    #[test]
    fn idle_pages_are_kept_once_they_recur_and_until_they_decay_or_addresses_are_short() {
        let (mut retention, stock) = (on_the_host(), Stock { used: 0, free: 100 * MIB, pages: 100 * MIB });
        retention.note_commit(Unit::Pages, 100 * MIB);
        assert_eq!(retention.surplus(stock), [92 * MIB, 0]);
        retention.note_release(Unit::Pages, 92 * MIB);
        retention.note_commit(Unit::Pages, 92 * MIB);
        assert_eq!(retention.surplus(stock), [0, 0]);
        assert_eq!(retention.surplus(Stock { pages: 0, ..stock }), [0, 94 * MIB]);
        retention.note_address_limit(Some(1024 * MIB));
        assert_eq!(retention.surplus(stock), [84 * MIB, 0]);
        retention.note_address_limit(None);
        retention.note_decay(100 * MIB);
        assert_eq!(retention.surplus(stock), [92 * MIB, 0]);
    }

    #[test]
    fn the_ceiling_rises_only_for_holes_that_keep_faulting_in_and_only_so_far() {
        let (mut retention, pressure) =
            (on_the_host(), Pressure { used: 600 * MIB, withheld: 0, effort: Effort::Grow });
        let mut excess_after = |refaulted| {
            retention.note_ceiling_release(refaulted);
            retention.note_commit(Unit::Holes, refaulted);
            retention.holes_to_release(800 * MIB, pressure) / MIB
        };
        assert_eq!([0, 100 * MIB, 100_000 * MIB].map(&mut excess_after), [178, 178, 78]);
    }
}
