//! The order in which ONNX Runtime runs a graph's nodes, and the buffers that it gives to their outputs.

use super::graph::{Call, Graph, Node, ValueId};
use crate::onnx::operators::Reuse;

pub struct Schedule<'a> {
    pub graph: &'a Graph,
    pub steps: Vec<Scheduled<'a>>,
    pub pattern_bytes: u64,
}

/// A buffer is known by the first value that lies in it.
pub struct Scheduled<'a> {
    pub node: &'a Node,
    pub allocates: Vec<ValueId>,
    pub frees: Vec<ValueId>,
    pub called: Option<Box<Schedule<'a>>>,
}

impl<'a> Schedule<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (order, count) = (order(graph), graph.values.len());
        let mut planner =
            Planner { graph, buffers: vec![None; count], uses: vec![0; count], dead: Vec::new() };
        order
            .iter()
            .flat_map(|node| &node.inputs)
            .chain(&graph.outputs)
            .for_each(|&it| planner.uses[it] += 1);
        let (mut steps, mut last_uses) = (Vec::new(), vec![None; count]);
        for (at, node) in order.into_iter().enumerate() {
            let allocates =
                node.outputs.iter().copied().filter(|&output| planner.place(node, output)).collect();
            for &value in node.inputs.iter().chain(&node.outputs) {
                if let Some(buffer) = planner.release(value) {
                    last_uses[buffer] = Some(at);
                }
            }
            let called = node
                .call
                .as_ref()
                .map(|(Call::Branch(body) | Call::Loop { body, .. })| Self::new(body).into());
            steps.push(Scheduled { node, allocates, frees: Vec::new(), called });
        }
        for (buffer, at) in last_uses.into_iter().enumerate().filter_map(|(buffer, at)| Some((buffer, at?))) {
            steps[at].frees.push(buffer);
        }
        Self { graph, pattern_bytes: pattern_bytes(graph, &steps), steps }
    }
}

/// The *memory pattern*: from a graph's second run on, one block holds its buffers but for its outputs. Each has
/// the smallest gap that it fitted in during the first run.
fn pattern_bytes(graph: &Graph, steps: &[Scheduled]) -> u64 {
    let (mut live, mut end) = (Vec::<(u64, u64, ValueId)>::new(), 0);
    for step in steps {
        for &buffer in step.allocates.iter().filter(|it| !graph.outputs.contains(it)) {
            let bytes = graph.values[buffer].bytes;
            let gaps = (0..=live.len()).map(|at| {
                let start = at.checked_sub(1).map_or(0, |before| live[before].1);
                (live.get(at).map_or(end.max(start), |next| next.0) - start, at, start)
            });
            let last = (0, live.len(), live.last().map_or(0, |it| it.1));
            let (_, at, start) = gaps.filter(|gap| gap.0 >= bytes).min().unwrap_or(last);
            live.insert(at, (start, start + bytes, buffer));
            end = end.max(start + bytes);
        }
        live.retain(|it| !step.frees.contains(&it.2));
    }
    end
}

/// Depth first from the results, and the newest of a node's makers first.
fn order(graph: &Graph) -> Vec<&Node> {
    let (mut makers, mut is_read) = (vec![None; graph.values.len()], vec![false; graph.values.len()]);
    for (index, node) in graph.nodes.iter().enumerate() {
        node.outputs.iter().for_each(|&output| makers[output] = Some(index));
        node.inputs.iter().for_each(|&input| is_read[input] = true);
    }
    let is_leaf = |&index: &usize| graph.nodes[index].outputs.iter().all(|&output| !is_read[output]);
    let mut open: Vec<_> = (0..graph.nodes.len()).filter(is_leaf).map(|index| (index, false)).collect();
    let (mut order, mut is_seen) = (Vec::new(), vec![false; graph.nodes.len()]);
    while let Some((index, is_ready)) = open.pop() {
        if is_ready {
            order.push(&graph.nodes[index]);
        } else if !std::mem::replace(&mut is_seen[index], true) {
            let mut before: Vec<_> =
                graph.nodes[index].inputs.iter().filter_map(|&input| makers[input]).collect();
            before.sort_by_key(|&maker| (graph.nodes[maker].origin, maker));
            open.push((index, true));
            open.extend(before.into_iter().map(|maker| (maker, false)));
        }
    }
    order
}

struct Planner<'a> {
    graph: &'a Graph,
    /// By value. `None` for what lies outside the graph.
    buffers: Vec<Option<ValueId>>,
    /// By buffer: the reads and writes that are still to come.
    uses: Vec<u32>,
    dead: Vec<ValueId>,
}

impl Planner<'_> {
    /// Gives an output a buffer, and says whether that is a new one. A dead buffer of the same shape is
    /// taken again, and so stays allocated meanwhile.
    fn place(&mut self, node: &Node, output: ValueId) -> bool {
        let shape = |value: ValueId| self.graph.values[value].shape;
        let is_alike = |value: ValueId| shape(output).is_some() && shape(value) == shape(output);
        let input =
            node.inputs.first().filter(|_| output == node.outputs[0]).map(|&it| (it, self.buffers[it]));
        let buffer = match (node.kernel.reuse, input) {
            _ if self.graph.outputs.contains(&output) => Some(output),
            (Reuse::View, Some((_, buffer))) => buffer,
            (Reuse::InPlace, Some((input, Some(buffer)))) if self.uses[buffer] == 1 && is_alike(input) => {
                Some(buffer)
            }
            _ => {
                Some(self.dead.iter().rposition(|&it| is_alike(it)).map_or(output, |at| self.dead.remove(at)))
            }
        };
        let uses = std::mem::take(&mut self.uses[output]) + 1;
        buffer.into_iter().for_each(|buffer| self.uses[buffer] += uses);
        self.buffers[output] = buffer;
        buffer == Some(output)
    }

    /// Returns the value's buffer if that dies here.
    fn release(&mut self, value: ValueId) -> Option<ValueId> {
        let buffer = self.buffers[value]?;
        self.uses[buffer] -= 1;
        let dies = self.uses[buffer] == 0;
        self.dead.extend((dies && self.graph.values[buffer].shape.is_some()).then_some(buffer));
        dies.then_some(buffer)
    }
}
