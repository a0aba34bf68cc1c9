//! Writes a stage as a loop for each of its cuts.

use std::collections::{HashMap, HashSet};

use super::bounds::{Position, Ruler};
use super::nodes::Nodes;
use super::scopes::Bounds;
use super::stacks::Stack;
use super::{groups, runs};
use crate::graph::TensorId;
use crate::onnx::fit::analysis::{has_long_rows, stacked};
use crate::onnx::message::{self, Message};
use crate::splitting::{Action, Entry, Network, Operand, Piece, Rule, Span, Split};

/// What surrounds a network: nothing, or the loop of which it is one turn.
#[derive(Default)]
pub struct Context {
    /// The tensors that are pieces here.
    names: HashMap<TensorId, String>,
    /// By operator, the rule by which the loop cuts it.
    rules: HashMap<usize, Rule>,
    /// By tensor, where the loop cuts it.
    spans: HashMap<TensorId, Span>,
    /// The results that are never joined, and the stacks of those that have been made.
    unjoined: HashSet<TensorId>,
    stacks: HashMap<TensorId, Stack>,
}

impl Context {
    pub fn new(nodes: &Nodes, network: &Network, entries: &[Entry]) -> Self {
        Self { unjoined: stacked(nodes.source, network, entries), ..Self::default() }
    }

    fn read(&self, nodes: &mut Nodes, tensor: TensorId) -> String {
        self.names.get(&tensor).cloned().unwrap_or_else(|| nodes.read(tensor))
    }

    /// Names a tensor that is about to be made, in one turn.
    fn define(&mut self, nodes: &mut Nodes, tensor: TensorId) -> String {
        let name = nodes.piece(tensor, self.spans.get(&tensor).map_or(&[], std::slice::from_ref));
        self.names.insert(tensor, name.clone());
        name
    }

    fn piece(&self, nodes: &mut Nodes, piece: &Piece) -> String {
        let spans: Vec<_> =
            piece.spans.iter().flatten().chain(self.spans.get(&piece.tensor)).copied().collect();
        nodes.piece(piece.tensor, &spans)
    }

    pub fn write_stage(&mut self, nodes: &mut Nodes, network: &Network, split: &Split) {
        let stacks = Stage { network, split, context: self }.write_loop(nodes, &mut Vec::new());
        for (piece, stack) in split.stage.body.results().zip(stacks) {
            if self.unjoined.contains(&piece.tensor) {
                self.stacks.insert(piece.tensor, stack);
            } else {
                let name = if self.spans.is_empty() {
                    nodes.result(piece)
                } else {
                    self.define(nodes, piece.tensor)
                };
                join(nodes, &stack, piece, 0, &name);
            }
        }
    }

    fn write_turn(&mut self, nodes: &mut Nodes, network: &Network, entries: &[Entry]) {
        for entry in entries {
            match entry {
                Entry::Whole(step) => {
                    let step = &network.steps[*step];
                    let outputs: Vec<_> =
                        step.outputs.iter().map(|&output| self.define(nodes, output)).collect();
                    let input = |nodes: &mut Nodes, at: usize| Some(self.read(nodes, step.inputs[at]?));
                    runs::run(nodes, step, &[&self.rules[&step.operator]], input, &outputs);
                }
                Entry::Split(split) => self.write_stage(nodes, network, split),
            }
        }
    }
}

struct Stage<'a> {
    network: &'a Network,
    split: &'a Split,
    context: &'a Context,
}

