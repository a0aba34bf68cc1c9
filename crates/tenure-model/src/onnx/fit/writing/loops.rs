//! Writes a stage as a Loop for each of its cuts.

use std::collections::HashMap;

use super::bounds::{Position, Ruler};
use super::message::{self, GRAPH_INPUT, GRAPH_NAME, GRAPH_OUTPUT, Message};
use super::nodes::Nodes;
use super::{groups, runs};
use crate::graph::{Dim, TensorId};
use crate::onnx::element::Element;
use crate::onnx::fit::analysis::SEQUENCE_OPSET;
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
}

impl Context {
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
        let is_main = self.spans.is_empty();
        let name =
            |piece: &Piece| if is_main { nodes.result(piece) } else { self.define(nodes, piece.tensor) };
        let results: Vec<_> = split.stage.body.results().map(name).collect();
        Stage { network, split, context: self }.write_loop(nodes, &mut Vec::new(), &results);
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
    /// Writes the loop over the next cut, given the positions along the earlier ones, and joins its
    /// pieces under the names of `results`.
    fn write_loop(&self, nodes: &mut Nodes, positions: &mut Vec<Position>, results: &[String]) {
        let (index, body) = (positions.len(), &self.split.stage.body);
        let ruler =
            Ruler::new(&mut nodes.scopes, nodes.source, self.network, body, index, self.split.cuts[index]);
        let turns = ruler.turns(&mut nodes.scopes, nodes.source);
        let joins: Vec<_> = body.results().map(|piece| Join::new(nodes, piece, index)).collect();
        let mut inputs = vec![turns, String::new()];
        inputs.extend(joins.iter().map(|join| join.empty(nodes)));

        nodes.scopes.enter();
        let [turn, goes_on, name] = ["turn", "goes_on", "body"].map(|hint| nodes.scopes.fresh(hint));
        positions.push(Position::new(&mut nodes.scopes, nodes.source, ruler, &turn));
        let pieces = if positions.len() == self.split.cuts.len() {
            self.write_turn(nodes, positions)
        } else {
            let bands: Vec<_> = joins.iter().map(|_| nodes.scopes.fresh("band")).collect();
            self.write_loop(nodes, positions, &bands);
            bands
        };
        let scalar = |name: &str, element| message::value_info(name, message::tensor_type(element, Some([])));
        let still = nodes.scopes.apply("Identity", &[&goes_on]);
        let mut interface = (Message::default().bytes(GRAPH_NAME, name))
            .children(GRAPH_INPUT, [scalar(&turn, Element::INT64), scalar(&goes_on, Element::BOOL)])
            .child(GRAPH_OUTPUT, scalar(&still, Element::BOOL));
        for (join, piece) in joins.iter().zip(&pieces) {
            let before = nodes.scopes.fresh("pieces");
            let after = join.add(nodes, &before, piece);
            interface =
                interface.child(GRAPH_INPUT, join.info(&before)).child(GRAPH_OUTPUT, join.info(&after));
        }
        let scope = nodes.scopes.leave(interface);

        let name = |(join, result): (&Join, &String)| {
            if join.is_sequence { nodes.scopes.fresh("pieces") } else { result.clone() }
        };
        let outputs: Vec<_> = joins.iter().zip(results).map(name).collect();
        nodes.scopes.scope().nodes.push((message::node("Loop", &inputs, &outputs), vec![("body", scope)]));
        for ((join, pieces), result) in
            joins.iter().zip(&outputs).zip(results).filter(|((join, _), _)| join.is_sequence)
        {
            let node = message::node("ConcatFromSequence", &[pieces], &[result]);
            nodes.scopes.push(message::with_int(node, "axis", join.axis as i64));
        }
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
                    let outer = |cut: usize| {
                        if let Operand::Piece(piece) = from { body.pieces[piece].spans[cut] } else { None }
                    };
                    let spans = body.pieces[to]
                        .spans
                        .iter()
                        .enumerate()
                        .filter_map(|(cut, span)| Some((cut, (*span)?)));
                    let bounds = spans.map(|(cut, span)| {
                        let tensor = body.pieces[to].tensor;
                        (
                            span.axis,
                            positions[cut].rows(&mut nodes.scopes, nodes.source, tensor, outer(cut), span),
                        )
                    });
                    let bounds: Vec<_> = bounds.filter_map(|(axis, bounds)| Some((axis, bounds?))).collect();
                    let source = read(nodes, &names, from);
                    names[to] =
                        slice(nodes, source, &bounds, |nodes| self.context.piece(nodes, &body.pieces[to]));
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
                    let spans = body.pieces[piece]
                        .spans
                        .iter()
                        .flatten()
                        .zip(positions)
                        .filter(|(_, at)| !at.ruler.is_proportional);
                    let bounds: Vec<_> =
                        spans.map(|(&span, at)| (span.axis, at.kept(&mut nodes.scopes, span))).collect();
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
        };
        context.write_turn(nodes, turn, entries);
        body.results().map(|piece| context.read(nodes, piece.tensor)).collect()
    }
}

