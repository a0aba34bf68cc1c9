//! Which move to try next: in the section with the fewest options and the most recent conflicts.

use super::skyline::{Perch, Skyline};
use crate::solve::env;
use crate::solve::item::Span;
use crate::solve::random::Random;

pub enum Choice {
    Place(usize),
    Raise(Span),
}

pub struct Guide {
    /// For each order of preference, each tile's place in it, from 0 to 1.
    ranks: [Vec<f32>; 3],
    /// Each tile's appeal until the next restart.
    appeal: Vec<f32>,
    fit_appeal: f32,
    mirrored: bool,
    /// For each section, how many conflicts it has shown, the recent ones counting for more.
    blame: Vec<f32>,
    next_blame: f32,
    per_byte: f32,
    /// Working space: the change in the number of candidates at each section.
    changes: Vec<i32>,
    decay: f32,
}

impl Guide {
    pub fn new(skyline: &Skyline, bytes: u64) -> Self {
        let tiles = skyline.spans.len();
        let traits: Vec<_> = (skyline.spans.iter().zip(&skyline.sizes))
            .map(|(span, &size)| {
                let tightness = -skyline.rooms[span.range()].iter().min().unwrap_or(&0);
                (tightness, i64::from(span.len()), (size as i64).saturating_mul(span.len().into()))
            })
            .collect();
        let rank_by = |key: fn((i64, i64, i64)) -> [i64; 3]| {
            let mut order: Vec<_> = (0..tiles).collect();
            order.sort_by_key(|&tile| key(traits[tile]));
            let mut ranks = vec![0.0; tiles];
            order.iter().enumerate().for_each(|(rank, &tile)| ranks[tile] = rank as f32 / tiles as f32);
            ranks
        };
        Self {
            ranks: [
                rank_by(|(tightness, length, area)| [tightness, length, area]),
                rank_by(|(tightness, length, area)| [length, area, tightness]),
                rank_by(|(tightness, length, area)| [area, length, tightness]),
            ],
            appeal: vec![0.0; tiles],
            fit_appeal: 0.0,
            mirrored: false,
            blame: vec![0.0; skyline.floors.len()],
            next_blame: 1.0,
            per_byte: 1.0 / bytes.max(1) as f32,
            changes: vec![0; skyline.floors.len() + 1],
            decay: env("DECAY", 1.05),
        }
    }

    /// Draws new preferences, and keeps the blame.
    pub fn restart(&mut self, random: &mut Random) {
        let ranks = &self.ranks[random.below(self.ranks.len())];
        let noise = [0.0, 0.1, 0.3][random.below(3)];
        for (appeal, rank) in self.appeal.iter_mut().zip(ranks) {
            *appeal = rank + noise * random.fraction();
        }
        self.fit_appeal = [0.0, 0.3][random.below(2)];
        self.mirrored = random.below(2) == 0;
    }

    pub fn blame(&mut self, section: usize) {
        const RESCALE: f32 = 1e15;
        self.blame[section] += self.next_blame;
        self.next_blame *= self.decay;
        if self.next_blame > RESCALE {
            self.next_blame /= RESCALE;
            self.blame
                .iter_mut()
                .for_each(|blame| *blame = if *blame < 1.0 { 0.0 } else { *blame / RESCALE });
        }
    }

    /// The next move, or none if every tile is placed.
    pub fn choose(&mut self, skyline: &mut Skyline) -> Option<Choice> {
        let sections = skyline.floors.len();
        skyline.steps += sections;
        let mut best: Option<(f32, usize, Span)> = None;
        let mut end = 0;
        while let Some(start) = (end..sections).find(|&section| skyline.unplaced[section] > 0) {
            let floor = skyline.floors[start];
            end = start + 1;
            while skyline.crossing[end] > 0 && skyline.floors[end] == floor {
                end += 1;
            }
            let valley = Span::new(start, end);
            if skyline.walls(valley).iter().any(|&wall| wall < floor) {
                continue;
            }
            skyline.steps += skyline.index.starting_in(valley).len() + 2 * (end - start);
            let Some((cost, section)) = self.most_urgent(skyline, valley) else {
                return Some(Choice::Raise(valley));
            };
            if best.is_none_or(|best| cost < best.0) {
                best = Some((cost, section, valley));
            }
        }
        best.map(|(_, section, valley)| Choice::Place(self.favourite(skyline, valley, section)))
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
        let drift = if self.mirrored { -0.001 } else { 0.001 } / self.blame.len() as f32;
        let per_blame = 1.0 / self.next_blame;
        let mut best: Option<(f32, usize)> = None;
        let mut count = 0;
        for section in valley.range() {
            count += self.changes[section];
            if count == 0 {
                continue;
            }
            let slack = skyline.rooms[section] - floor as i64;
            let options = count + i32::from(slack as u64 >= least_waste);
            if options == 1 {
                return Some((f32::MIN, section));
            }
            let heat = self.blame[section] * per_blame + 0.01;
            let cost = options as f32 / heat + slack as f32 * self.per_byte + section as f32 * drift;
            if best.is_none_or(|best| cost < best.0) {
                best = Some((cost, section));
            }
        }
        best
    }

    /// The most appealing candidate over a section. Meeting a wall, and its top, adds appeal.
    fn favourite(&self, skyline: &Skyline, valley: Span, section: usize) -> usize {
        let floor = skyline.floors[section];
        let [left, right] = skyline.walls(valley);
        let mut best = (f32::MIN, 0);
        for tile in candidates(skyline, valley).filter(|&tile| skyline.spans[tile].range().contains(&section))
        {
            let (span, top) = (skyline.spans[tile], floor + skyline.sizes[tile]);
            let fit = |meets: bool, wall: u64| f32::from(meets) * if top == wall { 3.0 } else { 1.0 };
            let fit = fit(span.start == valley.start, left) + fit(span.end == valley.end, right);
            let appeal = self.appeal[tile] + self.fit_appeal * fit;
            if appeal > best.0 {
                best = (appeal, tile);
            }
        }
        best.1
    }
}

/// The tiles that can be placed on a valley's floor.
fn candidates(skyline: &Skyline, valley: Span) -> impl Iterator<Item = usize> {
    let on_floor = Perch::resting(skyline.floors[valley.start as usize]);
    let tiles = skyline.index.starting_in(valley);
    tiles.filter(move |&tile| skyline.perches[tile] == on_floor && skyline.spans[tile].end <= valley.end)
}
