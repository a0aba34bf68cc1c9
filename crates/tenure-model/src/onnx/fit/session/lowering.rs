//! From a divided network to the graphs that ONNX Runtime makes of the written model.

use std::collections::HashMap;

use super::graph::{Call, Graph, Node, Origin, Value, ValueId};
use super::inferred::Inferred;
use super::layouts;
use crate::graph::{Dim, Tensor, TensorId};
use crate::onnx::element::Element;
use crate::onnx::fit::analysis::{Design, Kernels, Outline, Source, has_long_rows, stacked};
use crate::onnx::operators::{Layouts, Reuse};
use crate::splitting::{Action, Cut, Entry, Network, Operand, Piece, Split, Stage, Step};

/// About how many lists of indices are live while a stack is joined.
const ROW_LISTS: u64 = 5;

pub struct Lowering<'a> {
    source: &'a Source<'a>,
    kernels: &'a Kernels,
    design: Design,
    is_original: bool,
    inferred: &'a Inferred,
}

impl<'a> Lowering<'a> {
    pub fn new(
        source: &'a Source<'a>,
        kernels: &'a Kernels,
        inferred: &'a Inferred,
        design: Option<Design>,
    ) -> Self {
        Self { source, kernels, inferred, is_original: design.is_none(), design: design.unwrap_or_default() }
    }

    pub fn main(&self, network: &Network, outline: &Outline, entries: &[Entry]) -> Graph {
        let (mut main, stacks) = (Builder::new(self, network, false), self.stacks(network, entries));
        for (at, entry) in entries.iter().enumerate() {
            match outline.isolated_run(at) {
                None => main.add_entry(entry, &stacks),
                Some(run) if run.start == at => {
                    let (mut branch, results) = (Builder::new(self, network, true), outline.results(run));
                    entries[run.clone()].iter().for_each(|entry| branch.add_entry(entry, &stacks));
                    let inputs = main.made(
                        outline.network.steps[run.clone()]
                            .iter()
                            .flat_map(|step| step.inputs.iter().flatten()),
                    );
                    let outputs = results.iter().map(|&result| main.opaque(result)).collect();
                    main.add_call(inputs, outputs, Call::Branch(branch.finish_with(&results)));
                }
                Some(_) => {}
            }
        }
        main.finish_with(&network.outputs)
    }

    /// The body of a stage's loop along one cut.
    fn body(&self, network: &Network, split: &Split, cut: usize, stacks: &Stacks) -> Graph {
        let Split { stage: Stage { body, .. }, cuts, inner, .. } = split;
        let turn = inner.as_ref().map(|(turn, _)| turn);
        let mut builder = Builder::new(self, turn.unwrap_or(network), true);
        if cut + 1 < cuts.len() {
            let stacks = builder.add_loop(split, cut + 1, Vec::new(), stacks);
            let band = |(piece, stack): (&Piece, ValueId)| {
                let band = builder.piece(&piece.without_halo(), &cuts[..=cut]);
                builder.add_join(piece, cut + 1, stack, band);
                band
            };
            let bands = body.results().zip(stacks).map(band).collect();
            return builder.finish(bands);
        }
        // Where the body is divided again, its pieces are the tensors of that network.
        let piece = |piece: &Piece| {
            if turn.is_some() { builder.whole(piece.tensor) } else { builder.piece(piece, cuts) }
        };
        let values: Vec<_> = body.pieces.iter().map(piece).collect();
        let read = |builder: &mut Builder, operand| match operand {
            Operand::Piece(piece) => Some(values[piece]),
            Operand::Whole(tensor) => builder.active(tensor),
        };
        let mut kept = Vec::new();
        for action in &body.actions {
            match *action {
                Action::Slice { from: Operand::Piece(from), to } => {
                    builder.add_copy(Some(values[from]), values[to])
                }
                Action::Slice { to, .. } => {
                    // A stack's rows are gathered whole.
                    let Piece { tensor, spans } = &body.pieces[to];
                    let rows = stacks
                        .get(tensor)
                        .map(|&axis| spans.iter().map(|span| span.filter(|it| it.axis <= axis)).collect());
                    let rows = rows
                        .filter(|rows| rows != spans && turn.is_none())
                        .map(|spans| builder.piece(&Piece { tensor: *tensor, spans }, cuts));
                    rows.into_iter().for_each(|rows| builder.add_copy(None, rows));
                    builder.add_copy(rows, values[to]);
                }
                _ if turn.is_some() => {}
                Action::Run { step, ref inputs, ref outputs, .. } => {
                    let is_sliced = matches!(inputs.get(1), Some(Some(Operand::Piece(_))));
                    let inputs =
                        inputs.iter().flatten().filter_map(|&input| read(&mut builder, input)).collect();
                    let outputs = outputs.iter().map(|&piece| values[piece]).collect();
                    builder.add_step(&network.steps[step], inputs, outputs, is_sliced);
                }
                Action::Keep(piece) if body.pieces[piece] == body.pieces[piece].without_halo() => {
                    kept.push(values[piece])
                }
                Action::Keep(piece) => {
                    kept.push(builder.piece(&body.pieces[piece].without_halo(), cuts));
                    builder.add_copy(Some(values[piece]), kept[kept.len() - 1]);
                }
            }
        }
        if let Some((turn, entries)) = inner {
            let stacks = self.stacks(turn, entries);
            entries.iter().for_each(|entry| builder.add_entry(entry, &stacks));
            kept.extend(body.results().map(|piece| builder.whole(piece.tensor)));
        }
        builder.finish(kept)
    }

