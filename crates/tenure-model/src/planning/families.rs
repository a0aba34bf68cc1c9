//! Applies the rules. A family is a tensor, its root, with all the tensors that lie in it; the
//! planner holds a family's bytes whole from its first write to its last read.

use std::ops::Range;

use super::loads::Loads;
use super::timeline::Timeline;
use crate::graph::{Graph, Sharing, Tensor, TensorId};

const INPUT: u8 = 1;
const OUTPUT: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rules {
    pub views: bool,
    /// Views of a part of their source, which keep all of it alive.
    pub partial_views: bool,
    pub in_place: bool,
    pub concatenation: bool,
    pub overlap: bool,
}

/// Which tensors share bytes.
#[derive(Clone, Debug)]
pub struct Families {
    /// By tensor: its root, and its offset there.
    pub places: Vec<(TensorId, u64)>,
    /// Roots that may overlap: the lower, the higher, and the least distance between them.
    pub overlaps: Vec<(TensorId, TensorId, u64)>,
    pub loads: Loads,
}

impl Families {
    pub fn new(graph: &Graph, timeline: &Timeline, rules: Rules, alignment: u64) -> Self {
        let tensors = 0..graph.tensors.len();
        let mut builder = Builder {
            graph,
            timeline,
            alignment,
            sizes: graph.tensors.iter().map(Tensor::bytes).collect(),
            parents: tensors.clone().map(|tensor| (tensor, 0)).collect(),
            spans: timeline.lifetimes.clone(),
            members: tensors.clone().map(|tensor| vec![tensor]).collect(),
            ends: vec![0; graph.tensors.len()],
            loads: Loads::of(graph, timeline, alignment),
        };
        if graph.keeps_inputs {
            graph.subgraphs[0].inputs.iter().for_each(|&input| builder.ends[input] |= INPUT);
            graph.subgraphs[0].outputs.iter().for_each(|&output| builder.ends[output] |= OUTPUT);
        }
        for (step, operator) in timeline.operators(graph) {
            match &operator.sharing {
                Sharing::Views { source, parts } if rules.views => {
                    builder.views(*source, parts, rules.partial_views)
                }
                Sharing::InPlace { output, inputs } if rules.in_place => {
                    builder.in_place(step, inputs, *output)
                }
                Sharing::Concatenation { output, parts } if rules.concatenation => {
                    builder.concatenation(*output, parts)
                }
                _ => {}
            }
        }
        let overlaps = timeline.operators(graph).filter_map(|(step, operator)| match operator.sharing {
            Sharing::Overlap { input, output, distance } if rules.overlap => {
                builder.overlap(step, &operator.reads, input, output, distance)
            }
            _ => None,
        });
        let overlaps = overlaps.collect();
        Self { places: tensors.map(|tensor| builder.place(tensor)).collect(), overlaps, loads: builder.loads }
    }
}

struct Builder<'a> {
    graph: &'a Graph,
    timeline: &'a Timeline,
    alignment: u64,
    /// By tensor, in bytes.
    sizes: Vec<u64>,
    /// By tensor: one that it lies in, and the offset there. A root names itself.
    parents: Vec<(TensorId, u64)>,
    /// By root: when the family is held.
    spans: Vec<Range<usize>>,
    /// By root: the members that may still be alive.
    members: Vec<Vec<TensorId>>,
    /// By root: whether it holds an `INPUT` or an `OUTPUT`, where the two must stay apart.
    ends: Vec<u8>,
    loads: Loads,
}

