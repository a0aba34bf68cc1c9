//! The solvers' view of a buffer: an outermost parent, in compressed time.

use std::ops::Range;

/// A run of sections. A section is a moment at which a maximal set of buffers is live; no other
/// moment can constrain a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn len(self) -> u32 {
        self.end.saturating_sub(self.start)
    }

    pub fn meets(self, other: Self) -> bool {
        (self.start < other.end) & (other.start < self.end)
    }

    pub fn contains(self, other: Self) -> bool {
        (self.start <= other.start) & (other.end <= self.end)
    }

    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn clip(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The same span, counted from section `origin`.
    pub fn since(self, origin: u32) -> Self {
        Self { start: self.start - origin, end: self.end - origin }
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub span: Span,
    pub size: u64,
    /// The size rounded up to the unit that divides every offset. Nothing can lie in the padding.
    pub padded: u64,
    pub alignment: u64,
    /// The index in the problem.
    pub buffer: u32,
    pub rules: Option<Box<Rules>>,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub pin: Option<u64>,
    pub hint: Option<u64>,
    /// What a buffer with gaps really uses. Empty for any other.
    pub pieces: Vec<Piece>,
    pub partners: Vec<Partner>,
}

/// Bytes of an item, counted from its start, that are in use for a span.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub span: Span,
    pub low: u64,
    pub high: u64,
}

/// An item that this one may overlap. The distances are between their starts.
#[derive(Clone, Copy, Debug)]
pub struct Partner {
    /// The partner's position, counted from this item's, so that it holds in any slice of items.
    pub shift: isize,
    /// How far above this item the partner must start, if it is the higher one.
    pub above: u64,
    /// How far below, if it is the lower one.
    pub below: u64,
}

impl Partner {
    pub fn of(&self, index: usize) -> usize {
        index.wrapping_add_signed(self.shift)
    }
}

impl Item {
    pub fn padding(&self) -> u64 {
        self.padded - self.size
    }

    pub fn pin(&self) -> Option<u64> {
        self.rules.as_ref()?.pin
    }

    pub fn hint(&self) -> Option<u64> {
        self.rules.as_ref()?.hint
    }

    pub fn partners(&self) -> &[Partner] {
        self.rules.as_ref().map_or(&[], |rules| &rules.partners)
    }

    pub fn has_gaps(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| !rules.pieces.is_empty())
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        let listed = self.rules.as_ref().map_or(&[][..], |rules| &rules.pieces);
        let whole = listed.is_empty().then_some(Piece { span: self.span, low: 0, high: self.padded });
        listed.iter().copied().chain(whole)
    }
}

pub fn align_up(offset: u64, alignment: u64) -> u64 {
    if alignment.is_power_of_two() {
        (offset + alignment - 1) & !(alignment - 1)
    } else {
        offset.next_multiple_of(alignment)
    }
}

pub fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The least common multiple, or `u64::MAX` if that overflows.
pub fn lcm(a: u64, b: u64) -> u64 {
    (a / gcd(a, b)).saturating_mul(b)
}
