//! Writes the old nodes: as they were, or on pieces.

use std::collections::{BTreeMap, HashSet};

use super::message::{self, Message, NODE_INPUT, NODE_NAME, NODE_OUTPUT};
use super::samples::Extent;
use super::scopes::{MAIN, Scopes};
use super::source::Source;
use super::steps::states_shape;
use super::windows::resized_axes;
use crate::content::Content;
use crate::graph::{Dim, TensorId};
use crate::onnx::element::Element;
use crate::onnx::wire::{Field, fields};
use crate::splitting::{Piece, Rule, Span, Step, Window, gcd};

pub struct Nodes<'a> {
    pub source: &'a Source<'a>,
    pub scopes: Scopes,
    /// The old tensors that the main graph makes as it did.
    pub made: HashSet<TensorId>,
    /// The name of each stored bias's copy in each body.
    pub biases: BTreeMap<(TensorId, usize), String>,
    file: &'a [u8],
    /// The main graph's nodes, as stored.
    records: Vec<Field<'a>>,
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
            biases: BTreeMap::new(),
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
        // Exporters store equal biases once, but a convolution whose bias lies outside its own graph loses
        // the runtime's blocked layout.
        if let Some(&stored) = self.source.biases.get(&tensor).filter(|_| self.scopes.current != MAIN) {
            let key = (stored, self.scopes.current);
            return self
                .biases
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
            spans.iter().any(|span| span.axis == axis) || self.source.samples.symbols(tensor, axis) != 0
        };
        let size = |(axis, &size)| {
            if is_open(axis) { message::symbol(&format!("{family}_{axis}")) } else { message::size(size) }
        };
        let kind = message::tensor_type(
            self.source.element(tensor),
            Some(self.source.shape(tensor).iter().enumerate().map(size)),
        );
        self.scopes.scope().infos.push(message::value_info(name, kind));
    }

    /// Writes a step as it was.
    pub fn keep(&mut self, step: &Step) {
        step.inputs.iter().flatten().for_each(|&input| self.scopes.note_read(input));
        self.made.extend(&step.outputs);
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
        let (node, output) = (self.source.node(step.operator, 0), step.outputs[0]);
        let name = |nodes: &mut Self, at| input(nodes, at).unwrap_or_default();
        if states_shape(&node) && !rules.is_empty() {
            let data = name(self, 0);
            let shape = self.shape_of_piece(step, rules, &data);
            return self.scopes.push(message::node("Reshape", &[data, shape], &[&outputs[0]]));
        }
        let has_sizes = !rules.is_empty() && node.kind() == "Resize" && node.optional(3).is_some();
        let count = if has_sizes { 2 } else { node.inputs.len() };
        let mut inputs: Vec<_> = (0..count).map(|at| name(self, at)).collect();
        if has_sizes {
            let (from, to) = (node.shape(0).unwrap_or_default(), self.source.shape(output));
            let axes = resized_axes(&node, to.len()).unwrap_or_default();
            let scales: Vec<_> =
                axes.iter().flat_map(|&axis| ((to[axis] / from[axis]) as f32).to_le_bytes()).collect();
            inputs.push(self.scopes.constant(Element::FLOAT, &[axes.len()], &scales));
        } else if node.kind() == "Expand" && !rules.is_empty() {
            // A size of 1 leaves the piece's own.
            let (rank, stated) = (self.source.shape(output).len(), node.dim(1, 0).unwrap_or(0) as usize);
            let is_cut: Vec<_> =
                (rank - stated..rank).map(|axis| rules.iter().any(|rule| rule.axis == axis).into()).collect();
            let (is_cut, one) =
                (self.scopes.constant(Element::BOOL, &[stated], &is_cut), self.scopes.ints(&[1]));
            inputs[1] = self.scopes.apply("Where", &[&is_cut, &one, &inputs[1]]);
        }
        let mut made = outputs.iter().map(String::as_str);
        let outputs: Vec<_> = node
            .proto
            .outputs
            .iter()
            .map(|old| if old.is_empty() { "" } else { made.next().unwrap_or("") })
            .collect();
        let head = Message::default().texts(NODE_INPUT, &inputs).texts(NODE_OUTPUT, &outputs);
        let head = head.bytes(NODE_NAME, self.scopes.fresh(node.proto.name));
        let stored = fields(self.records[self.source.operators()[step.operator].position].bytes).flatten();
        let rest = stored.filter(|field| ![NODE_INPUT, NODE_OUTPUT, NODE_NAME].contains(&field.number));
        self.scopes.push(rest.fold(head, |node, field| node.join(self.quote(field.record))));
    }

    /// The shape that a reshape gives its piece. It is a constant where it can be, which runtimes fuse best.
    fn shape_of_piece(&mut self, step: &Step, cuts: &[&Rule], data: &str) -> String {
        let (samples, output) = (&self.source.samples, step.outputs[0]);
        let is_cut = |axis| cuts.iter().any(|rule| rule.axis == axis);
        let axes = 0..self.source.shape(output).len();
        let extents: Vec<_> =
            axes.map(|axis| samples.extent(output, axis).filter(|_| !is_cut(axis))).collect();
        let is_alone = extents.iter().filter(|extent| !matches!(extent, Some(Extent::Fixed(_)))).count() == 1;
        let told = |axis: usize| {
            let rule = step.rules.iter().chain(cuts.iter().copied()).find(|rule| rule.axis == axis)?;
            let (input, from, Window { stride, spread, .. }) = (step.inputs[0]?, rule.input(0)?, rule.window);
            samples
                .values
                .iter()
                .all(|it| it[input].shape[from] * spread == it[output].shape[axis] * stride)
                .then_some((from, spread, stride))
        };
        let size = |(axis, extent): (usize, Option<Extent>)| match (extent, told(axis)) {
            (Some(Extent::Fixed(size)), _) => Ok(size),
            _ if is_alone => Ok(-1),
            // A zero repeats the input's size.
            (_, Some((from, 1, 1))) if from == axis => Ok(0),
            (_, Some((from, over, under))) => {
                let size = self.scopes.size(data, from);
                Err(self.scopes.linear(&size, over, 0, under))
            }
            (Some(extent), None) => Err(self.extent(extent)),
            (None, None) => Ok(-1),
        };
        let sizes = extents.into_iter().enumerate().map(size).collect();
        self.list(sizes)
    }

    /// A list of sizes, each a number or the name of one.
    fn list(&mut self, sizes: Vec<Result<Dim, String>>) -> String {
        if let Ok(numbers) = sizes.iter().cloned().collect::<Result<Vec<_>, _>>() {
            return self.scopes.ints(&numbers);
        }
        let names: Vec<_> = sizes
            .into_iter()
            .map(|size| size.map_or_else(|name| name, |size| self.scopes.ints(&[size])))
            .collect();
        self.scopes.concat(&names)
    }

    fn extent(&mut self, extent: Extent) -> String {
        match extent {
            Extent::Fixed(size) => self.scopes.ints(&[size]),
            Extent::Scaled { input, axis, over, under } => {
                let (size, common) = (self.scopes.size(self.source.name(input), axis), gcd(over, under));
                self.scopes.linear(&size, over / common, 0, under / common)
            }
        }
    }

    /// Writes a Shape or a Size without its tensor, which may never be whole.
    pub fn measure(&mut self, operator: usize, extents: &[Extent]) {
        let (node, rank) = (self.source.node(operator, 0), extents.len() as Dim);
        let bound = |at: Dim| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize;
        let (start, end) = (bound(node.int("start", 0)), bound(node.int("end", rank)));
        let size = |&extent: &Extent| {
            if let Extent::Fixed(size) = extent { Ok(size) } else { Err(self.extent(extent)) }
        };
        let sizes = extents[start..end.max(start)].iter().map(size).collect();
        let shape = self.list(sizes);
        self.scopes.push(match node.kind() {
            "Shape" => message::node("Identity", &[shape], &node.proto.outputs),
            _ => message::with_int(message::node("ReduceProd", &[shape], &node.proto.outputs), "keepdims", 0),
        });
    }
}