impl Stage<'_> {
    /// Writes the loop over the next cut, given the positions along the earlier ones.
    fn write_loop(&self, nodes: &mut Nodes, positions: &mut Vec<Position>) -> Vec<Stack> {
        let (index, body, source) = (positions.len(), &self.split.stage.body, nodes.source);
        let ruler = Ruler::new(&mut nodes.scopes, source, self.network, body, index, self.split.cuts[index]);
        let (turns, is_scan) = (ruler.turns(&mut nodes.scopes, source), nodes.design.is_ort_only);
        let turns = if is_scan { nodes.scopes.range(&turns) } else { nodes.scopes.scalar(&turns) };

        nodes.scopes.enter();
        let turn = nodes.scopes.fresh("turn");
        positions.push(Position::new(&mut nodes.scopes, source, ruler, &turn));
        let pieces = if positions.len() == self.split.cuts.len() {
            self.write_turn(nodes, positions)
        } else {
            let stacks = self.write_loop(nodes, positions);
            let band = |(piece, stack): (&Piece, Stack)| {
                let name = nodes.scopes.fresh("band");
                join(nodes, &stack, piece, index + 1, &name);
                name
            };
            body.results().zip(stacks).map(band).collect()
        };
        let output = |(piece, name): (&Piece, String)| {
            let is_fixed = source.is_static(piece.tensor)
                && self.context.spans.is_empty()
                && positions[..=index].iter().all(|it| it.ruler.always_holds());
            // A Scan then allocates its stack before its first turn, and so leaves no hole below it.
            let shape = piece.without_halo().shape(self.network, &self.split.cuts[..=index]);
            let sizes =
                shape.into_iter().map(|size| if is_fixed { message::size(size) } else { Message::default() });
            let kind = message::tensor_type(source.carried_element(piece.tensor), Some(sizes));
            message::value_info(&groups::carried(nodes, name), kind)
        };
        let outputs = body.results().zip(pieces).map(output).collect();
        let (scopes, ruler) = (&mut nodes.scopes, &positions[index].ruler);
        let names: Vec<_> = body.results().map(|_| scopes.fresh("stack")).collect();
        match is_scan {
            true => scopes.leave_scan(&turn, &turns, outputs, &names),
            false => scopes.leave_loop(&turn, &turns, outputs, &names),
        }
        let stack = |(piece, name): (&Piece, String)| {
            let span = piece.without_halo().result_span(index);
            let strides = ruler.strides(scopes, source, piece.tensor, span);
            Stack::new(scopes, name, span.axis, &strides)
        };
        body.results().zip(names).map(stack).collect()
    }

    /// Returns the names of the results' pieces.
    fn write_turn(&self, nodes: &mut Nodes, positions: &[Position]) -> Vec<String> {
        let (body, mut kept) = (&self.split.stage.body, Vec::new());
        let mut names = vec![String::new(); body.pieces.len()];
        let read = |nodes: &mut Nodes, names: &[String], operand| match operand {
            Operand::Whole(tensor) => self.context.read(nodes, tensor),
            Operand::Piece(piece) => names[piece].clone(),
        };
        for action in &body.actions {
            match *action {
                Action::Slice { from, to } => {
                    let (piece, outer) = (
                        &body.pieces[to],
                        if let Operand::Piece(it) = from { Some(&body.pieces[it]) } else { None },
                    );
                    let bounds = bounds(nodes, positions, outer, piece);
                    if let Some(stack) = from.whole().and_then(|tensor| self.context.stacks.get(&tensor)) {
                        names[to] = self.context.piece(nodes, piece);
                        stack.gather(&mut nodes.scopes, &bounds, &names[to]);
                    } else {
                        let source = read(nodes, &names, from);
                        names[to] = slice(nodes, source, &bounds, |nodes| self.context.piece(nodes, piece));
                    }
                }
                Action::Run { .. } | Action::Keep(_) if self.split.inner.is_some() => {}
                Action::Run { step, ref rules, ref inputs, ref outputs } => {
                    let step = &self.network.steps[step];
                    outputs
                        .iter()
                        .for_each(|&output| names[output] = self.context.piece(nodes, &body.pieces[output]));
                    let rules = rules
                        .iter()
                        .map(|&rule| &step.rules[rule])
                        .chain(self.context.rules.get(&step.operator));
                    let outputs: Vec<_> = outputs.iter().map(|&output| names[output].clone()).collect();
                    runs::run(
                        nodes,
                        step,
                        &rules.collect::<Vec<_>>(),
                        |nodes, at| Some(read(nodes, &names, inputs[at]?)),
                        &outputs,
                    );
                }
                Action::Keep(piece) => {
                    let bounds = bounds(
                        nodes,
                        positions,
                        Some(&body.pieces[piece]),
                        &body.pieces[piece].without_halo(),
                    );
                    // It must not share the piece's symbols, or the runtime would give them one buffer.
                    kept.push(slice(nodes, names[piece].clone(), &bounds, |nodes| {
                        nodes.scopes.fresh("kept")
                    }));
                }
            }
        }
        let Some((turn, entries)) = &self.split.inner else { return kept };
        let tensors = || body.pieces.iter().map(|piece| piece.tensor);
        let mut context = Context {
            names: tensors().zip(names).filter(|(_, name)| !name.is_empty()).collect(),
            rules: body
                .rules(self.network, 0)
                .map(|(step, rule)| (self.network.steps[step].operator, rule.clone()))
                .collect(),
            spans: body.pieces.iter().filter_map(|piece| Some((piece.tensor, piece.spans[0]?))).collect(),
            ..Context::new(nodes, turn, entries)
        };
        context.write_turn(nodes, turn, entries);
        body.results().map(|piece| context.read(nodes, piece.tensor)).collect()
    }
}

/// Of a piece within a larger one, or within the whole tensor.
fn bounds(nodes: &mut Nodes, positions: &[Position], outer: Option<&Piece>, piece: &Piece) -> Vec<Bounds> {
    let along = |(cut, position): (usize, &Position)| {
        let (from, to) = (outer.and_then(|outer| outer.spans[cut]), piece.spans[cut]?);
        Some((to.axis, position.rows(&mut nodes.scopes, nodes.source, piece.tensor, from, to)?))
    };
    positions.iter().enumerate().filter_map(along).collect()
}

/// `name` names the result, if there are any bounds.
fn slice(
    nodes: &mut Nodes,
    source: String,
    bounds: &[Bounds],
    name: impl FnOnce(&mut Nodes) -> String,
) -> String {
    if bounds.is_empty() {
        return source;
    }
    let (source, output) = (groups::carried(nodes, source), name(nodes));
    nodes.scopes.slice(&source, bounds, &output);
    output
}

/// Makes one tensor of a result's pieces along a cut.
fn join(nodes: &mut Nodes, stack: &Stack, piece: &Piece, cut: usize, output: &str) {
    let axis = piece.result_span(cut).axis;
    match has_long_rows(nodes.source, piece.tensor, axis) {
        true => stack.gather(&mut nodes.scopes, &[], output),
        false => {
            stack.interleave(&mut nodes.scopes, nodes.source.shape(piece.tensor).len() - axis - 1, output)
        }
    }
}