impl Builder<'_> {
    fn views(&mut self, source: TensorId, parts: &[(TensorId, u64)], partial: bool) {
        let (root, base) = self.place(source);
        let parts: Vec<_> = (parts.iter())
            .filter(|&&(part, offset)| self.may_share(source, part) && offset.is_multiple_of(self.alignment))
            .filter(|&&(part, _)| partial || self.bytes(part) == self.bytes(source))
            .map(|&(part, offset)| (part, base + offset))
            .collect();
        self.adopt(root, &parts);
    }

    fn in_place(&mut self, step: usize, inputs: &[TensorId], output: TensorId) {
        for &input in inputs {
            if self.may_share(input, output) && self.may_overwrite(input, step) {
                let (root, offset) = self.place(input);
                if self.adopt(root, &[(output, offset)]) {
                    return;
                }
            }
        }
    }

    /// Whatever else lives in these bytes must also end here, and be read element for element.
    fn may_overwrite(&mut self, input: TensorId, step: usize) -> bool {
        let (root, target) = (self.place(input).0, self.bytes_in_root(input));
        let mut members = std::mem::take(&mut self.members[root]);
        members.retain(|&member| self.timeline.lifetimes[member].end > step);
        let harmless = members.iter().all(|&member| {
            let bytes = self.bytes_in_root(member);
            let apart = bytes.end <= target.start || target.end <= bytes.start;
            apart || (bytes == target && self.timeline.lifetimes[member].end == step + 1)
        });
        self.members[root] = members;
        harmless
    }

    fn concatenation(&mut self, output: TensorId, parts: &[(TensorId, u64)]) {
        // An input moves with its whole family, so it must fill it, and it can lie in one place only.
        let mut movable = Vec::new();
        for &(part, offset) in parts {
            let root = self.place(part).0;
            let fills = self.bytes(part) == self.bytes(root);
            if fills && self.may_share(part, output) && offset.is_multiple_of(self.alignment) {
                movable.push((root, offset));
            }
        }
        movable.sort_by_key(|&(root, _)| (self.spans[root].start, root));
        movable.dedup_by_key(|&mut (root, _)| root);
        // The earliest inputs hold the whole output the longest, so they are the first to be copied instead.
        let mut rest = &movable[..];
        while !rest.is_empty() && !self.adopt(output, rest) {
            rest = &rest[rest.len().div_ceil(2)..];
        }
    }

    /// The two families must meet at this step only, where nothing else of the input's is read.
    fn overlap(
        &mut self,
        step: usize,
        reads: &[TensorId],
        input: TensorId,
        output: TensorId,
        distance: u64,
    ) -> Option<(TensorId, TensorId, u64)> {
        let ((above, input_offset), (below, output_offset)) = (self.place(input), self.place(output));
        let distance =
            (distance + output_offset).saturating_sub(input_offset).next_multiple_of(self.alignment);
        let permitted = self.may_share(input, output)
            && above != below
            && self.spans[above].end == step + 1
            && self.spans[below].start == step
            && reads.iter().filter(|&&read| self.place(read).0 == above).count() == 1
            && distance < self.bytes(below);
        permitted.then(|| {
            let shared = (self.padded(below) - distance as i64).min(self.padded(above));
            self.loads.add(&(step..step + 1), -shared);
            (below, above, distance)
        })
    }

    /// A loop's body runs many times, so nothing is shared across a subgraph's edge.
    fn may_share(&self, a: TensorId, b: TensorId) -> bool {
        let plain = |tensor: TensorId| {
            !self.timeline.lifetimes[tensor].is_empty()
                && !self.timeline.irregular[tensor]
                && self.bytes(tensor) > 0
        };
        plain(a) && plain(b) && self.graph.tensors[a].subgraph == self.graph.tensors[b].subgraph
    }

    /// Puts other families in `root`, unless holding it for longer raises the peak of those steps.
    fn adopt(&mut self, root: TensorId, children: &[(TensorId, u64)]) -> bool {
        let hull = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        let Some(window) = children.iter().map(|&(child, _)| self.spans[child].clone()).reduce(hull) else {
            return false;
        };
        let ends = children.iter().fold(self.ends[root], |ends, &(child, _)| ends | self.ends[child]);
        if ends == INPUT | OUTPUT {
            return false;
        }
        let span = hull(window.clone(), self.spans[root].clone());
        let common = window.start.max(self.spans[root].start)..window.end.min(self.spans[root].end);
        if matches!(children, &[(only, _)] if self.bytes(only) == self.bytes(root)) && !common.is_empty() {
            // The usual case: no step gains, and those that held both now hold one.
            self.loads.add(&common, -self.padded(root));
        } else {
            let before = self.loads.highest(&window);
            self.count_merge(root, children, &span, 1);
            if self.loads.highest(&window) > before {
                self.count_merge(root, children, &span, -1);
                return false;
            }
        }
        (self.spans[root], self.ends[root]) = (span, ends);
        for &(child, offset) in children {
            self.parents[child] = (root, offset);
            let mut members = std::mem::take(&mut self.members[child]);
            if members.len() > self.members[root].len() {
                std::mem::swap(&mut members, &mut self.members[root]);
            }
            self.members[root].append(&mut members);
        }
        true
    }

    fn count_merge(&mut self, root: TensorId, children: &[(TensorId, u64)], span: &Range<usize>, sign: i64) {
        for old in children.iter().map(|&(child, _)| child).chain([root]) {
            self.loads.add(&self.spans[old], -sign * self.padded(old));
        }
        self.loads.add(span, sign * self.padded(root));
    }

    fn bytes(&self, tensor: TensorId) -> u64 {
        self.sizes[tensor]
    }

    fn padded(&self, tensor: TensorId) -> i64 {
        self.bytes(tensor).next_multiple_of(self.alignment) as i64
    }

    fn bytes_in_root(&mut self, tensor: TensorId) -> Range<u64> {
        let offset = self.place(tensor).1;
        offset..offset + self.bytes(tensor)
    }

    /// The tensor's root and its offset there. The path is halved on the way.
    fn place(&mut self, tensor: TensorId) -> (TensorId, u64) {
        let (mut at, mut total) = (tensor, 0);
        while self.parents[at].0 != at {
            let (parent, offset) = self.parents[at];
            let (grandparent, further) = self.parents[parent];
            self.parents[at] = (grandparent, offset + further);
            (at, total) = (grandparent, total + offset + further);
        }
        (at, total)
    }
}
