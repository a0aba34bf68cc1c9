//! A range of steps, sorted into those before, in and after one loop.

use std::collections::HashSet;
use std::ops::Range;

use super::body::{Action, Body, Operand, Piece};
use super::network::{Network, Step};
use super::reach::Role;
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

/// How many units every piece can move by. `None` if that is too few, or might be wrong at another size.
fn units(network: &Network, body: &Body, cut: usize) -> Option<Dim> {
    let symbols = |piece: &Piece| Some(network.symbols(piece.tensor, piece.spans[cut]?.axis));
    // The turns are counted from the sources' size, so no ratio to it may depend on another dimension.
    let common = body.sources().find_map(symbols)?;
    let is_proportional = body.rules(network, cut).all(|(_, rule)| rule.window.is_proportional);
    let follows = |own: u64| own == common || (is_proportional && own & common == common);
    if body.sources().filter_map(symbols).any(|own| own != common)
        || !body.pieces.iter().filter_map(symbols).all(follows)
    {
        return None;
    }
    let within = |piece: &Piece, with_halo: bool| {
        let span = piece.spans[cut]?;
        let halo = if with_halo { span.halo[0].min(span.halo[1]) } else { 0 };
        Some((network.size(piece.tensor, span.axis) + halo) / span.rate)
    };
    let kept = body.results().filter_map(|piece| within(piece, false)).min()?;
    Some(body.pieces.iter().filter_map(|piece| within(piece, true)).fold(kept, Dim::min))
        .filter(|&units| units > 1)
}
