//! Names and declares the old tensors in the new graphs, and copies the old nodes.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::arithmetic;
use super::scopes::{MAIN, Scopes};
use crate::content::Content;
use crate::graph::{Dim, TensorId};
use crate::onnx::fit::analysis::{Design, Kernels, Source};
use crate::onnx::message::{self, Message};
use crate::splitting::{Piece, Span};

pub struct Nodes<'a> {
    pub source: &'a Source<'a>,
    pub scopes: Scopes,
    pub kernels: &'a Kernels,
    pub design: Design,
    /// The old tensors that the top scope makes under their own names.
    pub made: HashSet<TensorId>,
    /// The name of each local constant's copy in each body.
    pub locals: BTreeMap<(TensorId, usize), String>,
    /// What each QuantizeLinear has made, by the name that the steps know it under.
    pub quantised: HashMap<String, Made>,
    file: &'a [u8],
}

#[derive(Clone)]
pub struct Made {
    pub tensor: TensorId,
    pub scope: usize,
    pub name: String,
}

impl<'a> Nodes<'a> {
    pub fn new(source: &'a Source<'a>, file: &'a [u8], kernels: &'a Kernels, design: Design) -> Self {
        Self {
            source,
            scopes: Scopes::new(source.unused_prefix("fit")),
            made: HashSet::new(),
            locals: BTreeMap::new(),
            quantised: HashMap::new(),
            file,
            kernels,
            design,
        }
    }

    /// A part of the old file, which is not copied until it is written.
    pub fn quote(&self, bytes: &[u8]) -> Message {
        Message(Content::quote(self.file, bytes))
    }

    pub fn old(&self, operator: usize) -> Message {
        self.quote(self.source.proto(operator).message)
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

    /// The name of a copy of a constant in the present graph. The runtime makes it as it loads the model, so
    /// the file has the constant once, and in the main graph: one in a subgraph would be held three times.
    pub fn local(&mut self, tensor: TensorId, name: String) -> String {
        if self.scopes.current == MAIN
            || name != self.source.name(tensor)
            || !self.source.facts.tensors[tensor].is_constant
        {
            return name;
        }
        self.scopes.reshape(&name, self.source.shape(tensor))
    }

    /// Names the tensor that a loop of the top scope joins from these pieces.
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

    /// Writes an old node under new names. `outputs` leaves out the omitted ones.
    pub fn copy(&mut self, operator: usize, inputs: &[String], outputs: &[String]) {
        let (proto, mut made) = (self.source.proto(operator), outputs.iter().map(String::as_str));
        let outputs =
            proto.outputs.iter().map(|old| if old.is_empty() { "" } else { made.next().unwrap_or("") });
        let name = self.scopes.fresh(proto.name);
        self.scopes.push(message::copy(self.file, proto, &name, inputs, &outputs.collect::<Vec<_>>()));
    }

    /// Writes a Shape or a Size without its tensor, which may never be whole.
    pub fn measure(&mut self, operator: usize, tensor: TensorId) {
        let (node, sizes) = (self.source.node(operator), self.source.sizes(tensor));
        let rank = sizes.len() as Dim;
        let bound = |at: Dim| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize;
        let (start, end) = (bound(node.int("start", 0)), bound(node.int("end", rank)));
        let shape = arithmetic::list(&mut self.scopes, self.source, &sizes[start..end.max(start)]);
        let flat = self.scopes.ints(&[-1]);
        self.scopes.push(match node.kind() {
            // The runtime would try to remove an Identity, and warn where a subgraph reads both of its ends.
            "Shape" => message::node("Reshape", &[shape, flat], &node.proto.outputs),
            _ => message::with_int(message::node("ReduceProd", &[shape], &node.proto.outputs), "keepdims", 0),
        });
    }
}
