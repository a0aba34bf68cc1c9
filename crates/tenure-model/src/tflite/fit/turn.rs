//! Writes a stage's body once: as a loop's body for all of the turns, or for one of them.

use std::collections::HashMap;
use std::ops::Range;

use super::draft::{Draft, Index, Subgraph, plain};
use crate::error::Result;
use crate::graph::{Dim, TensorId};
use crate::splitting::{Action, Cut, Network, Operand, Piece, Span, Split};
use crate::tflite::prepend::Value;
use crate::tflite::schema::INT32_TYPE;

/// The distance between two turns' entries in a table. It is at least any tensor's rank.
pub const ENTRY_LENGTH: Dim = 5;

pub struct Turn<'a, 'b> {
    pub draft: &'b mut Draft<'a>,
    pub graph: &'b mut Subgraph,
    network: &'b Network,
    split: &'b Split,
    /// The turns that it stands for, each by cut.
    turns: &'b [Vec<Dim>],
    /// Where this turn's entry lies in the tables, if there are several turns.
    counter: Option<Index>,
    /// Where the whole tensors are in `graph`.
    pub wholes: HashMap<TensorId, Index>,
    pieces: Vec<Index>,
    lookups: HashMap<Vec<Dim>, Index>,
}

/// A box in a tensor: its shape, and its first coordinates in each turn.
pub struct Region {
    pub shape: Vec<Dim>,
    pub origins: Vec<Vec<Dim>>,
}