    fn stacks(&self, network: &Network, entries: &[Entry]) -> Stacks {
        let unjoined = stacked(self.source, network, entries);
        let results = entries.iter().filter_map(Entry::split).flat_map(|split| split.stage.body.results());
        results
            .filter(|it| unjoined.contains(&it.tensor))
            .map(|it| (it.tensor, it.result_span(0).axis))
            .collect()
    }
}

/// The results that are never joined, each with the axis along which it was cut.
type Stacks = HashMap<TensorId, usize>;

/// A shape at the fitted sizes, the bits of an element, and the first tensor that is declared like it.
type Shape = (Vec<Dim>, u64, Option<TensorId>);

struct Builder<'a> {
    lowering: &'a Lowering<'a>,
    network: &'a Network,
    /// The fitted model declares its shapes, with names for the open sizes.
    is_declared: bool,
    graph: Graph,
    wholes: HashMap<TensorId, ValueId>,
    shapes: HashMap<Shape, usize>,
    /// The node that the last step became part of, and the values that its steps read and write.
    last: Option<(usize, Vec<ValueId>)>,
}

impl<'a> Builder<'a> {
    fn new(lowering: &'a Lowering<'a>, network: &'a Network, is_declared: bool) -> Self {
        let (wholes, shapes) = (HashMap::new(), HashMap::new());
        Self { lowering, network, is_declared, graph: Graph::default(), wholes, shapes, last: None }
    }

    fn piece(&mut self, piece @ &Piece { tensor, .. }: &Piece, cuts: &[Cut]) -> ValueId {
        let source = self.lowering.source;
        let own = Tensor {
            shape: piece.shape(self.network, cuts),
            name: String::new(),
            ..self.network.tensors[tensor]
        };
        let is_static = source.is_static(tensor) && own.shape == source.shape(tensor);
        let is_known = is_static || self.is_declared || self.lowering.inferred.named.contains(&tensor);
        let (family, count) =
            ((self.is_declared && !is_static).then(|| source.families[tensor]), self.shapes.len());
        // The CPU's kernels compute in single precision.
        let bytes = own.bytes() << u32::from(source.element(tensor) == Element::FLOAT16);
        let shape = is_known.then(|| *self.shapes.entry((own.shape, own.bits, family)).or_insert(count));
        self.value(Value { tensor, bytes, is_static, shape })
    }

    fn value(&mut self, value: Value) -> ValueId {
        self.graph.values.push(value);
        self.graph.values.len() - 1
    }

    fn whole(&mut self, tensor: TensorId) -> ValueId {
        let value = self
            .wholes
            .get(&tensor)
            .copied()
            .unwrap_or_else(|| self.piece(&Piece { tensor, spans: Vec::new() }, &[]));
        *self.wholes.entry(tensor).or_insert(value)
    }

    fn active(&mut self, tensor: TensorId) -> Option<ValueId> {
        self.lowering.source.facts.tensors[tensor].is_active.then(|| self.whole(tensor))
    }

    /// A list that is computed from shapes. Small as it is, it can keep a large tensor out of a gap.
    fn given(&mut self, tensor: TensorId) -> Option<ValueId> {
        let &measured = self.lowering.inferred.measured.get(&tensor).filter(|_| self.lowering.is_original)?;
        let (is_new, list) = (!self.wholes.contains_key(&tensor), self.opaque(tensor));
        if is_new {
            let from = self.whole(measured);
            self.add_copy(Some(from), list);
        }
        Some(list)
    }

    fn add_entry(&mut self, entry: &Entry, stacks: &Stacks) {
        match entry {
            Entry::Whole(step) => {
                let step = &self.network.steps[*step];
                let read = |&input: &TensorId| self.active(input).or_else(|| self.given(input));
                let inputs = step.inputs.iter().flatten().filter_map(read).collect();
                let outputs = step.outputs.iter().map(|&output| self.whole(output)).collect();
                self.add_step(step, inputs, outputs, false);
            }
            Entry::Split(split) => {
                let inputs = self.made(split.stage.as_step().inputs.iter().flatten());
                for (piece, stack) in split.stage.body.results().zip(self.add_loop(split, 0, inputs, stacks))
                {
                    if stacks.contains_key(&piece.tensor) {
                        self.wholes.insert(piece.tensor, stack);
                    } else {
                        let whole = self.opaque(piece.tensor);
                        self.add_join(piece, 0, stack, whole);
                    }
                }
            }
        }
    }

