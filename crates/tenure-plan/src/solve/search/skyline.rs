//! The state of the search, its three moves, and their undoing.
//!
//! Tiles are stacked from the bottom up. If any plan exists, so does one in which every tile rests
//! on another or on the floor, so only those are looked for. A *valley* is a level run of sections
//! with higher walls on both sides. A tile that lies within a valley is either *placed* on its
//! floor or *skipped*; when all are skipped, the floor is *raised* and the space is lost.
//!
//! A move that fails returns a span: the failure follows from the state of those sections alone.

use super::index::Index;
use super::{Puzzle, Tile};
use crate::solve::item::Span;
use crate::solve::random::mix;

pub type Conflict = Span;

/// The lowest offset still open to a tile, and whether something holds it up there.
/// At one offset, resting orders after floating, so a perch only ever rises.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Perch(u64);

impl Perch {
    const PLACED: Self = Self(u64::MAX);

    pub fn resting(offset: u64) -> Self {
        Self(2 * offset + 1)
    }

    fn floating(offset: u64) -> Self {
        Self(2 * offset)
    }

    fn offset(self) -> u64 {
        self.0 / 2
    }

    fn rests(self) -> bool {
        self.0 % 2 == 1
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Place(usize),
    Skip,
    Raise,
}

/// A move that has been made.
#[derive(Clone, Copy)]
pub struct Move {
    pub action: Action,
    /// The sections that it changed.
    pub span: Span,
    /// The sections whose state justified it.
    pub reason: Span,
    floor: u64,
    trail: usize,
}

pub struct Skyline<'a> {
    tiles: &'a [Tile],
    pub index: &'a Index,
    has_links: bool,

    // By tile.
    pub spans: Vec<Span>,
    pub sizes: Vec<u64>,
    /// Whether any offset under the ceiling will do. Most tiles are like this, and take short cuts.
    plain: Vec<bool>,
    pub perches: Vec<Perch>,
    pub offsets: Vec<u64>,

    // By section.
    pub floors: Vec<u64>,
    /// The ceiling less the unplaced bytes. Some unplaced tile must be able to start this low.
    pub rooms: Vec<i64>,
    /// The tile that last could. It needs no undoing, because undoing only lowers perches.
    witnesses: Vec<u32>,
    pub unplaced: Vec<u32>,
    /// Digests the unplaced tiles, and the perches of those that start here and float.
    digests: Vec<u64>,
    /// The unplaced tiles that also live in the section before.
    pub crossing: Vec<u32>,

    moves: Vec<Move>,
    trail: Vec<(u32, Perch)>,
    /// The section where the latest conflict showed.
    pub culprit: usize,
    pub steps: usize,
}

impl<'a> Skyline<'a> {
    pub fn new(puzzle: &'a Puzzle, index: &'a Index) -> Self {
        let &Puzzle { ref tiles, sections, floor, ceiling, unit } = puzzle;
        let has_links = tiles.iter().any(|tile| !tile.links.is_empty());
        let is_plain = |tile: &Tile| {
            !has_links
                && tile.barred.is_empty()
                && unit.is_multiple_of(tile.alignment)
                && tile.highest + tile.size == ceiling
        };
        let mut skyline = Self {
            tiles,
            index,
            has_links,
            spans: tiles.iter().map(|tile| tile.span).collect(),
            sizes: tiles.iter().map(|tile| tile.size).collect(),
            plain: tiles.iter().map(is_plain).collect(),
            perches: tiles.iter().map(|tile| Perch::resting(tile.next_offset(floor))).collect(),
            offsets: vec![0; tiles.len()],
            floors: vec![floor; sections],
            rooms: vec![ceiling as i64; sections],
            witnesses: (0..sections)
                .map(|section| index.covering(section).next().unwrap_or(0) as u32)
                .collect(),
            digests: vec![0; sections],
            unplaced: vec![0; sections],
            crossing: vec![0; sections + 1],
            moves: Vec::new(),
            trail: Vec::new(),
            culprit: 0,
            steps: 0,
        };
        (0..tiles.len()).for_each(|tile| skyline.count(tile, 1));
        skyline
    }

    /// Whether the puzzle survives a first look.
    pub fn is_open(&mut self) -> bool {
        self.tiles.iter().zip(&self.perches).all(|(tile, perch)| perch.offset() <= tile.highest)
            && self.check(Span::new(0, self.floors.len())).is_ok()
    }

    pub fn is_placed(&self, tile: usize) -> bool {
        self.perches[tile] == Perch::PLACED
    }

    /// Whether a section is in one level run with the section before.
    pub fn continues_level(&self, section: usize) -> bool {
        self.crossing[section] > 0 && self.floors[section] == self.floors[section - 1]
    }

