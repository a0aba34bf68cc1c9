//! Finds the period of a loop in the order of its touches. What came one period ago is what comes next.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::iter;
use std::time::{Duration, Instant};

use super::sites::Name;

const LONGEST_LOG: usize = 1 << 18;
/// The latest touches vote on the period, each for its distances to the page's last few.
const VOTERS: usize = 64;
const CHOICES: usize = 6;
/// The votes that a new period needs, and those that keep one.
const MAJORITY: usize = 36;
const QUORUM: usize = 12;
/// Between two allocations, a page is logged once in this many touches. So an operation that goes over its operands again
/// and again looks the same each time.
const REPEAT_DISTANCE: usize = 384;
const LONGEST_OPERATION: Duration = Duration::from_secs(1);
/// Touches are seen in batches, so their order varies by about this.
const TOLERANCE: usize = 24;

fn tolerance(period: usize) -> usize {
    TOLERANCE.min(period / 16)
}

struct Touch {
    name: Name,
    /// The time of the page's touch before this one. Time counts touches.
    previous: Option<usize>,
    is_first: bool,
}

#[derive(Default)]
pub struct Forecast {
    log: VecDeque<Touch>,
    now: usize,
    latest: foldhash::HashMap<Name, usize>,
    period: Option<usize>,
    /// The last allocation, by both clocks.
    allocated: Option<(usize, Instant)>,
}

impl Forecast {
    pub fn note_allocation(&mut self) {
        self.allocated = Some((self.now, Instant::now()));
    }

    /// `is_first` says that the page's block is new. Returns whether the touch is news: neither foreseen nor a repeat.
    pub fn record(&mut self, name: Name, is_first: bool) -> bool {
        let last = self.latest.get(&name).copied();
        let operation = self.allocated.filter(|it| it.1.elapsed() < LONGEST_OPERATION);
        let since = operation.map_or(self.now, |it| it.0).max(self.now.saturating_sub(REPEAT_DISTANCE));
        if !is_first && last.is_some_and(|time| time >= since) {
            return false;
        }
        let is_foreseen = self.distance(name).is_some_and(|distance| distance <= 2 * TOLERANCE);
        if self.log.len() == LONGEST_LOG
            && let Some(oldest) = self.log.pop_front()
            && self.latest.get(&oldest.name) == Some(&(self.now - LONGEST_LOG))
        {
            self.latest.remove(&oldest.name);
        }
        self.log.push_back(Touch { name, previous: self.latest.insert(name, self.now), is_first });
        self.now += 1;
        !is_foreseen
    }

    fn at(&self, time: usize) -> Option<&Touch> {
        self.log.get(time.checked_sub(self.now - self.log.len())?)
    }

    /// The times of a page's touches, from one of them back.
    fn history(&self, from: Option<usize>) -> impl Iterator<Item = usize> {
        iter::successors(from, |&time| self.at(time)?.previous)
    }

    /// Finds the period again, after some touches. One of fewer than `least` fits in memory, and is of no use.
    pub fn update(&mut self, least: usize) {
        let distances =
            |time: usize| self.history(Some(time)).skip(1).take(CHOICES).map(move |then| time - then);
        let voters: Vec<Vec<_>> =
            (self.now.saturating_sub(VOTERS)..self.now).rev().map(|time| distances(time).collect()).collect();
        let votes = |period: usize| {
            voters
                .iter()
                .filter(|choices| choices.iter().any(|it| it.abs_diff(period) <= tolerance(period)))
                .count()
        };
        let candidates =
            voters.iter().take(4).flatten().copied().filter(|&it| it >= least).chain(self.period);
        let is_near = |period: usize| self.period.is_some_and(|it| it.abs_diff(period) <= it / 16);
        // A multiple of the period has about the same votes, and older news.
        self.period = candidates
            .map(|period| (votes(period), period))
            .filter(|&(votes, period)| votes >= if is_near(period) { QUORUM } else { MAJORITY })
            .max_by_key(|&(votes, period)| {
                (votes / 8, Reverse(period / (least + 1)), Some(period) != self.period, votes)
            })
            .map(|(_, period)| period);
    }

    /// The time that the present repeats, less the tolerance.
    fn echo(&self) -> Option<usize> {
        Some(self.now.saturating_sub(self.period? + tolerance(self.period?)))
    }

    /// The pages that will be touched next, in order, but for those whose blocks are yet to be made.
    pub fn upcoming(&self, count: usize) -> impl Iterator<Item = Name> {
        let (period, echo) = self.period.zip(self.echo()).unwrap_or((0, self.now));
        let is_to_come = move |&(time, touch): &(usize, &Touch)| {
            !touch.is_first
                && self
                    .latest
                    .get(&touch.name)
                    .is_none_or(|&last| last + 2 * tolerance(period) < time + period)
        };
        let touches =
            (echo..echo + tolerance(period) + count).filter_map(|time| Some((time, self.at(time)?)));
        touches.filter(is_to_come).map(|(_, touch)| touch.name)
    }

    /// How many touches will come before a page's next. `None` if it is no part of a known loop.
    pub fn distance(&self, name: Name) -> Option<usize> {
        /// A page that is touched more often in a period is always needed soon.
        const MOST_STEPS: usize = 64;
        let echo = self.echo()?;
        let times = self.history(self.latest.get(&name).copied()).take_while(|&time| time >= echo);
        let (steps, time) = times.take(MOST_STEPS + 1).enumerate().last()?;
        Some(if steps < MOST_STEPS { time - echo } else { 0 })
    }
}
