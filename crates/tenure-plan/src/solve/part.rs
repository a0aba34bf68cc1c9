//! A piece of the problem that can be solved on its own.

use super::budget::Budget;
use super::item::{Item, Span};

const CHUNK: usize = 64;

/// Items that meet no others but those beneath `base`. Their offsets count from there.
pub struct Part<'a> {
    /// By start, which counts from 0.
    pub items: &'a [Item],
    pub base: u64,
    pub sections: usize,
    /// Divides every offset.
    pub unit: u64,
    /// The hull of each chunk of items.
    chunks: Vec<Span>,
}

impl<'a> Part<'a> {
    pub fn new(items: &'a mut [Item], base: u64, unit: u64) -> Self {
        let origin = items[0].span.start;
        for item in &mut *items {
            item.span = item.span.since(origin);
            for piece in item.rules.iter_mut().flat_map(|rules| &mut rules.pieces) {
                piece.span = piece.span.since(origin);
            }
        }
        let hull = |chunk: &[Item]| chunk.iter().fold(chunk[0].span, |hull, item| hull.hull(item.span));
        let chunks: Vec<_> = items.chunks(CHUNK).map(hull).collect();
        let sections = chunks.iter().fold(0, |end, chunk| chunk.end.max(end)) as usize;
        Self { items, base, sections, unit, chunks }
    }

    pub fn span(&self) -> Span {
        Span::new(0, self.sections)
    }

    /// The sections from `before` earlier than `centre` to `after` later.
    pub fn around(&self, centre: usize, before: usize, after: usize) -> Span {
        Span::new(centre.saturating_sub(before), self.sections.min(centre + after + 1))
    }

    /// The end of the highest item, counted from the base.
    pub fn height(&self, offsets: &[u64]) -> u64 {
        self.items.iter().zip(offsets).map(|(item, offset)| offset + item.size).max().unwrap_or(0)
    }

    /// The indices of the items that meet a span, in order.
    pub fn meeting(&self, span: Span, budget: &mut Budget) -> Vec<usize> {
        let mut found = Vec::new();
        budget.spend(self.chunks.len() / 2);
        for (chunk, _) in self.chunks.iter().enumerate().filter(|(_, hull)| hull.meets(span)) {
            let indices = chunk * CHUNK..self.items.len().min((chunk + 1) * CHUNK);
            budget.spend(indices.len());
            found.extend(indices.filter(|&index| self.items[index].span.meets(span)));
        }
        found
    }
}
