//! When each tensor is needed. A subgraph's steps nest inside the operator that calls it.

use std::ops::Range;

use crate::Error;
use crate::error::Result;
use crate::graph::{Graph, MAX_DEPTH, MAX_ITEMS, Operator, Storage, TensorId};

const MAX_USES: usize = 16 * MAX_ITEMS;

#[derive(Clone, Debug)]
pub struct Timeline {
    pub steps: Vec<Step>,
    /// By tensor. Empty for one that is outside the arena, or that nothing uses.
    pub lifetimes: Vec<Range<usize>>,
    /// By tensor: it is not written exactly once before it is read, so no rule applies to it.
    pub irregular: Vec<bool>,
}

/// An operator runs, or a subgraph's inputs arrive, or its outputs are taken.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub subgraph: usize,
    pub operator: Option<usize>,
}

impl Timeline {
    pub fn of(graph: &Graph) -> Result<Self> {
        let count = graph.tensors.len();
        let timeline =
            Self { steps: Vec::new(), lifetimes: vec![0..0; count], irregular: vec![false; count] };
        let mut walk = Walk { graph, timeline, uses: 0 };
        [0].iter().chain(&graph.entries).try_for_each(|&entry| walk.subgraph(entry, 0))?;
        Ok(walk.timeline)
    }

    /// Makes tensors of the main graph last until its outputs are taken.
    pub fn keep_to_the_end(&mut self, tensors: &[TensorId]) {
        let end = self.steps.iter().rposition(|step| step.subgraph == 0).map_or(0, |last| last + 1);
        for &tensor in tensors {
            if !self.lifetimes[tensor].is_empty() {
                self.lifetimes[tensor].end = end;
            }
        }
    }

    /// The operators with their steps, in order.
    pub fn operators<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = (usize, &'a Operator)> {
        (0..self.steps.len()).filter_map(|step| Some((step, self.operator(graph, step)?)))
    }

    pub fn operator<'a>(&self, graph: &'a Graph, step: usize) -> Option<&'a Operator> {
        let Step { subgraph, operator } = self.steps[step];
        Some(&graph.subgraphs[subgraph].operators[operator?])
    }

    /// The tensors that need a place, with their lifetimes.
    pub fn tensors(&self) -> impl Iterator<Item = (TensorId, Range<usize>)> {
        self.lifetimes.iter().cloned().enumerate().filter(|(_, lifetime)| !lifetime.is_empty())
    }
}

struct Walk<'a> {
    graph: &'a Graph,
    timeline: Timeline,
    uses: usize,
}

impl Walk<'_> {
    fn subgraph(&mut self, index: usize, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::too_many(MAX_DEPTH, "nested subgraphs, or a subgraph calls itself"));
        }
        let subgraph = &self.graph.subgraphs[index];
        let entry = self.step(index, None)?;
        self.write(&subgraph.inputs, entry);
        for (at, operator) in subgraph.operators.iter().enumerate() {
            let step = self.step(index, Some(at))?;
            self.read(&operator.reads, 0);
            self.write(&operator.writes, step);
            if !operator.calls.is_empty() {
                operator.calls.iter().try_for_each(|&callee| self.subgraph(callee, depth + 1))?;
                // A loop reads its inputs and writes its outputs until it ends.
                self.read(&operator.reads, 0);
                self.read(&operator.writes, 0);
            }
        }
        self.step(index, None)?;
        self.read(&subgraph.outputs, entry);
        Ok(())
    }

    fn step(&mut self, subgraph: usize, operator: Option<usize>) -> Result<usize> {
        if self.timeline.steps.len() == MAX_ITEMS {
            return Err(Error::too_many(MAX_ITEMS, "steps"));
        }
        if self.uses > MAX_USES {
            return Err(Error::too_many(MAX_USES, "operands"));
        }
        self.timeline.steps.push(Step { subgraph, operator });
        Ok(self.timeline.steps.len() - 1)
    }

    fn write(&mut self, tensors: &[TensorId], step: usize) {
        self.touch(tensors, step, true);
    }

    /// A tensor that nothing has written counts as living since `origin`.
    fn read(&mut self, tensors: &[TensorId], origin: usize) {
        self.touch(tensors, origin, false);
    }

    fn touch(&mut self, tensors: &[TensorId], origin: usize, is_write: bool) {
        self.uses += tensors.len();
        for &tensor in tensors.iter().filter(|&&id| self.graph.tensors[id].storage == Storage::Arena) {
            let lifetime = &mut self.timeline.lifetimes[tensor];
            let is_new = lifetime.end == 0;
            self.timeline.irregular[tensor] |= is_new != is_write;
            *lifetime = if is_new { origin } else { lifetime.start }..self.timeline.steps.len();
        }
    }
}
