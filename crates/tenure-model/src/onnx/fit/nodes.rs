//! Writes the old nodes: as they were, or on pieces.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::arithmetic;
use super::message::{self, Message, NODE_INPUT, NODE_NAME, NODE_OUTPUT};
use super::quantised::{Pair, is_quantiser};
use super::restated::{self, Restated};
use super::scopes::{MAIN, Scopes};
use super::source::Source;
use crate::content::Content;
use crate::graph::{Dim, TensorId};
use crate::onnx::element::Element;
use crate::onnx::wire::{Field, fields};
use crate::splitting::{Piece, Rule, Span, Step};

pub struct Nodes<'a> {
    pub source: &'a Source<'a>,
    pub scopes: Scopes,
    /// The old tensors that the main graph makes as it did.
    pub made: HashSet<TensorId>,
    /// The name of each local constant's copy in each body.
    pub locals: BTreeMap<(TensorId, usize), String>,
    /// By the name that each would be carried under.
    halves: HashMap<String, Half>,
    file: &'a [u8],
    /// The main graph's nodes, as stored.
    records: Vec<Field<'a>>,
}

/// The QuantizeLinear of a signed pair, written, whose DequantizeLinear is still to come.
struct Half {
    tensor: TensorId,
    scope: usize,
    output: String,
}

impl<'a> Nodes<'a> {
    pub fn new(source: &'a Source<'a>, file: &'a [u8], records: Vec<Field<'a>>) -> Self {
        // A model that was fitted before has such names, in its subgraphs too.
        let is_unused =
            |prefix: &String| source.graph.tensors.iter().all(|tensor| !tensor.name.starts_with(prefix));
        let prefix = (0..).map(|count| format!("fit{count}_")).find(is_unused).unwrap_or_default();
        Self {
            source,
            scopes: Scopes::new(prefix),
            made: HashSet::new(),
            locals: BTreeMap::new(),
            halves: HashMap::new(),
            file,
            records,
        }
    }

    /// A part of the old file, which is not copied until it is written.
    pub fn quote(&self, bytes: &[u8]) -> Message {
        Message(Content::quote(self.file, bytes))
    }

    pub fn old(&self, operator: usize) -> Message {
        self.quote(self.records[self.source.operators()[operator].position].bytes)
    }

    pub fn read(&mut self, tensor: TensorId) -> String {
        if let Some(&stored) = self.source.locals.get(&tensor).filter(|_| self.scopes.current != MAIN) {
            let key = (stored, self.scopes.current);
            return self
                .locals
                .entry(key)
                .or_insert_with(|| self.scopes.fresh(self.source.name(stored)))
                .clone();
        }
        self.scopes.note_read(tensor);
        self.source.name(tensor).into()
    }

    /// Names the tensor that a loop of the main graph joins from these pieces.
    pub fn result(&mut self, piece: &Piece) -> String {
        let name = self.source.name(piece.tensor);
        if !self.source.graph.subgraphs[0].outputs.contains(&piece.tensor) {
            self.declare(
                name,
                piece.tensor,
                &piece.spans.iter().flatten().copied().collect::<Vec<_>>(),
                name,
            );
        }
        name.into()
    }

    /// Names a piece that is cut at these spans.
    pub fn piece(&mut self, tensor: TensorId, spans: &[Span]) -> String {
        let name = self.scopes.fresh(self.source.name(tensor));
        let halos: String = spans
            .iter()
            .map(|Span { axis, rate, halo: [front, back] }| format!("_{axis}_{rate}_{front}_{back}"))
            .collect();
        let family =
            format!("{}{}_{}{halos}", self.scopes.prefix, self.scopes.current, self.source.families[tensor]);
        self.declare(&name, tensor, spans, &family);
        name
    }

    /// The runtime fuses operators, and works in place, only where it knows that shapes are equal. So
    /// the open sizes of one `family` of tensors get the same symbols.
    fn declare(&mut self, name: &str, tensor: TensorId, spans: &[Span], family: &str) {
        let is_open = |axis: usize| {
            spans.iter().any(|span| span.axis == axis) || self.source.sizes(tensor)[axis].constant().is_none()
        };
        let size = |(axis, &size)| {
            if is_open(axis) { message::symbol(&format!("{family}_{axis}")) } else { message::size(size) }
        };
        let kind = message::tensor_type(
            self.source.carried_element(tensor),
            Some(self.source.shape(tensor).iter().enumerate().map(size)),
        );
        self.scopes.scope().infos.push(message::value_info(name, kind));
    }

