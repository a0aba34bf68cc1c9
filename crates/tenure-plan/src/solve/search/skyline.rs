//! The state of the search, its three moves, and their undoing.
//!
//! Buffers are stacked from the bottom up. If any plan exists, so does one in which every buffer rests
//! on another or on the floor, so only those are looked for. A *valley* is a level run of sections
//! with higher walls on both sides. A buffer that lies within a valley is either *placed* on its
//! floor or *skipped*; when all are skipped, the floor is *raised* and the space is lost.
//!
//! A move that fails returns a span: the failure follows from the state of those sections alone.

use super::index::Index;
use super::{ClippedBuffer, Subproblem};
use crate::solve::item::Span;
use crate::solve::random::mix;

pub type Conflict = Span;

/// The lowest offset still open to a buffer. It is *resting* if a placed buffer or the floor supports
/// that offset, and *floating* if it is only a bound. At one offset, resting orders after floating, so
/// the value only ever rises along a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeastOffset(u64);

impl LeastOffset {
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
    buffers: &'a [ClippedBuffer],
    pub index: &'a Index,
    has_links: bool,

    // By buffer.
    pub spans: Vec<Span>,
    pub sizes: Vec<u64>,
    /// Whether any offset under the ceiling will do. Most buffers are like this, and take faster paths.
    unconstrained: Vec<bool>,
    pub least_offsets: Vec<LeastOffset>,
    pub offsets: Vec<u64>,

    // By section.
    pub floors: Vec<u64>,
    /// The ceiling less the unplaced bytes. Some unplaced buffer must be able to start this low.
    pub start_limits: Vec<i64>,
    /// The buffer that last met the start limit, watched like a literal in a SAT solver. Backtracking
    /// only lowers least offsets, so it leaves this alone.
    watches: Vec<u32>,
    pub unplaced: Vec<u32>,
    /// A Zobrist hash of the unplaced buffers, and of the least offsets of those that start here and float.
    hashes: Vec<u64>,
    /// The unplaced buffers that also live in the section before.
    pub crossing: Vec<u32>,

    moves: Vec<Move>,
    trail: Vec<(u32, LeastOffset)>,
    /// The section where the latest conflict was found.
    pub conflict_section: usize,
    pub steps: usize,
}

impl<'a> Skyline<'a> {
    pub fn new(subproblem: &'a Subproblem, index: &'a Index) -> Self {
        let &Subproblem { ref buffers, sections, floor, ceiling, unit } = subproblem;
        let has_links = buffers.iter().any(|buffer| !buffer.links.is_empty());
        let is_unconstrained = |buffer: &ClippedBuffer| {
            !has_links
                && buffer.forbidden.is_empty()
                && unit.is_multiple_of(buffer.alignment)
                && buffer.highest + buffer.size == ceiling
        };
        let mut skyline = Self {
            buffers,
            index,
            has_links,
            spans: buffers.iter().map(|buffer| buffer.span).collect(),
            sizes: buffers.iter().map(|buffer| buffer.size).collect(),
            unconstrained: buffers.iter().map(is_unconstrained).collect(),
            least_offsets: buffers
                .iter()
                .map(|buffer| LeastOffset::resting(buffer.next_offset(floor)))
                .collect(),
            offsets: vec![0; buffers.len()],
            floors: vec![floor; sections],
            start_limits: vec![ceiling as i64; sections],
            watches: (0..sections)
                .map(|section| index.covering(section).next().unwrap_or(0) as u32)
                .collect(),
            hashes: vec![0; sections],
            unplaced: vec![0; sections],
            crossing: vec![0; sections + 1],
            moves: Vec::new(),
            trail: Vec::new(),
            conflict_section: 0,
            steps: 0,
        };
        for buffer in 0..buffers.len() {
            skyline.count(buffer, 1);
        }
        skyline
    }

    /// False if the bounds rule out every plan before any move is made.
    pub fn passes_root_check(&mut self) -> bool {
        self.buffers
            .iter()
            .zip(&self.least_offsets)
            .all(|(buffer, least_offset)| least_offset.offset() <= buffer.highest)
            && self.check(Span::new(0, self.floors.len())).is_ok()
    }

    pub fn is_placed(&self, buffer: usize) -> bool {
        self.least_offsets[buffer] == LeastOffset::PLACED
    }

    /// Whether a section is in one level run with the section before.
    pub fn continues_level(&self, section: usize) -> bool {
        self.crossing[section] > 0 && self.floors[section] == self.floors[section - 1]
    }

    /// A hash of all that a conflict can depend on in a section.
    pub fn hash(&self, section: usize) -> u64 {
        let floor = if self.unplaced[section] > 0 { self.floors[section] } else { 0 };
        mix(self.hashes[section] ^ floor.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(section as u64))
    }

