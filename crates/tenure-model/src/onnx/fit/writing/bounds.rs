//! [`Cut`]'s arithmetic as nodes, so that it holds for the sizes that the model is run at.

use std::collections::{BTreeMap, BTreeSet};

use super::arithmetic::{list, number};
use super::scopes::{OPEN_END, Scopes};
use crate::graph::TensorId;
use crate::onnx::fit::analysis::Source;
use crate::onnx::size::Size;
use crate::splitting::{Body, Cut, Network, Span};

/// How a cut divides the tensors of one run. Its numbers are computed once, in the top scope.
pub struct Ruler {
    /// How many units there are, if every rule holds.
    units: Size,
    turns: Size,
    /// The units in a turn, and those that it leaves to the others.
    own: Size,
    others: Size,
    /// A number that is zero if every rule holds, unless they always do. If not, the loop has one turn,
    /// whose pieces are the whole tensors.
    violation: Option<String>,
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
        // No size here follows from a root that is made later.
        let is_made = |&tensor: &TensorId| {
            !source.facts.tensors[tensor].is_root || scopes.roots.iter().any(|it| it.0 == tensor)
        };
        conditions
            .extend(source.facts.conditions.iter().filter(|it| it.measured().iter().all(is_made)).cloned());
        if is_elastic {
            conditions.extend(sizes().map(|(_, size)| &size - &size / &units * &units));
            conditions.retain(|zero| zero.constant() != Some(0));
        }
        let violation = (!conditions.is_empty()).then(|| {
            scopes.in_top(|scopes| {
                let conditions = list(scopes, source, &Vec::from_iter(conditions));
                let misses = scopes.apply("Abs", &[&conditions]);
                scopes.apply("ReduceSum", &[&misses])
            })
        });
        let turns = ((&units + (cut.units_per_turn - 1)) / cut.units_per_turn).maximum(1);
        let own = ((&units + &turns - 1) / &turns).maximum(1);
        Self { others: (&units - &own).maximum(0), units, turns, own, violation, is_elastic }
    }

    pub fn always_holds(&self) -> bool {
        self.violation.is_none()
    }

    /// The first size where every rule holds, and the second otherwise.
    fn either(&self, scopes: &mut Scopes, source: &Source, split: &Size, whole: &Size) -> String {
        let Some(violation) = &self.violation else { return number(scopes, source, split) };
        scopes.in_top(|scopes| {
            let [split, whole] = [split, whole].map(|size| number(scopes, source, size));
            scopes.if_equal(violation, 0, &split, &whole)
        })
    }

    /// There is always one.
    pub fn turns(&self, scopes: &mut Scopes, source: &Source) -> String {
        self.either(scopes, source, &self.turns, &1.into())
    }

    /// A tensor's rows for each unit.
    fn rate(&self, source: &Source, tensor: TensorId, span: Span) -> Size {
        if self.is_elastic { &source.sizes(tensor)[span.axis] / &self.units } else { span.rate.into() }
    }

    /// The rows by which a piece moves in a turn, and the rows that it lacks.
    pub fn strides(&self, scopes: &mut Scopes, source: &Source, tensor: TensorId, span: Span) -> [String; 2] {
        let step =
            self.either(scopes, source, &(&self.own * self.rate(source, tensor, span)).maximum(1), &1.into());
        [step, self.either(scopes, source, &self.lacking(source, tensor, span), &0.into())]
    }

    fn lacking(&self, source: &Source, tensor: TensorId, span: Span) -> Size {
        (&self.others * self.rate(source, tensor, span) - (span.halo[0] + span.halo[1])).maximum(0)
    }
}

/// Where a turn lies along one cut. Every turn has the same shapes: pieces at the ends are moved inward.
pub struct Position {
    pub ruler: Ruler,
    /// The units before this turn's.
    before: String,
}

impl Position {
    pub fn new(scopes: &mut Scopes, source: &Source, ruler: Ruler, turn: &str) -> Self {
        let [own, others] = [&ruler.own, &ruler.others].map(|units| number(scopes, source, units));
        let before = scopes.apply("Mul", &[turn, &own]);
        Self { before: scopes.minimum(&before, &others), ruler }
    }

    /// The rows that a piece lacks at the front. In the first turn there are none.
    fn front(&self, scopes: &mut Scopes, source: &Source, tensor: TensorId, span: Span) -> String {
        let rate = number(scopes, source, &self.ruler.rate(source, tensor, span));
        let own = scopes.apply("Mul", &[&self.before, &rate]);
        if span.halo == [0; 2] {
            return own;
        }
        let (front, lacking) =
            (scopes.linear(&own, 1, -span.halo[0], 1), self.ruler.lacking(source, tensor, span));
        let (front, lacking) = (scopes.if_positive(&front, &front, 0), number(scopes, source, &lacking));
        scopes.minimum(&front, &lacking)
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
        let (own, outer) = (
            self.front(scopes, source, tensor, to),
            from.map(|from| self.front(scopes, source, tensor, from)),
        );
        let start = outer.map_or(own.clone(), |outer| scopes.apply("Sub", &[&own, &outer]));
        let count = &source.sizes(tensor)[to.axis] - self.ruler.lacking(source, tensor, to);
        let count = self.ruler.either(scopes, source, &count, &OPEN_END.into());
        let end = scopes.apply("Add", &[&start, &count]);
        Some([start, end])
    }
}
