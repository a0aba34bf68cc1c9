//! [`Cut`]'s arithmetic as nodes, so that it holds for the sizes that the model is run at.

use std::collections::{BTreeMap, BTreeSet};

use super::arithmetic::{list, number};
use super::scopes::{OPEN_END, Scopes};
use crate::graph::{Dim, TensorId};
use crate::onnx::fit::analysis::{Size, Source};
use crate::splitting::{Body, Cut, Network, Span};

/// How a cut divides the tensors of one run.
pub struct Ruler {
    units_per_turn: Dim,
    /// How many units there are, if every rule holds.
    units: Size,
    /// A number that is zero if every rule holds, unless they always do. If not, the loop has one turn,
    /// whose pieces are the whole tensors.
    violation: Option<String>,
    pub is_proportional: bool,
    is_elastic: bool,
}

impl Ruler {
    pub fn new(
        scopes: &mut Scopes,
        source: &Source,
        network: &Network,
        body: &Body,
        index: usize,
        cut: Cut,
    ) -> Self {
        let (is_proportional, is_elastic) =
            (body.is_proportional(network, index), body.is_elastic(network, index));
        let limits = body.limits(network, index);
        let sizes = || {
            limits.iter().map(|&(tensor, span, spare)| (span.rate, &source.sizes(tensor)[span.axis] + spare))
        };
        let units = if is_proportional {
            // Any tensor tells, but one whose axis is merged with another.
            sizes().min_by_key(|(rate, size)| (size.degree(), *rate)).map(|(rate, size)| size / rate)
        } else {
            // Of sizes that differ by a constant, the least is known now.
            let mut least = BTreeMap::<_, Size>::new();
            for (rate, size) in sizes() {
                let known = least.entry((rate, &size - size.fitted())).or_insert_with(|| size.clone());
                *known = known.minimum(size);
            }
            least.into_iter().map(|((rate, _), size)| size / rate).reduce(|a, b| a.minimum(b))
        };
        let units = units.unwrap_or_else(|| cut.units.into());
        let of_rules =
            body.rules(network, index).map(|(step, rule)| (network.steps[step].operator, rule.axis));
        let mut conditions: BTreeSet<_> =
            of_rules.flat_map(|key| source.facts.cuttable[&key].conditions.iter().cloned()).collect();
        conditions.extend(source.facts.conditions.iter().cloned());
        if is_elastic {
            conditions.extend(sizes().map(|(_, size)| &size - &size / &units * &units));
            conditions.retain(|zero| zero.constant() != Some(0));
        }
        let violation = (!conditions.is_empty()).then(|| {
            scopes.in_main(|scopes| {
                let conditions = list(scopes, source, &Vec::from_iter(conditions));
                let misses = scopes.apply("Abs", &[&conditions]);
                scopes.apply("ReduceSum", &[&misses])
            })
        });
        Self { units_per_turn: cut.units_per_turn, units, violation, is_proportional, is_elastic }
    }

    /// The first size where every rule holds, and the second otherwise.
    fn either(&self, scopes: &mut Scopes, source: &Source, split: &Size, whole: &Size) -> String {
        let Some(violation) = &self.violation else { return number(scopes, source, split) };
        scopes.in_main(|scopes| {
            let [split, whole] = [split, whole].map(|size| number(scopes, source, size));
            scopes.if_equal(violation, 0, &split, &whole)
        })
    }

    /// There is always one.
    pub fn turns(&self, scopes: &mut Scopes, source: &Source) -> String {
        let turns = ((&self.units + (self.units_per_turn - 1)) / self.units_per_turn).maximum(1);
        let turns = self.either(scopes, source, &turns, &1.into());
        scopes.scalar(&turns)
    }
}

/// Where a turn lies along one cut.
pub struct Position {
    pub ruler: Ruler,
    /// The units before this turn's, and after. The second is not positive in the last turn.
    before: String,
    after: String,
}

impl Position {
    pub fn new(scopes: &mut Scopes, source: &Source, ruler: Ruler, turn: &str) -> Self {
        let each = scopes.ints(&[ruler.units_per_turn]);
        let before = scopes.apply("Mul", &[turn, &each]);
        let after = if ruler.is_proportional {
            String::new()
        } else {
            let after_first = ruler.either(scopes, source, &(&ruler.units - ruler.units_per_turn), &0.into());
            scopes.apply("Sub", &[&after_first, &before])
        };
        Self { ruler, before, after }
    }

    /// The rows that a piece lacks at the front, or at the back.
    fn missing(&self, scopes: &mut Scopes, span: Span, end: usize) -> String {
        let rows = scopes.linear([&self.before, &self.after][end], span.rate, -span.halo[end], 1);
        scopes.if_positive(&rows, &rows, 0)
    }

    /// The start and end of the slice that takes `to` out of a larger piece of a tensor, or out of the
    /// whole. `None` if they have the same rows.
    pub fn rows(
        &self,
        scopes: &mut Scopes,
        source: &Source,
        tensor: TensorId,
        from: Option<Span>,
        to: Span,
    ) -> Option<[String; 2]> {
        if from == Some(to) {
            return None;
        }
        let ruler = &self.ruler;
        if ruler.is_proportional {
            let size = &source.sizes(tensor)[to.axis];
            let rate = if ruler.is_elastic { size / &ruler.units } else { to.rate.into() };
            let (rate, each) = (ruler.either(scopes, source, &rate, size), ruler.units_per_turn);
            let end = scopes.linear(&self.before, 1, each, 1);
            return Some([&self.before, &end].map(|units| scopes.apply("Mul", &[units, &rate])));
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
        let end = scopes.linear(&start, 1, self.ruler.units_per_turn * span.rate, 1);
        [start, scopes.if_positive(&self.after, &end, OPEN_END)]
    }
}