    /// The floors on either side of a span. Where no unplaced buffer crosses, the wall has no top.
    pub fn walls(&self, span: Span) -> [u64; 2] {
        let (start, end) = (span.start as usize, span.end as usize);
        [
            if self.crossing[start] > 0 { self.floors[start - 1] } else { u64::MAX },
            if self.crossing[end] > 0 { self.floors[end] } else { u64::MAX },
        ]
    }

    /// Puts a buffer on the floor of its valley, and so all that it meets above it.
    pub fn place(&mut self, buffer: usize) -> Result<(), Conflict> {
        let (span, floor) = (self.spans[buffer], self.least_offsets[buffer].offset());
        self.begin(Action::Place(buffer), span, span, floor);
        self.set(buffer, LeastOffset::PLACED);
        self.offsets[buffer] = floor;
        self.count(buffer, -1);
        let top = floor + self.sizes[buffer];
        let lowest_link = self.buffers[buffer].links.iter().map(|link| floor + link.above).min();
        self.floors[span.range()].fill(lowest_link.unwrap_or(top));

        let mut changed = span;
        self.index.meeting(span).try_for_each(|other| {
            self.steps += 1;
            let old = self.least_offsets[other];
            let new = if old == LeastOffset::PLACED {
                return Ok(());
            } else if !self.unconstrained[other] {
                self.steps += self.buffers[other].forbidden.len() / 2;
                let offset = self.buffers[other].next_offset(floor + self.buffers[buffer].clearance(other));
                if offset > self.buffers[other].highest {
                    self.conflict_section = self.spans[other].clip(span).start as usize;
                    return Err(span);
                }
                LeastOffset::resting(offset)
            } else if !old.rests() && self.spans[other] == span && self.unconstrained[buffer] {
                // Symmetry: these two could swap, and the opposite order has already failed.
                LeastOffset::floating(top + 1)
            } else {
                LeastOffset::resting(top)
            };
            if new > old {
                self.set(other, new);
                changed = changed.hull(self.spans[other]);
            }
            Ok(())
        })?;
        self.check(changed)
    }

