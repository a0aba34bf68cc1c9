//! Arithmetic on ranges of addresses. Every unit is a power of two.

use std::ops::Range;

#[inline]
pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The whole units inside a range; empty if there are none.
#[inline]
pub(super) fn inward(range: &Range<usize>, unit: usize) -> Range<usize> {
    (range.start + unit - 1) & !(unit - 1)..range.end & !(unit - 1)
}

/// The units that a range touches.
pub(super) fn outward(range: &Range<usize>, unit: usize) -> Range<usize> {
    range.start & !(unit - 1)..(range.end + unit - 1) & !(unit - 1)
}

/// The whole units of a range that lie before `keep`, or else after it.
pub(super) fn outside(range: &Range<usize>, keep: &Range<usize>, unit: usize) -> Range<usize> {
    let before = inward(&(range.start..range.end.min(keep.start)), unit);
    if before.is_empty() { inward(&(range.start.max(keep.end)..range.end), unit) } else { before }
}

/// The same as [`inward`], without the unit that the range starts in.
pub(super) fn interior(range: &Range<usize>, unit: usize) -> Range<usize> {
    inward(&(range.start + 1..range.end), unit)
}
