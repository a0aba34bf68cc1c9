//! Writes the steps that lie in no loop.

use std::collections::HashMap;
use std::ops::Range;

use super::loops::Context;
use super::nodes::Nodes;
use super::{branches, groups, runs};
use crate::onnx::fit::analysis::{Copies, Outline};
use crate::splitting::{Entry, Network};

/// `varies` says of each tensor whether the top scope makes it, if any node does.
pub fn write(nodes: &mut Nodes, network: &Network, entries: &[Entry], varies: &[bool]) {
    let (mut results, others): (Vec<_>, Vec<_>) = network.outputs.iter().partition(|&&output| varies[output]);
    results.sort_unstable();
    results.dedup();
    others.into_iter().for_each(|output| nodes.scopes.note_read(output));
    let names = |nodes: &Nodes| results.iter().map(|&result| nodes.source.name(result).into()).collect();
    let write_all = |nodes: &mut Nodes| {
        nodes.scopes.top = nodes.scopes.current;
        write_steps(nodes, network, entries);
        results.iter().for_each(|&result| nodes.scopes.note_read(result));
        names(nodes)
    };
    if !nodes.source.can_be_wrapped() || results.is_empty() {
        return drop(write_all(nodes));
    }
    let reserved_bytes = nodes.design.reserved_bytes;
    let after = (reserved_bytes > 0).then(|| branches::reserve(nodes, reserved_bytes));
    branches::write(nodes, after, &results, |nodes| {
        match nodes.design.copies {
            Copies::All => return write_all(nodes),
            // Two graphs out, weights are not packed.
            _ => branches::write(nodes, None, &results, write_all),
        }
        names(nodes)
    });
}

fn write_steps(nodes: &mut Nodes, network: &Network, entries: &[Entry]) {
    let outline = Outline::new(nodes.source, network, entries, nodes.design);
    let mut context = Context::new(nodes, network, entries);
    for (at, entry) in entries.iter().enumerate() {
        match (entry, outline.isolated_run(at)) {
            (Entry::Split(split), _) => context.write_stage(nodes, network, split),
            (Entry::Whole(step), None) => {
                runs::keep(nodes, &network.steps[*step]);
                let count = nodes.scopes.scope().nodes.len();
                let roots =
                    network.steps[*step].outputs.iter().filter(|&&it| nodes.source.facts.tensors[it].is_root);
                nodes.scopes.roots.extend(roots.map(|&root| (root, count)));
            }
            (_, Some(run)) if run.start == at => isolate(nodes, &outline, run),
            _ => {}
        }
    }
}

fn isolate(nodes: &mut Nodes, outline: &Outline, run: &Range<usize>) {
    let results = outline.results(run);
    branches::write(nodes, None, &results, |nodes| {
        let mut names = HashMap::new();
        for step in &outline.network.steps[run.clone()] {
            let outputs: Vec<_> = step.outputs.iter().map(|&output| nodes.piece(output, &[])).collect();
            let input = |nodes: &mut Nodes, at: usize| {
                step.inputs[at].map(|input| names.get(&input).cloned().unwrap_or_else(|| nodes.read(input)))
            };
            runs::run(nodes, step, &[], input, &outputs);
            names.extend(step.outputs.iter().copied().zip(outputs));
        }
        results.iter().map(|result| groups::carried(nodes, names[result].clone())).collect()
    });
}