    /// Writes a step as it was.
    pub fn keep(&mut self, step: &Step) {
        let (source, operator) = (self.source, &self.source.operators()[step.operator]);
        self.made.extend(step.outputs.iter().filter(|it| !source.quantised.pairs.contains_key(it)));
        let has_heads = operator.reads.iter().any(|read| source.quantised.heads.contains_key(read));
        if !operator.stateful && (has_heads || is_quantiser(&operator.kind)) {
            let outputs: Vec<_> = step.outputs.iter().map(|&output| source.name(output).into()).collect();
            return self.run(step, &[], |nodes, at| Some(nodes.read(step.inputs[at]?)), &outputs);
        }
        step.inputs.iter().flatten().for_each(|&input| self.scopes.note_read(input));
        self.scopes.push(self.old(step.operator));
    }

    /// Writes a step on pieces that are cut by `rules`. `input` names the input at a position.
    pub fn run(
        &mut self,
        step: &Step,
        rules: &[&Rule],
        input: impl Fn(&mut Self, usize) -> Option<String>,
        outputs: &[String],
    ) {
        let (source, node) = (self.source, self.source.node(step.operator));
        let restated = restated::position(&node).filter(|_| !rules.is_empty());
        let name = |(at, own): (usize, Option<TensorId>)| {
            let Some(name) = Some(at).filter(|_| restated != Some(at)).and_then(|at| input(self, at)) else {
                return String::new();
            };
            own.and_then(|own| source.quantised.heads.get(&own))
                .map_or(name.clone(), |&head| self.follow(head, name, None))
        };
        let mut inputs: Vec<_> = source.inputs(step.operator).into_iter().enumerate().map(name).collect();
        let writes = &source.operators()[step.operator].writes;
        let tails: Vec<_> = writes.iter().map(|output| source.quantised.tails.get(output)).collect();
        let name =
            |(tail, name): (&Option<_>, &String)| tail.map_or(name.clone(), |_| self.scopes.fresh("float"));
        let own: Vec<_> = tails.iter().zip(outputs).map(name).collect();

        let (first, piece) =
            (step.inputs.first().copied().flatten(), inputs.first().cloned().unwrap_or_default());
        let on_piece = first.filter(|_| !rules.is_empty()).map(|input| Restated {
            source,
            node: &node,
            rules,
            input,
            output: step.outputs[0],
            piece: &piece,
        });
        if let Some(on_piece) = on_piece.as_ref().filter(|_| restated::is_reshape(&node)) {
            let reshape = on_piece.reshape(&mut self.scopes, &own[0]);
            self.scopes.push(reshape);
        } else {
            on_piece.filter(|_| restated.is_some()).inspect(|it| it.restate(&mut self.scopes, &mut inputs));
            self.write(step.operator, inputs, own.clone());
        }
        for ((tail, own), output) in tails.into_iter().zip(own).zip(outputs) {
            if let Some((&last, activation)) = tail.and_then(|tail| tail.split_last()) {
                let float = activation.iter().fold(own, |name, &operator| self.follow(operator, name, None));
                self.follow(last, float, Some(output));
            }
        }
    }

    /// Writes an operator of one output, whose other inputs are givens, after the tensor `first`.
    fn follow(&mut self, operator: usize, first: String, output: Option<&String>) -> String {
        let output = output.cloned().unwrap_or_else(|| self.scopes.fresh(self.source.proto(operator).kind));
        let inputs = self.with_parameters(operator, first);
        self.write(operator, inputs, vec![output.clone()]);
        output
    }

    fn with_parameters(&mut self, operator: usize, first: String) -> Vec<String> {
        let others = self.source.inputs(operator).into_iter().skip(1);
        [first].into_iter().chain(others.map(|it| it.map(|it| self.read(it)).unwrap_or_default())).collect()
    }

