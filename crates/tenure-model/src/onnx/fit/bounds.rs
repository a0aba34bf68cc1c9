//! [`Cut`]'s arithmetic as nodes, so that it holds for the sizes that the model is run at.

use super::scopes::{OPEN_END, Scopes};
use crate::graph::Dim;
use crate::splitting::{Cut, Span};

/// Where a turn lies along one cut.
pub struct Position {
    units_per_turn: Dim,
    /// The units before this turn's, and after. The second is not positive in the last turn.
    before: String,
    after: String,
    /// No piece has a halo, and no tensor has rows beyond its whole units.
    pub is_proportional: bool,
}

/// The number of units when an axis that had `fitted` rows has `size`.
pub fn units(scopes: &mut Scopes, cut: Cut, span: Span, size: &str, fitted: Dim) -> String {
    scopes.linear(size, 1, cut.units * span.rate - fitted, span.rate)
}

/// There is always one.
pub fn turns(scopes: &mut Scopes, cut: Cut, units: &str) -> String {
    let turns = scopes.linear(units, 1, cut.units_per_turn - 1, cut.units_per_turn);
    let turns = scopes.if_positive(&turns, &turns, 1);
    scopes.scalar(&turns)
}

impl Position {
    pub fn new(scopes: &mut Scopes, cut: Cut, turn: &str, units: &str, is_proportional: bool) -> Self {
        let each = scopes.ints(&[cut.units_per_turn]);
        let before = scopes.apply("Mul", &[turn, &each]);
        let after = if is_proportional {
            String::new()
        } else {
            let left = scopes.apply("Sub", &[units, &before]);
            scopes.apply("Sub", &[&left, &each])
        };
        Self { units_per_turn: cut.units_per_turn, before, after, is_proportional }
    }

    /// The rows that a piece lacks at the front, or at the back.
    fn missing(&self, scopes: &mut Scopes, span: Span, end: usize) -> String {
        let rows = scopes.linear([&self.before, &self.after][end], span.rate, -span.halo[end], 1);
        scopes.if_positive(&rows, &rows, 0)
    }

    /// The start and end of the slice that takes `to` out of a larger piece, or out of the whole.
    /// `None` if they have the same rows.
    pub fn rows(&self, scopes: &mut Scopes, from: Option<Span>, to: Span) -> Option<[String; 2]> {
        if from == Some(to) {
            return None;
        }
        if self.is_proportional {
            return Some(
                [0, self.units_per_turn * to.rate].map(|plus| scopes.linear(&self.before, to.rate, plus, 1)),
            );
        }
        let [front, back] = [0, 1].map(|end| {
            let (own, outer) =
                (self.missing(scopes, to, end), from.map(|from| self.missing(scopes, from, end)));
            outer.map_or(own.clone(), |outer| scopes.apply("Sub", &[&own, &outer]))
        });
        let from_end = scopes.linear(&back, -1, 0, 1);
        Some([front, scopes.if_positive(&back, &from_end, OPEN_END)])
    }

    /// The start and end of the rows that a piece adds to its result.
    pub fn kept(&self, scopes: &mut Scopes, span: Span) -> [String; 2] {
        let (own, outer) = (scopes.linear(&self.before, span.rate, 0, 1), self.missing(scopes, span, 0));
        let start = scopes.apply("Sub", &[&own, &outer]);
        let end = scopes.linear(&start, 1, self.units_per_turn * span.rate, 1);
        [start, scopes.if_positive(&self.after, &end, OPEN_END)]
    }
}