impl<'a, 'b> Turn<'a, 'b> {
    pub fn new(
        (draft, graph): (&'b mut Draft<'a>, &'b mut Subgraph),
        (network, split): (&'b Network, &'b Split),
        turns: &'b [Vec<Dim>],
        counter: Option<Index>,
        wholes: HashMap<TensorId, Index>,
    ) -> Self {
        let pieces = vec![0; split.stage.body.pieces.len()];
        Self { draft, graph, network, split, turns, counter, wholes, pieces, lookups: HashMap::new() }
    }

    /// `keep` gets each result's tensor, its piece without the halo, and where that lies.
    pub fn write(
        &mut self,
        mut keep: impl FnMut(&mut Self, TensorId, Index, Region) -> Result<()>,
    ) -> Result<()> {
        let body = &self.split.stage.body;
        for action in &body.actions {
            match *action {
                Action::Slice { from, to } => {
                    let region = self.region(&body.pieces[to], Cut::rows);
                    self.pieces[to] = self.slice(from, body.pieces[to].tensor, &region)?;
                }
                Action::Run { step, ref inputs, ref outputs, .. } => self.run(step, inputs, outputs)?,
                Action::Keep(piece) => {
                    let (tensor, region) =
                        (body.pieces[piece].tensor, self.region(&body.pieces[piece], Cut::kept));
                    let cropped = self.slice(Operand::Piece(piece), tensor, &region)?;
                    keep(self, tensor, cropped, region)?;
                }
            }
        }
        Ok(())
    }

    fn region(&self, piece: &Piece, rows: impl Fn(Cut, Span, Dim, Dim) -> Range<Dim>) -> Region {
        let whole = &self.network.tensors[piece.tensor].shape;
        let mut region =
            Region { shape: whole.clone(), origins: vec![vec![0; whole.len()]; self.turns.len()] };
        for (cut, span) in piece.spans.iter().enumerate().filter_map(|(cut, span)| Some((cut, (*span)?))) {
            for (turn, origin) in self.turns.iter().zip(&mut region.origins) {
                let rows = rows(self.split.cuts[cut], span, whole[span.axis], turn[cut]);
                (origin[span.axis], region.shape[span.axis]) = (rows.start, rows.end - rows.start);
            }
        }
        region
    }

    fn operand(&mut self, operand: Operand) -> Index {
        match operand {
            Operand::Piece(piece) => self.pieces[piece],
            // A loop's body declares a constant again, on the same buffer.
            Operand::Whole(tensor) => {
                *self.wholes.entry(tensor).or_insert_with(|| self.graph.add(self.draft.old_tensor(tensor)))
            }
        }
    }

    fn slice(&mut self, from: Operand, tensor: TensorId, region: &Region) -> Result<Index> {
        let (source, mut begins) = (self.operand(from), region.origins.clone());
        if let Operand::Piece(piece) = from {
            let outer = self.region(&self.split.stage.body.pieces[piece], Cut::rows);
            if outer.shape == region.shape {
                return Ok(source);
            }
            begins
                .iter_mut()
                .flatten()
                .zip(outer.origins.iter().flatten())
                .for_each(|(begin, outer)| *begin -= outer);
        }
        let (begin, size) = (self.look_up(&begins), self.draft.sizes(self.graph, tensor, &region.shape));
        let output = self.graph.add(Value::Table(self.draft.like(tensor, &region.shape)?));
        self.add("SLICE", &[source, begin, size], output);
        Ok(output)
    }

    /// A list that has its own values in each turn.
    pub fn look_up(&mut self, by_turn: &[Vec<Dim>]) -> Index {
        let first = &by_turn[0];
        let Some(counter) = self.counter.filter(|_| by_turn.iter().any(|entry| entry != first)) else {
            return self.draft.list(self.graph, first);
        };
        if let Some(&known) = self.lookups.get(&by_turn.concat()) {
            return known;
        }
        let padded = |entry: &Vec<Dim>| [&entry[..], &[0; ENTRY_LENGTH as usize][entry.len()..]].concat();
        let table = self.draft.list(self.graph, &by_turn.iter().flat_map(padded).collect::<Vec<_>>());
        let length = [first.len() as Dim];
        let (size, entry) =
            (self.draft.list(self.graph, &length), self.graph.add(Value::Table(plain(INT32_TYPE, &length))));
        self.add("SLICE", &[table, counter, size], entry);
        self.lookups.insert(by_turn.concat(), entry);
        entry
    }

    pub fn add(&mut self, kind: &str, inputs: &[Index], output: Index) {
        self.graph.operators.push(self.draft.operator(kind, inputs, &[output], None));
    }

    fn run(&mut self, step: usize, inputs: &[Option<Operand>], outputs: &[usize]) -> Result<()> {
        let (position, pieces) = (self.network.steps[step].operator, &self.split.stage.body.pieces);
        for &output in outputs {
            let tensor =
                self.draft.like(pieces[output].tensor, &self.region(&pieces[output], Cut::rows).shape)?;
            self.pieces[output] = self.graph.add(Value::Table(tensor));
        }
        let (result, shape) = (pieces[outputs[0]].tensor, self.region(&pieces[outputs[0]], Cut::rows).shape);
        let outputs: Vec<_> = outputs.iter().map(|&output| self.pieces[output]).collect();
        // The input that states the output's shape.
        let stated = match self.draft.graph.subgraphs[0].operators[position].kind.as_str() {
            "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => {
                let source = inputs[0].map_or(-1, |input| self.operand(input));
                let sizes = self.draft.sizes(self.graph, result, &shape);
                self.add("RESHAPE", &[source, sizes], outputs[0]);
                return Ok(());
            }
            "TRANSPOSE_CONV" => Some((0, self.draft.list(self.graph, &shape))),
            "RESIZE_NEAREST_NEIGHBOR" | "RESIZE_BILINEAR" => {
                shape.get(1..3).map(|sides| (1, self.draft.list(self.graph, sides)))
            }
            "SLICE" => Some((2, self.draft.sizes(self.graph, result, &shape))),
            _ => None,
        };
        let input = |(at, input): (usize, &Option<Operand>)| match stated {
            Some((position, sizes)) if position == at => sizes,
            _ => input.map_or(-1, |input| self.operand(input)),
        };
        let inputs: Vec<_> = inputs.iter().enumerate().map(input).collect();
        self.graph.operators.push(self.draft.copy(position, &inputs, &outputs)?);
        Ok(())
    }
}
