//! A range of steps, sorted into those before, in and after one loop.

use std::collections::HashSet;
use std::ops::Range;

use super::body::{Action, Body, Operand};
use super::network::{Network, Step};
use super::reach::{self, Role};
use crate::graph::Dim;

#[derive(Clone, Debug)]
pub struct Stage {
    pub range: Range<usize>,
    pub before: Vec<usize>,
    pub body: Body,
    pub after: Vec<usize>,
    /// By cut.
    pub units: Vec<Dim>,
}

impl Stage {
    /// `roles` are those of the steps before `end`, the last first. `last_reads` is by tensor.
    pub fn new(network: &Network, last_reads: &[usize], end: usize, roles: &[Role]) -> Option<Self> {
        let stage = Self::with_roles(network, last_reads, end, roles)?;
        let wider = (!stage.after.is_empty()).then(|| reach::with_branches(network, end, roles)).flatten();
        let wider = wider.and_then(|roles| Self::with_roles(network, last_reads, end, &roles));
        let kept = |stage: &Self| stage.body.results().map(|piece| network.charge(piece.tensor)).sum::<u64>();
        Some(wider.filter(|wider| kept(wider) < kept(&stage)).unwrap_or(stage))
    }

    fn with_roles(network: &Network, last_reads: &[usize], end: usize, roles: &[Role]) -> Option<Self> {
        let range = end - roles.len()..end;
        let (mut before, mut members, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for (step, role) in range.clone().zip(roles.iter().rev()) {
            match role {
                Role::Before => before.push(step),
                Role::Member(frames) => members.push((step, &frames[..])),
                Role::After => after.push(step),
            }
        }
        let read_after: HashSet<_> =
            after.iter().flat_map(|&step| network.steps[step].inputs.iter().flatten()).collect();
        let body =
            Body::new(network, &members, |tensor| last_reads[tensor] >= end || read_after.contains(&tensor))?;
        let units = (0..members[0].1.len()).map(|cut| units(network, &body, cut)).collect::<Option<_>>()?;
        Some(Self { range, before, body, after, units })
    }

    /// The loop as one step, which reads and writes whole tensors.
    pub fn as_step(&self) -> Step {
        let mut inputs: Vec<_> =
            self.body.actions.iter().flat_map(Action::reads).filter_map(Operand::whole).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let outputs = self.body.results().map(|piece| piece.tensor).collect();
        Step { inputs: inputs.into_iter().map(Some).collect(), outputs, ..Step::default() }
    }
}

/// How many units every piece can move by. `None` if that is too few, or if halos would be counted
/// in rows that change with the inputs' sizes.
fn units(network: &Network, body: &Body, cut: usize) -> Option<Dim> {
    // A loop with no result is no loop.
    body.results().next()?;
    if body.is_elastic(network, cut) && !body.is_proportional(network, cut) {
        return None;
    }
    let limits = body.limits(network, cut).into_iter();
    let units = limits.map(|(tensor, span, spare)| (network.size(tensor, span.axis) + spare) / span.rate);
    units.min().filter(|&units| units > 1)
}