    /// Those of these tensors that this graph has made.
    fn made<'b>(&self, tensors: impl Iterator<Item = &'b TensorId>) -> Vec<ValueId> {
        tensors.filter_map(|tensor| self.wholes.get(tensor).copied()).collect()
    }

    /// A whole tensor whose shape the runtime cannot infer.
    fn opaque(&mut self, tensor: TensorId) -> ValueId {
        let value = self.whole(tensor);
        (self.graph.values[value].shape, self.graph.values[value].is_static) = (None, false);
        value
    }

    /// Returns the stacks.
    fn add_loop(&mut self, split: &Split, cut: usize, inputs: Vec<ValueId>, stacks: &Stacks) -> Vec<ValueId> {
        let (body, turns) =
            (self.lowering.body(self.network, split, cut, stacks), split.cuts[cut].turns() as u64);
        let source = self.lowering.source;
        let is_fixed = split.stage.body.results().all(|it| {
            source.is_static(it.tensor) && self.network.tensors[it.tensor].shape == source.shape(it.tensor)
        });
        let stack =
            |piece: &Value| Value { bytes: piece.bytes * turns, is_static: false, shape: None, ..*piece };
        let outputs: Vec<_> =
            body.outputs.iter().map(|&piece| self.value(stack(&body.values[piece]))).collect();
        self.add_call(
            inputs,
            outputs.clone(),
            Call::Loop { turns, body, is_scan: self.lowering.design.is_ort_only, is_fixed },
        );
        outputs
    }

    fn add_call(&mut self, inputs: Vec<ValueId>, outputs: Vec<ValueId>, call: Call) {
        self.graph.nodes.push(Node { inputs, outputs, call: Some(call), ..Node::default() });
        self.last = None;
    }

    fn add_join(&mut self, piece: &Piece, cut: usize, mut stack: ValueId, whole: ValueId) {
        if !has_long_rows(self.lowering.source, piece.tensor, piece.result_span(cut).axis) {
            let moved = self.value(self.graph.values[stack].clone());
            self.add_copy(Some(std::mem::replace(&mut stack, moved)), moved);
        }
        let bytes = ROW_LISTS * 8 * self.network.size(piece.tensor, piece.result_span(cut).axis) as u64;
        let lists = self.value(Value { bytes, ..self.graph.values[stack] });
        self.add_copy(Some(stack), lists);
        self.graph.nodes.push(Node { inputs: vec![stack, lists], outputs: vec![whole], ..Node::default() });
    }

    fn add_copy(&mut self, from: Option<ValueId>, to: ValueId) {
        self.graph.nodes.push(Node {
            inputs: from.into_iter().collect(),
            outputs: vec![to],
            ..Node::default()
        });
    }

    fn add_step(
        &mut self,
        step: &Step,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
        has_sliced_weights: bool,
    ) {
        let Lowering { source, kernels, design, .. } = self.lowering;
        let mut kernel = kernels[&step.operator].clone();
        let is_float_convolution = kernel.multiplications > 0.0 && kernel.packed.is_none();
        if is_float_convolution && (has_sliced_weights || !design.copies.are_local(source, step, &kernel)) {
            kernel.layouts = Layouts::Plain;
        }
        // A sum with another activation is left to `layouts`.
        let joins = |(_, known): &&mut (_, Vec<_>)| step.fused && inputs.iter().all(|it| known.contains(it));
        let Some((last, known)) = self.last.as_mut().filter(joins) else {
            self.last = Some((self.graph.nodes.len(), [&inputs[..], &outputs].concat()));
            return self.graph.nodes.push(Node {
                inputs,
                outputs,
                kernel,
                fixed_scratch: step.fixed_scratch,
                ..Node::default()
            });
        };
        known.extend(&outputs);
        let node = &mut self.graph.nodes[*last];
        if kernel.multiplications > node.kernel.multiplications {
            node.kernel = kernel;
        }
        (node.outputs, node.origin, node.kernel.reuse) = (outputs, Origin::Fusion, Reuse::Never);
    }

    fn finish_with(mut self, results: &[TensorId]) -> Graph {
        let outputs = results.iter().map(|&result| self.whole(result)).collect();
        self.finish(outputs)
    }

    fn finish(mut self, outputs: Vec<ValueId>) -> Graph {
        // The runtime does not fuse a HardSwish that makes a graph's output, and it is then two operators.
        for node in self.graph.nodes.iter_mut().filter(|it| it.outputs.iter().any(|it| outputs.contains(it)))
        {
            let made = self.graph.values[node.outputs[0]].tensor;
            if node.origin == Origin::Fusion
                && self
                    .lowering
                    .source
                    .operators()
                    .iter()
                    .any(|it| it.writes == [made] && it.kind == "HardSwish")
            {
                node.kernel.scratch.extend([1.0; 2]);
            }
        }
        layouts::apply(self.network, Graph { outputs, ..self.graph })
    }
}