/// `bounds` are a start and an end for each axis that is cut. `name` names the result, if there are any.
fn slice(
    nodes: &mut Nodes,
    source: String,
    bounds: &[(usize, [String; 2])],
    name: impl FnOnce(&mut Nodes) -> String,
) -> String {
    if bounds.is_empty() {
        return source;
    }
    let [starts, ends] =
        [0, 1].map(|end| nodes.scopes.concat(&bounds.iter().map(|it| it.1[end].clone()).collect::<Vec<_>>()));
    let axes = nodes.scopes.ints(&bounds.iter().map(|&(axis, _)| axis as Dim).collect::<Vec<_>>());
    let (source, output) = (groups::carried(nodes, source), name(nodes));
    nodes.scopes.push(message::node("Slice", &[&source, &starts, &ends, &axes], &[&output]));
    output
}

/// How a result's pieces are collected: in a sequence, or where a loop cannot carry one, in a growing tensor.
struct Join {
    element: Element,
    rank: usize,
    axis: usize,
    is_sequence: bool,
}

impl Join {
    fn new(nodes: &Nodes, piece: &Piece, cut: usize) -> Self {
        Self {
            element: nodes.source.carried_element(piece.tensor),
            rank: nodes.source.shape(piece.tensor).len(),
            axis: piece.spans[cut].map_or(0, |span| span.axis),
            is_sequence: nodes.source.opset() >= SEQUENCE_OPSET,
        }
    }

    fn info(&self, name: &str) -> Message {
        let tensor = message::tensor_type(self.element, Some(vec![Message::default(); self.rank]));
        message::value_info(name, if self.is_sequence { message::sequence_type(tensor) } else { tensor })
    }

    fn empty(&self, nodes: &mut Nodes) -> String {
        if !self.is_sequence {
            return nodes.scopes.constant(self.element, &vec![0; self.rank], &[]);
        }
        let name = nodes.scopes.fresh("pieces");
        nodes.scopes.push(message::with_int(
            message::node("SequenceEmpty", &[""; 0], &[&name]),
            "dtype",
            self.element.0,
        ));
        name
    }

    fn add(&self, nodes: &mut Nodes, pieces: &str, piece: &str) -> String {
        let piece = &groups::carried(nodes, piece.into());
        let scopes = &mut nodes.scopes;
        if self.is_sequence {
            return scopes.apply("SequenceInsert", &[pieces, piece]);
        }
        // In the first turn this gives the empty tensor the piece's other sizes. A zero repeats its own.
        let others: Vec<_> = (0..self.rank).map(|axis| Dim::from(axis != self.axis)).collect();
        let (shape, others) = (scopes.apply("Shape", &[piece]), scopes.ints(&others));
        let shape = scopes.apply("Mul", &[&shape, &others]);
        let (pieces, joined) = (scopes.apply("Reshape", &[pieces, &shape]), scopes.fresh("pieces"));
        scopes.push(message::with_int(
            message::node("Concat", &[pieces.as_str(), piece], &[&joined]),
            "axis",
            self.axis as i64,
        ));
        joined
    }
}
