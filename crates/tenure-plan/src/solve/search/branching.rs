//! The branching heuristic: branch in the section with the fewest options and the most conflict activity.

use super::skyline::{LeastOffset, Skyline};
use super::value_ordering::ValueOrdering;
use crate::solve::item::Span;
use crate::solve::random::Random;

/// How much more each conflict counts than the one before.
const ACTIVITY_GROWTH: f32 = 1.1;
/// How many sections beyond the latest conflict are looked at before any others.
const FOCUS_MARGIN: u32 = 24;

pub enum Choice {
    Place(usize),
    Raise(Span),
}

pub struct BranchingHeuristic {
    value_ordering: ValueOrdering,
    /// Each section's conflict activity: the conflicts found there, recent ones counting for more.
    activity: Vec<f32>,
    /// What the next conflict adds to its section's activity.
    increment: f32,
    /// The sections around the latest conflict.
    focus: Option<Span>,
    /// Slight costs that break ties: for each byte of slack, and for each section from the start.
    per_byte: f32,
    per_section: f32,
    /// Working space: the change in the number of candidates at each section.
    changes: Vec<i32>,
}

impl BranchingHeuristic {
    pub fn new(skyline: &Skyline, bytes: u64) -> Self {
        let sections = skyline.floors.len();
        Self {
            value_ordering: ValueOrdering::new(skyline),
            activity: vec![0.0; sections],
            increment: 1.0,
            focus: None,
            per_byte: 1.0 / bytes.max(1) as f32,
            per_section: 0.001 / sections as f32,
            changes: vec![0; sections + 1],
        }
    }

    /// Draws a new value ordering, and whether ties go to earlier or later sections. Activity is kept.
    pub fn restart(&mut self, random: &mut Random) {
        self.value_ordering.randomise(random);
        self.per_section *= random.pick(&[1.0, -1.0]);
    }

    /// Raises the activity of the section where a conflict was found, and moves the focus to the conflict.
    pub fn record_conflict(&mut self, section: usize, conflict: Span) {
        const RESCALE: f32 = 1e15;
        let end = (conflict.end + FOCUS_MARGIN).min(self.activity.len() as u32);
        self.focus = Some(Span { start: conflict.start.saturating_sub(FOCUS_MARGIN), end });
        self.activity[section] += self.increment;
        self.increment *= ACTIVITY_GROWTH;
        if self.increment > RESCALE {
            self.increment /= RESCALE;
            for activity in &mut self.activity {
                *activity = if *activity < 1.0 { 0.0 } else { *activity / RESCALE };
            }
        }
    }

    /// The next move, or none if every buffer is placed.
    pub fn choose(&mut self, skyline: &mut Skyline) -> Option<Choice> {
        if let Some(focus) = self.focus
            && let Some(choice) = self.choose_in(skyline, focus)
        {
            return Some(choice);
        }
        self.focus = None;
        self.choose_in(skyline, Span::new(0, self.activity.len()))
    }

    /// The best move in the valleys that meet a span.
    fn choose_in(&mut self, skyline: &mut Skyline, span: Span) -> Option<Choice> {
        skyline.steps += span.len() as usize;
        let mut best: Option<(f32, usize, Span)> = None;
        let mut end = span.start as usize;
        while skyline.continues_level(end) {
            end -= 1;
        }
        while let Some(start) = (end..span.end as usize).find(|&section| skyline.unplaced[section] > 0) {
            end = start + 1;
            while skyline.continues_level(end) {
                end += 1;
            }
            let valley = Span::new(start, end);
            if skyline.walls(valley).iter().any(|&wall| wall < skyline.floors[start]) {
                continue;
            }
            skyline.steps += skyline.index.starting_in(valley).len() + 2 * (end - start);
            let Some((cost, section)) = self.most_urgent(skyline, valley) else {
                return Some(Choice::Raise(valley));
            };
            if best.is_none_or(|best| cost < best.0) {
                best = Some((cost, section, valley));
            }
            if cost == f32::MIN {
                break;
            }
        }
        let (_, section, valley) = best?;
        let over =
            candidates(skyline, valley).filter(|&buffer| skyline.spans[buffer].range().contains(&section));
        self.value_ordering.best(skyline, valley, over).map(Choice::Place)
    }

    /// The valley's section to fill first, with its cost. None if no buffer can lie on its floor.
    fn most_urgent(&mut self, skyline: &Skyline, valley: Span) -> Option<(f32, usize)> {
        let floor = skyline.floors[valley.start as usize];
        let [left, right] = skyline.walls(valley);
        let mut least_waste = left.min(right) - floor;
        self.changes[valley.start as usize..=valley.end as usize].fill(0);
        for buffer in candidates(skyline, valley) {
            least_waste = least_waste.min(skyline.sizes[buffer]);
            self.changes[skyline.spans[buffer].start as usize] += 1;
            self.changes[skyline.spans[buffer].end as usize] -= 1;
        }
        let per_increment = 1.0 / self.increment;
        let mut best: Option<(f32, usize)> = None;
        let mut count = 0;
        for section in valley.range() {
            count += self.changes[section];
            if count == 0 {
                continue;
            }
            // Placing nothing on the floor is one more option, if the section has the slack for it.
            let slack = skyline.start_limits[section] - floor as i64;
            let options = count + i32::from(slack as u64 >= least_waste);
            if options == 1 {
                return Some((f32::MIN, section));
            }
            let activity = self.activity[section] * per_increment + 0.01;
            let cost =
                options as f32 / activity + slack as f32 * self.per_byte + section as f32 * self.per_section;
            if best.is_none_or(|best| cost < best.0) {
                best = Some((cost, section));
            }
        }
        best
    }
}

/// The buffers that can be placed on a valley's floor.
fn candidates(skyline: &Skyline, valley: Span) -> impl Iterator<Item = usize> {
    let on_floor = LeastOffset::resting(skyline.floors[valley.start as usize]);
    let buffers = skyline.index.starting_in(valley);
    buffers.filter(move |&buffer| {
        skyline.least_offsets[buffer] == on_floor && skyline.spans[buffer].end <= valley.end
    })
}
