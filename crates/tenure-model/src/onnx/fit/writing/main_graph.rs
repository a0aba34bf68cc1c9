//! Writes the main graph's steps.

use std::collections::HashMap;
use std::ops::Range;

use super::loops::Context;
use super::message::{self, GRAPH_NAME, GRAPH_OUTPUT, Message};
use super::nodes::Nodes;
use super::{groups, runs};
use crate::onnx::fit::analysis::Outline;
use crate::splitting::{Entry, Network};

pub fn write(nodes: &mut Nodes, network: &Network, entries: &[Entry]) {
    let outline = Outline::new(nodes.source, network, entries);
    for (at, entry) in entries.iter().enumerate() {
        match (entry, outline.isolated.iter().find(|run| run.contains(&at))) {
            (Entry::Split(split), _) => Context::default().write_stage(nodes, network, split),
            (Entry::Whole(step), None) => runs::keep(nodes, &network.steps[*step]),
            (_, Some(run)) if run.start == at => isolate(nodes, &outline, run),
            _ => {}
        }
    }
}

/// Writes a run as the branch of an If whose condition always holds.
fn isolate(nodes: &mut Nodes, outline: &Outline, run: &Range<usize>) {
    let (steps, results, source) = (&outline.network.steps, outline.results(run), nodes.source);
    // The runtime would remove an If whose condition it can work out, and it cannot know a loop's size.
    let before = nodes.read(steps[run.start - 1].outputs[0]);
    let (size, none) = (nodes.scopes.apply("Size", &[&before]), nodes.scopes.ints(&[-1]));
    let always = nodes.scopes.apply("Greater", &[&size, &none]);
    let interface = |nodes: &mut Nodes, names: Vec<String>| {
        let output = |(name, &tensor): (&String, _)| {
            message::value_info(
                name,
                message::tensor_type(source.carried_element(tensor), None::<[Message; 0]>),
            )
        };
        let name = Message::default().bytes(GRAPH_NAME, nodes.scopes.fresh("branch"));
        nodes.scopes.leave(name.children(GRAPH_OUTPUT, names.iter().zip(&results).map(output)))
    };

    nodes.scopes.enter();
    let mut names = HashMap::new();
    for step in &steps[run.clone()] {
        let outputs: Vec<_> = step.outputs.iter().map(|&output| nodes.piece(output, &[])).collect();
        let input = |nodes: &mut Nodes, at: usize| {
            step.inputs[at].map(|input| names.get(&input).cloned().unwrap_or_else(|| nodes.read(input)))
        };
        runs::run(nodes, step, &[], input, &outputs);
        names.extend(step.outputs.iter().copied().zip(outputs));
    }
    let names = results.iter().map(|result| groups::carried(nodes, names[result].clone())).collect();
    let taken = interface(nodes, names);

    nodes.scopes.enter();
    let empty = |&result: &_| {
        let name = nodes.scopes.fresh("unused");
        nodes.scopes.push(message::constant(
            &name,
            source.carried_element(result),
            &vec![0; source.shape(result).len()],
            &[],
        ));
        name
    };
    let names = results.iter().map(empty).collect();
    let other = interface(nodes, names);

    let outputs: Vec<_> = results.iter().map(|&result| source.name(result)).collect();
    let branches = vec![("then_branch", taken), ("else_branch", other)];
    nodes.scopes.scope().nodes.push((message::node("If", &[always], &outputs), branches));
}
