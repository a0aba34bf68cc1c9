//! The addresses in use, indexed by time, so that no pairs of items are ever stored.
//!
//! Time is cut into blocks. A query reads one merged list for each block that it covers, and the
//! single fragments of only the two blocks at its ends.

use crate::solve::budget::Budget;
use crate::solve::item::{Item, Piece, Span, align_up};

/// The addresses `low..high`, in use for `span`.
#[derive(Clone, Copy)]
struct Fragment {
    low: u64,
    high: u64,
    span: Span,
}

/// Disjoint address ranges in order, with neighbours merged.
#[derive(Default)]
struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    fn insert(&mut self, low: u64, high: u64) {
        let first = self.0.partition_point(|range| range.1 < low);
        let touching = self.0[first..].iter().take_while(|range| range.0 <= high).count();
        if touching == 0 {
            self.0.insert(first, (low, high));
        } else {
            self.0[first] = (low.min(self.0[first].0), high.max(self.0[first + touching - 1].1));
            self.0.drain(first + 1..first + touching);
        }
    }
}

#[derive(Default)]
struct Block {
    span: Span,
    /// In use at some time in the block.
    touched: Ranges,
    /// In use throughout it.
    held: Ranges,
    /// In use for a part of it, by address.
    partial: Vec<Fragment>,
    /// Items with partners, by index. They are in no other list, since a partner may overlap them.
    shared: Vec<(usize, Fragment)>,
}

/// What is left to read of one list that a piece of the item must avoid.
struct Cursor<'a, T> {
    rest: &'a [T],
    piece: Piece,
}

impl<'a, T> Cursor<'a, T> {
    fn next_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<&'a T> {
        let (first, rest) = self.rest.split_first().filter(|(first, _)| wanted(first))?;
        self.rest = rest;
        Some(first)
    }
}

pub struct Occupancy<'a> {
    items: &'a [Item],
    blocks: Vec<Block>,
    block_of: Vec<u32>,
    pub offsets: Vec<u64>,
}

impl<'a> Occupancy<'a> {
    pub const UNPLACED: u64 = u64::MAX;

    pub fn new(items: &'a [Item], sections: usize) -> Self {
        let mut edges = vec![0u32; sections + 1];
        let mut covered = 0;
        for piece in items.iter().flat_map(Item::pieces) {
            edges[piece.span.start as usize] += 1;
            edges[piece.span.end as usize] += 1;
            covered += u64::from(piece.span.len());
        }
        // This balances the blocks that an item covers against the fragments at its ends.
        let most_edges = (16 * (covered / items.len() as u64).isqrt()).max(64) as u32;
        let mut blocks: Vec<Block> = Vec::new();
        let mut inner_edges = most_edges;
        let mut block_of = Vec::with_capacity(sections);
        for (section, &edges) in edges[..sections].iter().enumerate() {
            inner_edges += edges;
            match blocks.last_mut() {
                Some(block) if inner_edges <= most_edges => block.span.end += 1,
                _ => {
                    blocks.push(Block { span: Span::new(section, section + 1), ..Block::default() });
                    inner_edges = 0;
                }
            }
            block_of.push(blocks.len() as u32 - 1);
        }
        Self { items, blocks, block_of, offsets: vec![Self::UNPLACED; items.len()] }
    }

    fn blocks_of(&self, span: Span) -> std::ops::RangeInclusive<usize> {
        self.block_of[span.start as usize] as usize..=self.block_of[span.end as usize - 1] as usize
    }

    pub fn place(&mut self, index: usize, offset: u64) {
        self.offsets[index] = offset;
        let item = &self.items[index];
        for Piece { span, low, high } in item.pieces() {
            let fragment = Fragment { low: offset + low, high: offset + high, span };
            let covered = self.blocks_of(span);
            for block in &mut self.blocks[covered] {
                if !item.partners().is_empty() {
                    block.shared.push((index, fragment));
                    continue;
                }
                block.touched.insert(fragment.low, fragment.high);
                if span.contains(block.span) {
                    block.held.insert(fragment.low, fragment.high);
                } else {
                    let at = block.partial.partition_point(|other| other.low <= fragment.low);
                    block.partial.insert(at, fragment);
                }
            }
        }
    }

    /// The lowest aligned offset, from `from` up, at which the item collides with nothing placed.
    pub fn first_fit(&self, index: usize, from: u64, budget: &mut Budget) -> u64 {
        let item = &self.items[index];
        let (mut merged, mut single, mut forbidden) = (Vec::new(), Vec::new(), Vec::new());
        for piece in item.pieces() {
            for block in &self.blocks[self.blocks_of(piece.span)] {
                if piece.span.contains(block.span) {
                    merged.push(Cursor { rest: &block.touched.0, piece });
                } else {
                    merged.push(Cursor { rest: &block.held.0, piece });
                    single.push(Cursor { rest: &block.partial, piece });
                }
                let others = block.shared.iter().filter(|(_, fragment)| fragment.span.meets(piece.span));
                forbidden.extend(
                    others.map(|&(other, fragment)| self.forbidden_by(index, piece, other, fragment)),
                );
                budget.spend(block.shared.len() + 16);
            }
        }
        forbidden.sort_unstable();

        let mut forbidden = forbidden.into_iter().peekable();
        let mut offset = align_up(from, item.alignment);
        let mut steps = 0;
        loop {
            let before = offset;
            for cursor in &mut merged {
                let piece = cursor.piece;
                while let Some(&(_, high)) = cursor.next_if(|range| range.0 < offset + piece.high) {
                    offset = offset.max(align_up(high.saturating_sub(piece.low), item.alignment));
                    steps += 1;
                }
            }
            for cursor in &mut single {
                let piece = cursor.piece;
                while let Some(fragment) = cursor.next_if(|fragment| fragment.low < offset + piece.high) {
                    let high = if fragment.span.meets(piece.span) { fragment.high } else { 0 };
                    offset = offset.max(align_up(high.saturating_sub(piece.low), item.alignment));
                    steps += 1;
                }
            }
            while let Some((_, end)) = forbidden.next_if(|&(start, _)| start <= offset) {
                offset = offset.max(align_up(end, item.alignment));
            }
            steps += merged.len();
            if offset == before {
                budget.spend(steps);
                return offset;
            }
        }
    }

    /// The offsets of an item at which its piece collides with a fragment of the item `other`.
    fn forbidden_by(&self, index: usize, piece: Piece, other: usize, fragment: Fragment) -> (u64, u64) {
        let (start, end) =
            ((fragment.low + 1).saturating_sub(piece.high), fragment.high.saturating_sub(piece.low));
        match self.items[index].partners().iter().find(|partner| partner.of(index) == other) {
            Some(partner) => {
                let at = self.offsets[other];
                (start.max((at + 1).saturating_sub(partner.above)), end.min(at + partner.below))
            }
            None => (start, end),
        }
    }
}
