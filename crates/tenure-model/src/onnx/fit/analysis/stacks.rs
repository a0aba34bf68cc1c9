//! Which of the stages' results stay as the stacks of their pieces.

use std::collections::HashSet;

use super::source::Source;
use crate::graph::{Dim, TensorId, product};
use crate::splitting::{Action, Entry, Network, Operand};

/// Rows of this many elements are worth an index each.
const LONG_ROW: Dim = 32;

/// Whether what lies within one place along an axis is large, or may be.
pub fn has_long_rows(source: &Source, tensor: TensorId, axis: usize) -> bool {
    product(&source.shape(tensor)[axis + 1..]) >= LONG_ROW
        || source.sizes(tensor)[axis + 1..].iter().any(|it| it.constant().is_none())
}

/// Those that only later stages read, and only in pieces.
pub fn stacked(source: &Source, network: &Network, entries: &[Entry]) -> HashSet<TensorId> {
    let (mut results, mut wholes) = (HashSet::new(), HashSet::from_iter(network.outputs.iter().copied()));
    for entry in entries {
        match entry {
            Entry::Whole(step) => wholes.extend(network.steps[*step].inputs.iter().flatten()),
            Entry::Split(split) => {
                let body = &split.stage.body;
                let runs = body.actions.iter().filter(|action| matches!(action, Action::Run { .. }));
                wholes.extend(runs.flat_map(Action::reads).filter_map(Operand::whole));
                let long = body
                    .results()
                    .filter(|piece| has_long_rows(source, piece.tensor, piece.result_span(0).axis));
                results.extend(long.map(|piece| piece.tensor));
            }
        }
    }
    &results - &wholes
}
