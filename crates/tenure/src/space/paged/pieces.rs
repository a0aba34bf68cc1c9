//! Mappings of several pages, for a back end on which each mapping has a fixed cost.
//!
//! Such a *piece* is released only whole, so one live block keeps all of it. Pieces therefore serve while
//! the pool grows with room to spare, and single pages near a limit.

use std::collections::BTreeMap;
use std::ops::Range;

/// Growth is rounded up until mappings are this large on average, as those of PyTorch's expandable
/// segments are.
const AVERAGE: usize = 20 << 20;
/// Large blocks get pieces of one to two times this, which spares most small ones the rounding. No growth
/// is rounded up further.
const PIECE: usize = 32 << 20;
/// Nor is it rounded up beyond this share of the pool, so that a small pool stays small.
const MOST_ROUNDING_SHARE: usize = 8;
/// Pieces take at most this share of a limit. The rest can move, so that holes cost almost nothing.
const LIMIT_SHARE: usize = 4;

#[derive(Default)]
pub(super) struct Pieces {
    /// From each one's start to its end.
    all: BTreeMap<usize, usize>,
    bytes: usize,
    /// What the back end last could not provide in all. It counts as a limit.
    capacity: Option<usize>,
}

impl Pieces {
    /// Whether a pool may map pieces as it grows to `committed` bytes.
    pub fn have_room(&self, committed: usize, limit: usize) -> bool {
        committed.max(PIECE) <= self.capacity.unwrap_or(usize::MAX).min(limit) / LIMIT_SHARE
    }

    pub fn note_shortage(&mut self, capacity: usize) {
        self.capacity = Some(capacity);
    }

    /// A shortage has passed once the pool holds more than it was refused.
    pub fn note_growth(&mut self, committed: usize) {
        self.capacity.take_if(|capacity| committed > *capacity + PIECE);
    }

    /// The least that a pool with `committed` bytes should grow by.
    pub fn least_growth(&self, committed: usize, page: usize) -> usize {
        let mappings = self.all.len() + (committed - self.bytes) / page;
        let wanted = ((mappings + 1) * AVERAGE).saturating_sub(committed);
        wanted.min(PIECE).min(committed / MOST_ROUNDING_SHARE) / page * page
    }

    /// The size of the pieces for some new pages. They are about equal.
    pub fn size_for(bytes: usize, page: usize) -> usize {
        bytes.div_ceil((bytes / PIECE).max(1)).next_multiple_of(page)
    }

    /// Notes that a range was committed in pieces of a size, and a last one that may be smaller.
    pub fn add(&mut self, range: Range<usize>, size: usize, page: usize) {
        for start in range.clone().step_by(size) {
            let end = range.end.min(start + size);
            if end - start > page {
                self.all.insert(start, end);
                self.bytes += end - start;
            }
        }
    }

    /// Those in a range of whole mappings.
    pub fn within(&self, range: Range<usize>) -> Vec<Range<usize>> {
        self.all.range(range).map(|(&start, &end)| start..end).collect()
    }

    pub fn remove(&mut self, range: Range<usize>) {
        if self.overlap(&range) {
            self.bytes -=
                self.all.extract_if(range, |_, _| true).map(|(start, end)| end - start).sum::<usize>();
        }
    }

    /// Whether a range of whole mappings has any piece.
    pub fn overlap(&self, range: &Range<usize>) -> bool {
        !range.is_empty() && self.all.range(range.clone()).next().is_some()
    }

    /// The piece that an address lies strictly inside.
    fn around(&self, address: usize) -> Option<Range<usize>> {
        self.all.range(..address).next_back().map(|(&start, &end)| start..end).filter(|it| it.end > address)
    }

    /// The whole mappings in a range of whole pages.
    pub fn inward(&self, range: Range<usize>) -> Range<usize> {
        self.around(range.start).map_or(range.start, |piece| piece.end)
            ..self.around(range.end).map_or(range.end, |piece| piece.start)
    }

    /// The last whole mappings of such a range: as few as make up `bytes`, or else all.
    pub fn tail(&self, range: Range<usize>, bytes: usize) -> Range<usize> {
        let whole = self.inward(range);
        let start = whole.end - bytes.min(whole.len());
        self.around(start).map_or(start, |piece| piece.start)..whole.end
    }
}
