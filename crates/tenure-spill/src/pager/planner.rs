//! Decides what to fetch and what to evict.

use std::cmp::Reverse;
use std::io;
use std::time::{Duration, Instant};

use super::touches::{self, Touches};
use crate::PAGE;
use crate::pages::{Presence, Reason, Table};
use crate::policy::{Direction, Forecast, Neighbours};
use crate::state::State;

/// This share of the room is for pages that are fetched ahead, within these counts.
const WINDOW_SHARE: usize = 5;
const WINDOWS: [usize; 2] = [2, 128];
/// A new block's pages are made this far ahead of their first touch.
const BLANKS_AHEAD: usize = 12;
/// The neighbours of this many of the latest touches are wanted.
const ANCHORS: usize = 6;
/// A miss this near to one of those revives its direction.
const NEAR: usize = 2;
/// The pages that were touched last are never evicted, so that every instruction can finish.
const IN_USE: usize = 4;
/// A page that is missed this soon after its use shows that the room is too small.
const MOMENT: Duration = Duration::from_millis(400);
/// Watching costs a little, and ends this long after the last eviction.
const WATCH_TIME: Duration = Duration::from_secs(30);

pub struct Planner {
    touches: Touches,
    forecast: Forecast,
    neighbours: Neighbours,
    /// The latest touches that no loop explains, and the latest first touches.
    anchors: Vec<usize>,
    blanks: Vec<usize>,
    evicted: Instant,
    thrashed: Option<Instant>,
    allocated: u64,
}

fn remember(latest: &mut Vec<usize>, address: usize) {
    latest.insert(0, address);
    latest.truncate(ANCHORS);
}

/// A direction that has been given up comes back once it would have been right.
fn reward_missed_guess(neighbours: &mut Neighbours, table: &Table, anchor: usize, missed: usize) {
    let was_right =
        |&direction: &Direction| table.neighbours(anchor, direction).take(NEAR).any(|it| it == missed);
    Direction::ALL.into_iter().filter(was_right).for_each(|direction| neighbours.reward(direction));
}

impl Planner {
    pub fn new() -> io::Result<Self> {
        let (forecast, neighbours, anchors, blanks) = Default::default();
        Ok(Self {
            touches: Touches::new()?,
            forecast,
            neighbours,
            anchors,
            blanks,
            evicted: Instant::now(),
            thrashed: None,
            allocated: 0,
        })
    }

    /// Learns from the touches since the last call, and returns whether there were any.
    pub fn observe(&mut self, state: &mut State) -> bool {
        let (table, rss) = (&mut state.filing.table, state.gauge.rss);
        let mut touched = self.touches.find(table, [rss.private, rss.mapped]);
        touched.sort_by_key(|&address| table.get(address).map(|page| page.rank));
        for &address in &touched {
            let Some(page) = table.get(address) else { continue };
            let (name, is_first, presence, reason) = (page.name, page.is_blank, page.presence(), page.reason);
            let is_miss = !is_first && matches!(presence, Presence::Absent | Presence::Fetching);
            state.counts.owed += state.counts.fetching / state.counts.fetches.max(1) * is_miss.into();
            state.counts.read += if is_miss && presence == Presence::Absent { PAGE as u64 } else { 0 };
            state.work.misses.extend((presence == Presence::Absent).then_some(address));
            if is_miss && page.used.elapsed() < MOMENT {
                self.thrashed = Some(Instant::now());
            }
            let is_news = touches::note(table, address) && self.forecast.record(name, is_first);
            if let Some(Reason::Neighbour(direction)) = reason {
                self.neighbours.reward(direction);
            } else if is_miss {
                self.anchors
                    .iter()
                    .for_each(|&anchor| reward_missed_guess(&mut self.neighbours, table, anchor, address));
            }
            if is_first {
                remember(&mut self.blanks, address);
            } else if is_miss || is_news {
                remember(&mut self.anchors, address);
            } else {
                self.anchors.pop();
            }
        }
        let has_allocated =
            std::mem::replace(&mut self.allocated, state.blocks.allocated) != state.blocks.allocated;
        if has_allocated {
            self.forecast.note_allocation();
        }
        state.newborn.drain(..).for_each(|address| remember(&mut self.blanks, address));
        if self.evicted.elapsed() < WATCH_TIME {
            self.touches.arm_rested(table, has_allocated);
        }
        if !touched.is_empty() {
            self.forecast.update(state.budget.room() / PAGE);
            state.measure();
        }
        !touched.is_empty()
    }

    /// Whether the program has just needed a page that it had used a moment before, and that was gone.
    pub fn is_thrashing(&self) -> bool {
        self.thrashed.is_some_and(|time| time.elapsed() < MOMENT)
    }