    /// Stands for all that a conflict can depend on in a section.
    pub fn digest(&self, section: usize) -> u64 {
        let floor = if self.unplaced[section] > 0 { self.floors[section] } else { 0 };
        mix(self.digests[section] ^ floor.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(section as u64))
    }

    /// The floors on either side of a span. Where no unplaced tile crosses, the wall has no top.
    pub fn walls(&self, span: Span) -> [u64; 2] {
        let (start, end) = (span.start as usize, span.end as usize);
        [
            if self.crossing[start] > 0 { self.floors[start - 1] } else { u64::MAX },
            if self.crossing[end] > 0 { self.floors[end] } else { u64::MAX },
        ]
    }

    /// Puts a tile on the floor of its valley, and so all that it meets above it.
    pub fn place(&mut self, tile: usize) -> Result<(), Conflict> {
        let (span, floor) = (self.spans[tile], self.perches[tile].offset());
        self.begin(Action::Place(tile), span, span, floor);
        self.set(tile, Perch::PLACED);
        self.offsets[tile] = floor;
        self.count(tile, -1);
        let top = floor + self.sizes[tile];
        let lowest_link = self.tiles[tile].links.iter().map(|link| floor + link.above).min();
        self.floors[span.range()].fill(lowest_link.unwrap_or(top));

        let mut changed = span;
        self.index.meeting(span).try_for_each(|other| {
            self.steps += 1;
            let old = self.perches[other];
            let new = if old == Perch::PLACED {
                return Ok(());
            } else if !self.plain[other] {
                self.steps += self.tiles[other].barred.len() / 2;
                let offset = self.tiles[other].next_offset(floor + self.tiles[tile].clearance(other));
                if offset > self.tiles[other].highest {
                    self.culprit = self.spans[other].clip(span).start as usize;
                    return Err(span);
                }
                Perch::resting(offset)
            } else if !old.rests() && self.spans[other] == span && self.plain[tile] {
                // These two could swap, and the other way up has already failed.
                Perch::floating(top + 1)
            } else {
                Perch::resting(top)
            };
            if new > old {
                self.set(other, new);
                changed = changed.hull(self.spans[other]);
            }
            Ok(())
        })?;
        self.check(changed)
    }

    /// Rules out the floor for a tile, because of a conflict in `reason`. It must rest on another.
    pub fn skip(&mut self, tile: usize, reason: Span) -> Result<(), Conflict> {
        let (span, perch) = (self.spans[tile], self.perches[tile]);
        self.begin(Action::Skip, span, reason, perch.offset());
        let mut thinnest = u64::MAX;
        self.index.meeting(span).for_each(|other| {
            self.steps += 1;
            if other != tile && self.perches[other] != Perch::PLACED {
                let clearance =
                    if self.has_links { self.tiles[other].clearance(tile) } else { self.sizes[other] };
                thinnest = thinnest.min(clearance);
            }
        });
        let lowest = perch.offset().saturating_add(thinnest);
        if lowest > self.tiles[tile].highest {
            return Err(span);
        }
        // Identical tiles would fail in the same way.
        for other in self.index.starting_in(Span { end: span.start + 1, ..span }) {
            let same = (self.spans[other], self.sizes[other], self.perches[other])
                == (span, self.sizes[tile], perch);
            if other == tile || (same && self.plain[tile] && self.plain[other]) {
                self.set(other, Perch::floating(lowest));
            }
        }
        self.check(span)
    }

    /// Lifts the floor of a valley, on which nothing can be placed, to where something can.
    pub fn raise(&mut self, valley: Span) -> Result<(), Conflict> {
        let floor = self.floors[valley.start as usize];
        let [left, right] = self.walls(valley);
        let reason = Span {
            start: valley.start - u32::from(left != u64::MAX),
            end: valley.end + u32::from(right != u64::MAX),
        };
        let (mut level, mut lowest_top) = (left.min(right), u64::MAX);
        let tiles = self.index.starting_in(valley);
        self.steps += 2 * tiles.len();
        for tile in tiles.clone() {
            let perch = self.perches[tile];
            if perch != Perch::PLACED && self.spans[tile].end <= valley.end {
                level = if perch.rests() { level.min(perch.offset()) } else { level };
                let lowest = if self.plain[tile] { floor } else { self.tiles[tile].next_offset(floor) };
                lowest_top = lowest_top.min(lowest + self.sizes[tile]);
            }
        }
        self.culprit = valley.start as usize;
        // If a skipped tile would fit in the lost space, the plan with it there was no worse.
        if level == u64::MAX || (lowest_top <= level && !self.has_links) {
            return Err(reason);
        }
        self.begin(Action::Raise, valley, reason, floor);
        self.floors[valley.range()].fill(level);
        for tile in tiles {
            if self.perches[tile] < Perch::floating(level) {
                if level > self.tiles[tile].highest {
                    return Err(reason);
                }
                self.set(tile, Perch::floating(level));
            }
        }
        self.check(valley)
    }

