//! Which move to try next: in the section with the fewest options and the most recent conflicts.

use super::skyline::{Perch, Skyline};
use super::taste::Taste;
use crate::solve::item::Span;
use crate::solve::random::Random;

/// How much more each conflict counts than the one before.
const BLAME_GROWTH: f32 = 1.1;
/// How many sections beyond the latest conflict are looked at before any others.
const FOCUS_MARGIN: u32 = 24;

pub enum Choice {
    Place(usize),
    Raise(Span),
}

pub struct Guide {
    taste: Taste,
    /// For each section, how many conflicts it has shown, the recent ones counting for more.
    blame: Vec<f32>,
    next_blame: f32,
    focus: Option<Span>,
    /// Slight costs that break ties: for each byte of slack, and for each section from the start.
    per_byte: f32,
    per_section: f32,
    /// Working space: the change in the number of candidates at each section.
    changes: Vec<i32>,
}

impl Guide {
    pub fn new(skyline: &Skyline, bytes: u64) -> Self {
        let sections = skyline.floors.len();
        Self {
            taste: Taste::new(skyline),
            blame: vec![0.0; sections],
            next_blame: 1.0,
            focus: None,
            per_byte: 1.0 / bytes.max(1) as f32,
            per_section: 0.001 / sections as f32,
            changes: vec![0; sections + 1],
        }
    }

    /// Draws new preferences and a direction in time, and keeps the blame.
    pub fn restart(&mut self, random: &mut Random) {
        self.taste.redraw(random);
        self.per_section *= random.pick(&[1.0, -1.0]);
    }

    /// Takes note of a conflict, and of the section where it showed.
    pub fn blame(&mut self, section: usize, conflict: Span) {
        const RESCALE: f32 = 1e15;
        let end = (conflict.end + FOCUS_MARGIN).min(self.blame.len() as u32);
        self.focus = Some(Span { start: conflict.start.saturating_sub(FOCUS_MARGIN), end });
        self.blame[section] += self.next_blame;
        self.next_blame *= BLAME_GROWTH;
        if self.next_blame > RESCALE {
            self.next_blame /= RESCALE;
            self.blame
                .iter_mut()
                .for_each(|blame| *blame = if *blame < 1.0 { 0.0 } else { *blame / RESCALE });
        }
    }

    /// The next move, or none if every tile is placed.
    pub fn choose(&mut self, skyline: &mut Skyline) -> Option<Choice> {
        self.focus.and_then(|focus| self.choose_in(skyline, focus)).or_else(|| {
            self.focus = None;
            self.choose_in(skyline, Span::new(0, self.blame.len()))
        })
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
        let over = candidates(skyline, valley).filter(|&tile| skyline.spans[tile].range().contains(&section));
        self.taste.favourite(skyline, valley, over).map(Choice::Place)
    }

    /// The valley's section to fill first, with its cost. None if no tile can lie on its floor.
    fn most_urgent(&mut self, skyline: &Skyline, valley: Span) -> Option<(f32, usize)> {
        let floor = skyline.floors[valley.start as usize];
        let [left, right] = skyline.walls(valley);
        let mut least_waste = left.min(right) - floor;
        self.changes[valley.start as usize..=valley.end as usize].fill(0);
        for tile in candidates(skyline, valley) {
            least_waste = least_waste.min(skyline.sizes[tile]);
            self.changes[skyline.spans[tile].start as usize] += 1;
            self.changes[skyline.spans[tile].end as usize] -= 1;
        }
        let per_blame = 1.0 / self.next_blame;
        let mut best: Option<(f32, usize)> = None;
        let mut count = 0;
        for section in valley.range() {
            count += self.changes[section];
            if count == 0 {
                continue;
            }
            // Leaving the floor bare is one more option, if the section can afford it.
            let slack = skyline.rooms[section] - floor as i64;
            let options = count + i32::from(slack as u64 >= least_waste);
            if options == 1 {
                return Some((f32::MIN, section));
            }
            let heat = self.blame[section] * per_blame + 0.01;
            let cost =
                options as f32 / heat + slack as f32 * self.per_byte + section as f32 * self.per_section;
            if best.is_none_or(|best| cost < best.0) {
                best = Some((cost, section));
            }
        }
        best
    }
}

/// The tiles that can be placed on a valley's floor.
fn candidates(skyline: &Skyline, valley: Span) -> impl Iterator<Item = usize> {
    let on_floor = Perch::resting(skyline.floors[valley.start as usize]);
    let tiles = skyline.index.starting_in(valley);
    tiles.filter(move |&tile| skyline.perches[tile] == on_floor && skyline.spans[tile].end <= valley.end)
}