    /// Writes an operator under new names, and keeps signed pairs as the runtime would have found them.
    fn write(&mut self, operator: usize, mut inputs: Vec<String>, mut outputs: Vec<String>) {
        let (quantised, own) = (&self.source.quantised, &self.source.operators()[operator]);
        if let Some(&tensor) = own.reads.first().filter(|it| quantised.pairs.contains_key(it)) {
            inputs[0] = match self.halves.get(&inputs[0]).filter(|half| half.scope == self.scopes.current) {
                Some(half) => half.output.clone(),
                None => {
                    let (unsigned, signed) = (self.carried(inputs[0].clone()), self.scopes.fresh("signed"));
                    self.convert(tensor, [unsigned, signed.clone()], true);
                    signed
                }
            };
        }
        if let Some(&tensor) = own.writes.first().filter(|it| quantised.pairs.contains_key(it)) {
            let half = Half { tensor, scope: self.scopes.current, output: self.scopes.fresh("signed") };
            self.halves.insert(std::mem::replace(&mut outputs[0], half.output.clone()), half);
        }
        self.copy(operator, &inputs, &outputs);
        if own.writes.first().is_some_and(|it| quantised.measured.contains(it)) {
            // A second reader keeps it from being a pair, as in the original.
            self.scopes.apply("Shape", &[&outputs[0]]);
        }
    }

    /// Readies a tensor to be sliced, or to leave its graph. A signed pair's travels unsigned, so that
    /// both halves get partners in their own graphs. On x86 the runtime then drops both conversions.
    pub fn carried(&mut self, name: String) -> String {
        if let Some(Half { tensor, scope, output }) = self.halves.remove(&name) {
            let current = std::mem::replace(&mut self.scopes.current, scope);
            self.convert(tensor, [output, name.clone()], false);
            self.scopes.current = current;
        }
        name
    }

    fn convert(&mut self, tensor: TensorId, [from, to]: [String; 2], to_signed: bool) {
        let Pair { scale, zero_point, unsigned_zero_point } = self.source.quantised.pairs[&tensor];
        let unsigned = self.scopes.constant(
            Element::UINT8,
            &vec![1; self.source.shape(zero_point).len()],
            &[unsigned_zero_point],
        );
        let (scale, signed, float) = (self.read(scale), self.read(zero_point), self.scopes.fresh("float"));
        let (old, new) = if to_signed { (unsigned, signed) } else { (signed, unsigned) };
        self.scopes.push(message::node("DequantizeLinear", &[&from, &scale, &old], &[&float]));
        self.scopes.push(message::node("QuantizeLinear", &[&float, &scale, &new], &[to]));
    }

    /// `outputs` leaves out the omitted ones.
    fn copy(&mut self, operator: usize, inputs: &[String], outputs: &[String]) {
        let (proto, mut made) = (self.source.proto(operator), outputs.iter().map(String::as_str));
        let outputs =
            proto.outputs.iter().map(|old| if old.is_empty() { "" } else { made.next().unwrap_or("") });
        let head =
            Message::default().texts(NODE_INPUT, inputs).texts(NODE_OUTPUT, &outputs.collect::<Vec<_>>());
        let head = head.bytes(NODE_NAME, self.scopes.fresh(proto.name));
        let stored = fields(self.records[self.source.operators()[operator].position].bytes).flatten();
        let rest = stored.filter(|field| ![NODE_INPUT, NODE_OUTPUT, NODE_NAME].contains(&field.number));
        self.scopes.push(rest.fold(head, |node, field| node.join(self.quote(field.record))));
    }

    /// Writes a Shape or a Size without its tensor, which may never be whole.
    pub fn measure(&mut self, operator: usize, tensor: TensorId) {
        let (node, sizes) = (self.source.node(operator), self.source.sizes(tensor));
        let rank = sizes.len() as Dim;
        let bound = |at: Dim| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize;
        let (start, end) = (bound(node.int("start", 0)), bound(node.int("end", rank)));
        let shape = arithmetic::list(&mut self.scopes, self.source, &sizes[start..end.max(start)]);
        self.scopes.push(match node.kind() {
            "Shape" => message::node("Identity", &[shape], &node.proto.outputs),
            _ => message::with_int(message::node("ReduceProd", &[shape], &node.proto.outputs), "keepdims", 0),
        });
    }
}