    /// The pages that should be resident soon, from the most urgent.
    fn wanted(&self, table: &Table, window: usize) -> Vec<(usize, Reason)> {
        let is_blank = |address: &usize| table.get(*address).is_some_and(|page| page.is_blank);
        let mut lists: Vec<Vec<_>> = Vec::new();
        let foreseen = self.forecast.upcoming(window).filter_map(|name| table.named(name));
        lists.push(foreseen.filter(|it| !is_blank(it)).map(|address| (address, Reason::Foreseen)).collect());
        for &first in &self.blanks {
            let pages = (first..).step_by(PAGE).skip(usize::from(!is_blank(&first))).take_while(is_blank);
            lists.push(pages.take(BLANKS_AHEAD).map(|address| (address, Reason::Foreseen)).collect());
        }
        for (&anchor, direction) in
            self.anchors.iter().flat_map(|it| Direction::ALL.map(|direction| (it, direction)))
        {
            let pages = table.neighbours(anchor, direction);
            let pages = pages.take(self.neighbours.depth(direction).min(window)).filter(|it| !is_blank(it));
            lists.push(pages.map(|address| (address, Reason::Neighbour(direction))).collect());
        }
        let (mut seen, longest) =
            (foldhash::HashSet::default(), lists.iter().map(Vec::len).max().unwrap_or(0));
        let in_turn = (0..longest).flat_map(|index| lists.iter().filter_map(move |list| list.get(index)));
        in_turn.filter(|(address, _)| seen.insert(*address)).take(window + window / 2).copied().collect()
    }

    /// Gives the movers their work. Returns how many more pages should leave memory than can.
    pub fn plan(&mut self, state: &mut State) -> usize {
        let budget = state.budget;
        let window = (budget.room() / PAGE / WINDOW_SHARE).clamp(WINDOWS[0], WINDOWS[1]);
        state.filing.limit_stock(if self.is_thrashing() { 0 } else { window });
        let leaving =
            state.filing.table.count(Presence::Evicting) + state.filing.resident_dead() + state.work.clearing;
        let (table, stock) = (&mut state.filing.table, &state.filing.stock);
        let wanted = self.wanted(table, window);
        state.work.fetches.clear();
        for &(address, reason) in &wanted {
            if let Some(page) = table.get_mut(address).filter(|page| page.presence() == Presence::Absent) {
                page.reason = Some(reason);
                state.work.fetches.push_back(address);
            }
        }
        let reserved = budget.used + state.demand + budget.headroom() / 2;
        state.work.allowance = budget.ceiling().saturating_sub(reserved) / PAGE;
        let coming = (state.work.fetches.len() + stock.shortage()) * PAGE;
        let over = (reserved + budget.headroom() / 2 + coming).saturating_sub(budget.ceiling());
        let excess = over.div_ceil(PAGE).saturating_sub(leaving);
        state.work.evictions.clear();
        if excess == 0 {
            return 0;
        }
        self.evicted = Instant::now();
        let mut spared: foldhash::HashSet<_> = wanted.iter().map(|it| it.0).collect();
        let mut victims = self.victims(table, excess, &spared);
        // What the program needs now comes before what it will need.
        let urgent = reserved.saturating_sub(budget.ceiling()).div_ceil(PAGE).saturating_sub(leaving);
        if victims.len() < urgent {
            spared.clear();
            victims = self.victims(table, urgent, &spared);
        }
        state.work.evictions.extend(victims);
        excess.saturating_sub(state.work.evictions.len())
    }

    /// The pages that are needed last, from the best to evict.
    fn victims(&mut self, table: &mut Table, count: usize, spared: &foldhash::HashSet<usize>) -> Vec<usize> {
        let with = |presence| table.with(presence).filter(|(address, _)| !spared.contains(address));
        // The forecast has a page once for each operation, so it would give up the very pages that one keeps going over.
        let forecast = Some(&self.forecast).filter(|_| !self.is_thrashing());
        let distance = |name| Reverse(forecast.and_then(|it| it.distance(name)).unwrap_or(usize::MAX));
        let mut armed: Vec<_> =
            with(Presence::Armed).map(|(at, page)| (distance(page.name), page.used, page.rank, at)).collect();
        if armed.len() > count {
            armed.select_nth_unstable(count);
            armed.truncate(count);
        }
        armed.sort_unstable();
        let mut victims: Vec<_> = armed.into_iter().map(|it| it.3).collect();
        if victims.len() < count {
            let mut mapped: Vec<_> = with(Presence::Mapped).map(|(at, page)| (page.used, at)).collect();
            mapped.sort_unstable();
            mapped.truncate(mapped.len().saturating_sub(IN_USE));
            let missing = count - victims.len();
            victims.extend(
                mapped.into_iter().map(|it| it.1).filter(|&it| self.touches.arm(table, it)).take(missing),
            );
        }
        for &address in &victims {
            if let Some(Reason::Neighbour(direction)) =
                table.get_mut(address).and_then(|page| page.reason.take())
            {
                self.neighbours.punish(direction);
            }
        }
        victims
    }
}