    /// Takes back the latest move, if there is one.
    pub fn undo(&mut self) -> Option<Move> {
        let last = self.moves.pop()?;
        self.steps += self.trail.len() - last.trail;
        for at in (last.trail..self.trail.len()).rev() {
            let (tile, perch) = self.trail[at];
            self.put(tile as usize, perch);
        }
        self.trail.truncate(last.trail);
        self.floors[last.span.range()].fill(last.floor);
        if let Action::Place(tile) = last.action {
            self.count(tile, 1);
        }
        Some(last)
    }

    fn begin(&mut self, action: Action, span: Span, reason: Span, floor: u64) {
        self.moves.push(Move { action, span, reason, floor, trail: self.trail.len() });
    }

    fn set(&mut self, tile: usize, perch: Perch) {
        self.trail.push((tile as u32, self.perches[tile]));
        self.put(tile, perch);
    }

    fn put(&mut self, tile: usize, perch: Perch) {
        // A resting perch follows from the floors, unless a link lowered it.
        for perch in [self.perches[tile], perch] {
            if !perch.rests() || self.has_links {
                self.digests[self.spans[tile].start as usize] ^= mix(perch.0 ^ name(tile));
            }
        }
        self.perches[tile] = perch;
    }

    /// Counts a tile in to the unplaced ones, or out of them.
    fn count(&mut self, tile: usize, sign: i32) {
        let (span, size) = (self.spans[tile], self.sizes[tile]);
        self.digests[span.range()].iter_mut().for_each(|digest| *digest ^= name(tile));
        let add = |count: &mut u32| *count = count.wrapping_add_signed(sign);
        self.unplaced[span.range()].iter_mut().for_each(add);
        self.crossing[span.range()][1..].iter_mut().for_each(add);
        self.rooms[span.range()].iter_mut().for_each(|room| *room -= i64::from(sign) * size as i64);
        for link in &self.tiles[tile].links {
            let shared = i64::from(sign) * (size - link.above).min(self.sizes[link.other]) as i64;
            self.rooms[span.clip(self.spans[link.other]).range()].iter_mut().for_each(|room| *room += shared);
        }
        self.steps += span.len() as usize / 2;
    }

    /// Checks that each section's unplaced tiles, stacked from the lowest perch, stay under the ceiling.
    fn check(&mut self, span: Span) -> Result<(), Conflict> {
        self.steps += span.len() as usize;
        for section in span.range() {
            let fits = |perch: Perch| perch.offset() as i64 <= self.rooms[section];
            if self.unplaced[section] == 0 || fits(self.perches[self.witnesses[section] as usize]) {
                continue;
            }
            let tiles = self.index.covering(section);
            self.steps += tiles.len();
            match tiles.min_by_key(|&tile| self.perches[tile]).filter(|&tile| fits(self.perches[tile])) {
                Some(lowest) => self.witnesses[section] = lowest as u32,
                None => return Err(self.explain(section)),
            }
        }
        Ok(())
    }

    /// A short span that shows, for each unplaced tile of an overfull section, a floor too high.
    fn explain(&mut self, section: usize) -> Conflict {
        self.culprit = section;
        let at = |section: usize| Span::new(section, section + 1);
        let tiles = self.index.covering(section);
        let spans =
            tiles.clone().filter(|&tile| self.perches[tile] != Perch::PLACED).map(|tile| self.spans[tile]);
        let reach = spans.clone().fold(at(section), Span::hull);
        let too_high = |other: &usize| self.floors[*other] as i64 > self.rooms[section];
        let left = (reach.start as usize..=section).rev().find(too_high).map(at);
        let right = (section..reach.end as usize).find(too_high).map(at);

        let evidence = |span: Span| match [left, right].map(|wall| wall.filter(|&wall| span.contains(wall))) {
            [Some(_), Some(_)] => None,
            [Some(wall), None] | [None, Some(wall)] => Some(wall),
            [None, None] => Some(span),
        };
        let mut conflict = spans.filter_map(evidence).fold(at(section), Span::hull);
        // The tiles that reach both walls are content with either.
        if let (Some(left), Some(right)) = (left, right)
            && !(conflict.contains(left) || conflict.contains(right))
        {
            let [left, right] = [left, right].map(|wall| conflict.hull(wall));
            conflict = if left.len() < right.len() { left } else { right };
        }
        self.steps += 2 * tiles.len() + reach.len() as usize / 2;
        conflict
    }
}

/// A tile's mark in digests.
fn name(tile: usize) -> u64 {
    mix(!(tile as u64))
}