    /// Rules out the floor for a buffer, because of a conflict in `reason`. It must rest on another.
    pub fn skip(&mut self, buffer: usize, reason: Span) -> Result<(), Conflict> {
        let (span, least_offset) = (self.spans[buffer], self.least_offsets[buffer]);
        self.begin(Action::Skip, span, reason, least_offset.offset());
        let mut thinnest = u64::MAX;
        self.index.meeting(span).for_each(|other| {
            self.steps += 1;
            if other != buffer && self.least_offsets[other] != LeastOffset::PLACED {
                let clearance =
                    if self.has_links { self.buffers[other].clearance(buffer) } else { self.sizes[other] };
                thinnest = thinnest.min(clearance);
            }
        });
        let lowest = least_offset.offset().saturating_add(thinnest);
        if lowest > self.buffers[buffer].highest {
            return Err(span);
        }
        // Identical buffers would fail in the same way.
        for other in self.index.starting_in(Span { end: span.start + 1, ..span }) {
            let same = (self.spans[other], self.sizes[other], self.least_offsets[other])
                == (span, self.sizes[buffer], least_offset);
            if other == buffer || (same && self.unconstrained[buffer] && self.unconstrained[other]) {
                self.set(other, LeastOffset::floating(lowest));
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
        let buffers = self.index.starting_in(valley);
        self.steps += 2 * buffers.len();
        for buffer in buffers.clone() {
            let least_offset = self.least_offsets[buffer];
            if least_offset != LeastOffset::PLACED && self.spans[buffer].end <= valley.end {
                level = if least_offset.rests() { level.min(least_offset.offset()) } else { level };
                let lowest =
                    if self.unconstrained[buffer] { floor } else { self.buffers[buffer].next_offset(floor) };
                lowest_top = lowest_top.min(lowest + self.sizes[buffer]);
            }
        }
        self.conflict_section = valley.start as usize;
        // Dominance: if a skipped buffer would fit in the lost space, the plan with it there was no worse.
        if level == u64::MAX || (lowest_top <= level && !self.has_links) {
            return Err(reason);
        }
        self.begin(Action::Raise, valley, reason, floor);
        self.floors[valley.range()].fill(level);
        for buffer in buffers {
            if self.least_offsets[buffer] < LeastOffset::floating(level) {
                if level > self.buffers[buffer].highest {
                    return Err(reason);
                }
                self.set(buffer, LeastOffset::floating(level));
            }
        }
        self.check(valley)
    }

    /// Takes back the latest move, if there is one.
    pub fn undo(&mut self) -> Option<Move> {
        let last = self.moves.pop()?;
        self.steps += self.trail.len() - last.trail;
        for at in (last.trail..self.trail.len()).rev() {
            let (buffer, least_offset) = self.trail[at];
            self.put(buffer as usize, least_offset);
        }
        self.trail.truncate(last.trail);
        self.floors[last.span.range()].fill(last.floor);
        if let Action::Place(buffer) = last.action {
            self.count(buffer, 1);
        }
        Some(last)
    }

    fn begin(&mut self, action: Action, span: Span, reason: Span, floor: u64) {
        self.moves.push(Move { action, span, reason, floor, trail: self.trail.len() });
    }

    fn set(&mut self, buffer: usize, least_offset: LeastOffset) {
        self.trail.push((buffer as u32, self.least_offsets[buffer]));
        self.put(buffer, least_offset);
    }

    fn put(&mut self, buffer: usize, least_offset: LeastOffset) {
        // A resting offset follows from the floors, unless a link lowered it.
        for least_offset in [self.least_offsets[buffer], least_offset] {
            if !least_offset.rests() || self.has_links {
                self.hashes[self.spans[buffer].start as usize] ^= mix(least_offset.0 ^ zobrist_key(buffer));
            }
        }
        self.least_offsets[buffer] = least_offset;
    }

    /// Adds a buffer to the totals of unplaced ones if `sign` is 1, and removes it if -1.
    fn count(&mut self, buffer: usize, sign: i32) {
        let (span, size) = (self.spans[buffer], self.sizes[buffer]);
        for hash in &mut self.hashes[span.range()] {
            *hash ^= zobrist_key(buffer);
        }
        for count in &mut self.unplaced[span.range()] {
            *count = count.wrapping_add_signed(sign);
        }
        for count in &mut self.crossing[span.range()][1..] {
            *count = count.wrapping_add_signed(sign);
        }
        for limit in &mut self.start_limits[span.range()] {
            *limit -= i64::from(sign) * size as i64;
        }
        for link in &self.buffers[buffer].links {
            let shared = i64::from(sign) * (size - link.above).min(self.sizes[link.other]) as i64;
            for limit in &mut self.start_limits[span.clip(self.spans[link.other]).range()] {
                *limit += shared;
            }
        }
        self.steps += span.len() as usize / 2;
    }

    /// Checks that in each section some unplaced buffer can start within the start limit.
    fn check(&mut self, span: Span) -> Result<(), Conflict> {
        self.steps += span.len() as usize;
        for section in span.range() {
            let fits = |least_offset: LeastOffset| least_offset.offset() as i64 <= self.start_limits[section];
            if self.unplaced[section] == 0 || fits(self.least_offsets[self.watches[section] as usize]) {
                continue;
            }
            let buffers = self.index.covering(section);
            self.steps += buffers.len();
            match buffers
                .min_by_key(|&buffer| self.least_offsets[buffer])
                .filter(|&buffer| fits(self.least_offsets[buffer]))
            {
                Some(lowest) => self.watches[section] = lowest as u32,
                None => return Err(self.explain(section)),
            }
        }
        Ok(())
    }

    /// The conflict for a section that failed its check: a short span that holds, for each of its
    /// unplaced buffers, the reason why it cannot start low enough.
    fn explain(&mut self, section: usize) -> Conflict {
        self.conflict_section = section;
        let at = |section: usize| Span::new(section, section + 1);
        let buffers = self.index.covering(section);
        let spans = buffers
            .clone()
            .filter(|&buffer| self.least_offsets[buffer] != LeastOffset::PLACED)
            .map(|buffer| self.spans[buffer]);
        let reach = spans.clone().fold(at(section), Span::hull);
        let too_high = |other: &usize| self.floors[*other] as i64 > self.start_limits[section];
        let left = (reach.start as usize..=section).rev().find(too_high).map(at);
        let right = (section..reach.end as usize).find(too_high).map(at);

        let evidence = |span: Span| match [left, right].map(|wall| wall.filter(|&wall| span.contains(wall))) {
            [Some(_), Some(_)] => None,
            [Some(wall), None] | [None, Some(wall)] => Some(wall),
            [None, None] => Some(span),
        };
        let mut conflict = spans.filter_map(evidence).fold(at(section), Span::hull);
        // Either wall explains the buffers that reach both, so add the one that lengthens the span less.
        if let (Some(left), Some(right)) = (left, right)
            && !(conflict.contains(left) || conflict.contains(right))
        {
            let [left, right] = [left, right].map(|wall| conflict.hull(wall));
            conflict = if left.len() < right.len() { left } else { right };
        }
        self.steps += 2 * buffers.len() + reach.len() as usize / 2;
        conflict
    }
}

/// A pseudo-random key for each buffer, combined into the hashes by XOR.
fn zobrist_key(buffer: usize) -> u64 {
    mix(!(buffer as u64))
}
