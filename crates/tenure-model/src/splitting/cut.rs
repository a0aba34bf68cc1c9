//! Which rows each turn computes.
//!
//! A cut's axis is divided into *units*, the least that every operator of the stage can move by.
//! Rows are counted from both ends, since an operator whose input is shorter by whole strides pads
//! and rounds exactly as it did.

use std::ops::Range;

use crate::graph::Dim;

/// How a piece of a tensor follows a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub axis: usize,
    /// Rows for each unit.
    pub rate: Dim,
    /// Extra rows at the front and at the back.
    pub halo: [Dim; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub units: Dim,
    pub units_per_turn: Dim,
    /// Every turn has the same shapes: pieces at the ends are moved inward, not shortened.
    pub is_uniform: bool,
}

impl Cut {
    pub fn turns(self) -> Dim {
        (self.units + self.units_per_turn - 1) / self.units_per_turn
    }

    /// The rows of a piece, in a tensor that has `size`.
    pub fn rows(self, Span { rate, halo, .. }: Span, size: Dim, turn: Dim) -> Range<Dim> {
        let (before, others) = (turn * self.units_per_turn, self.units - self.units_per_turn);
        if self.is_uniform {
            let missing = (others * rate - halo[0] - halo[1]).max(0);
            let front = (before.min(others) * rate - halo[0]).clamp(0, missing);
            return front..front + size - missing;
        }
        (before * rate - halo[0]).max(0)..size - ((others - before) * rate - halo[1]).max(0)
    }

    /// The rows of a result that a turn contributes. Only uniform turns' can overlap.
    pub fn kept(self, span: Span, size: Dim, turn: Dim) -> Range<Dim> {
        let rows = self.rows(Span { halo: [0; 2], ..span }, size, turn);
        let is_last = turn + 1 == self.turns();
        if self.is_uniform || is_last {
            rows
        } else {
            rows.start..rows.start + self.units_per_turn * span.rate
        }
    }

    /// The largest piece and the sum of all, as shares of the tensor.
    pub fn shares(self, span: Span, size: Dim) -> (f64, f64) {
        let turns = self.turns();
        let count = |turn| {
            let rows = self.rows(span, size, turn);
            (rows.end - rows.start) as i64 as f64 / size as i64 as f64
        };
        let [first, middle, last] = [0, turns / 2, turns - 1].map(count);
        (first.max(middle).max(last), first + last + middle * (turns - 2) as f64)
    }
}
