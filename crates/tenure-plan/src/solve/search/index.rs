//! Which tiles live when.

use std::ops::Range;

use super::Puzzle;
use crate::solve::item::Span;

pub struct Index {
    /// The tiles of each section in turn; `covers[s]` is where those of section `s` begin.
    tiles: Vec<u32>,
    covers: Vec<u32>,
    /// For each section, how many tiles start before it.
    earlier: Vec<u32>,
}

impl Index {
    pub fn new(puzzle: &Puzzle) -> Self {
        let mut index = Self { tiles: Vec::new(), covers: vec![0], earlier: vec![0] };
        let (mut live, mut next) = (Vec::new(), 0);
        for section in 0..puzzle.sections as u32 {
            live.retain(|&tile: &u32| puzzle.tiles[tile as usize].span.end > section);
            while puzzle.tiles.get(next as usize).is_some_and(|tile| tile.span.start == section) {
                live.push(next);
                next += 1;
            }
            index.tiles.extend(&live);
            index.covers.push(index.tiles.len() as u32);
            index.earlier.push(next);
        }
        index
    }

    pub fn covering(&self, section: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        let range = self.covers[section] as usize..self.covers[section + 1] as usize;
        self.tiles[range].iter().map(|&tile| tile as usize)
    }

    pub fn starting_in(&self, span: Span) -> Range<usize> {
        self.earlier[span.start as usize] as usize..self.earlier[span.end as usize] as usize
    }

    pub fn meeting(&self, span: Span) -> impl Iterator<Item = usize> {
        self.covering(span.start as usize).chain(self.starting_in(Span { start: span.start + 1, ..span }))
    }
}
