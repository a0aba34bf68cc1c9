//! The whole arena that TFLite Micro needs for a file, found by imitating its start-up.
//!
//! The arena's head holds tensors and scratch, and before that the temporaries of start-up. Its tail
//! grows down from the end, and holds what stays: records, kernels' own data, and variables.

mod placement;

use std::collections::{HashMap, HashSet};

use placement::{Block, MAX_BLOCKS, height};

use super::demand::Demand;
use super::read::{Contents, contents};
use super::schema::RESOURCE_TYPE;
use super::sizes::Sizes;
use super::{ALIGNMENT, PresentPlan};
use crate::error::Result;
use crate::graph::{Operator, Storage, TensorId, product};
use crate::planning::Timeline;
use crate::{Error, Target};

/// While kernels are prepared, there is room for this many more requests for scratch.
const SPARE_REQUESTS: u64 = 12;
/// What the runtime's planner needs for each block that it places.
const PLANNER_BYTES: u64 = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arena {
    /// The least that works. It exceeds its two parts where start-up needs more than a run.
    pub bytes: u64,
    /// The head: tensors and scratch.
    pub tensor_bytes: u64,
    /// The tail.
    pub record_bytes: u64,
    /// Kinds of operator. If there is one, `bytes` is a lower bound.
    pub unpriced: Vec<String>,
}

/// The file is taken as it is, with the plan that it may have.
pub fn arena(file: &[u8], target: Target) -> Result<Arena> {
    let contents = contents(file, Some(target))?;
    let plan = PresentPlan::of(file)?.map(|plan| plan.offsets).unwrap_or_default();
    let blocks = blocks(&contents, &plan)?;
    let mut start = StartUp { contents: &contents, sizes: Sizes::of(target), tail: 0, most: 0 };
    start.make_records();
    let requests = start.prepare_kernels();
    start.plan(requests, blocks.len() as u64, &plan);
    start.describe_ends();
    let tensor_bytes = height(&blocks);
    start.use_head(tensor_bytes);

    let mut named = HashSet::new();
    let unpriced =
        operators(&contents).filter(|(operator, demand)| !demand.is_known && named.insert(&operator.kind));
    Ok(Arena {
        bytes: start.most.next_multiple_of(ALIGNMENT),
        tensor_bytes,
        record_bytes: start.tail.next_multiple_of(ALIGNMENT),
        unpriced: unpriced.map(|(operator, _)| operator.kind.clone()).collect(),
    })
}

/// What each operator adds to the tail, without its tensors' records. By subgraph and position.
pub fn operator_record_bytes(file: &[u8], target: Target) -> Result<Vec<Vec<u64>>> {
    let sizes = Sizes::of(target);
    let price = |demand: &Demand| {
        let kept =
            demand.initial.iter().chain(&demand.prepared).map(|bytes| bytes.next_multiple_of(ALIGNMENT));
        let handles = sizes.pointer * demand.scratch.len() as u64;
        sizes.node + demand.options.0 + kept.sum::<u64>() + handles
    };
    Ok(contents(file, Some(target))?.demands.iter().map(|graph| graph.iter().map(price).collect()).collect())
}

/// What every tensor of a file adds to the tail, be it constant or unused.
pub fn tensor_record_bytes(target: Target) -> u64 {
    Sizes::of(target).tensor
}

fn operators(contents: &Contents) -> impl Iterator<Item = (&Operator, &Demand)> {
    contents.graph.operators().zip(contents.demands.iter().flatten())
}

/// The runtime gives a whole byte to a narrower element.
fn bytes(contents: &Contents, id: TensorId) -> u64 {
    let tensor = &contents.graph.tensors[id];
    product(&tensor.shape) as u64 * tensor.bits.div_ceil(8)
}

/// What lies in the head, in the runtime's order: tensors, and then scratch.
fn blocks(contents: &Contents, plan: &[Option<u64>]) -> Result<Vec<Block>> {
    let graph = &contents.graph;
    let timeline = Timeline::of(graph)?;
    // Whatever the main graph never reaches counts as alive at one time, before all else.
    let never = 0..1;
    let handles = graph.operators().filter(|operator| operator.kind == "VAR_HANDLE");
    let handles: HashSet<_> = handles.flat_map(|operator| &operator.writes).collect();
    let mut blocks = Vec::new();
    for (id, (tensor, lifetime)) in graph.tensors.iter().zip(&timeline.lifetimes).enumerate() {
        let offset = plan.get(id).copied().flatten();
        let steps = match tensor.storage {
            Storage::Arena if lifetime.is_empty() => never.clone(),
            Storage::Arena => lifetime.start + 1..lifetime.end + 1,
            Storage::Variable if contents.elements[id] == RESOURCE_TYPE && !handles.contains(&id) => {
                0..usize::MAX
            }
            Storage::Variable if offset.is_some() => 0..usize::MAX,
            _ => continue,
        };
        blocks.extend((bytes(contents, id) > 0).then(|| Block { bytes: bytes(contents, id), steps, offset }));
    }
    let mut runs = HashMap::new();
    for (at, step) in timeline.steps.iter().enumerate() {
        runs.entry((step.subgraph, step.operator)).or_insert(at + 1..0).end = at + 2;
    }
    for (subgraph, demands) in contents.demands.iter().enumerate() {
        for (operator, demand) in demands.iter().enumerate() {
            let steps = runs.get(&(subgraph, Some(operator))).unwrap_or(&never);
            blocks.extend(demand.scratch.iter().map(|&bytes| Block {
                bytes,
                steps: steps.clone(),
                offset: None,
            }));
        }
    }
    if blocks.len() > MAX_BLOCKS {
        return Err(Error::too_many(MAX_BLOCKS, "tensors in TFLite Micro's arena"));
    }
    Ok(blocks)
}

struct StartUp<'a> {
    contents: &'a Contents,
    sizes: Sizes,
    tail: u64,
    /// The most that head and tail have taken together.
    most: u64,
}

impl StartUp<'_> {
    fn keep(&mut self, bytes: u64, alignment: u64) {
        self.tail = self.tail.saturating_add(bytes).min(1 << 62).next_multiple_of(alignment);
    }

    fn keep_records(&mut self, count: usize, bytes: u64) {
        self.keep(count as u64 * bytes, self.sizes.pointer);
    }

    fn keep_buffers(&mut self, sizes: &[u64]) {
        sizes.iter().for_each(|&bytes| self.keep(bytes, ALIGNMENT));
    }

    fn use_head(&mut self, bytes: u64) {
        self.most = self.most.max(bytes.saturating_add(self.tail).min(1 << 63));
    }

    fn make_records(&mut self) {
        let (Contents { graph, demands, resources, .. }, sizes) = (self.contents, self.sizes);
        self.keep_records(1, sizes.allocators);
        if resources.count() > 0 {
            self.keep_buffers(&[sizes.pointer + 8, 5 * sizes.pointer * resources.count()]);
        }
        // The allocator of operators' options.
        self.keep_records(2, sizes.pointer);
        self.keep_records(graph.subgraphs.len(), sizes.subgraph);
        self.keep_records(graph.tensors.len(), sizes.tensor);
        self.keep_records(graph.operators().count(), sizes.node);
        demands.iter().flatten().for_each(|demand| self.keep(demand.options.0, demand.options.1));
        demands.iter().flatten().for_each(|demand| self.keep_buffers(&demand.initial));
    }

    /// Returns the number of requests for scratch.
    fn prepare_kernels(&mut self) -> u64 {
        let mut requests = 0;
        for demand in self.contents.demands.iter().flatten() {
            self.keep_buffers(&demand.prepared);
            let described = demand.inspected.iter().flat_map(|&tensor| self.description(tensor));
            let above = |top: u64, (bytes, alignment)| top.next_multiple_of(alignment) + bytes;
            self.use_head(described.fold(self.sizes.request * (requests + SPARE_REQUESTS), above));
            requests += demand.scratch.len() as u64;
        }
        requests
    }

    fn plan(&mut self, requests: u64, blocks: u64, plan: &[Option<u64>]) {
        let (Contents { graph, elements, .. }, sizes) = (self.contents, self.sizes);
        self.keep_records(requests as usize, sizes.pointer);
        for (id, tensor) in graph.tensors.iter().enumerate() {
            let is_planned = plan.get(id).is_some_and(Option::is_some);
            if tensor.storage == Storage::Variable && elements[id] != RESOURCE_TYPE && !is_planned {
                self.keep(bytes(self.contents, id), ALIGNMENT);
            }
        }
        let lists = sizes.request * (requests + SPARE_REQUESTS)
            + sizes.pointer * graph.subgraphs.len() as u64
            + sizes.lifetime * (graph.tensors.len() as u64 + requests);
        let skipped = self.tail.next_multiple_of(ALIGNMENT) - self.tail;
        self.use_head(lists.next_multiple_of(ALIGNMENT) + PLANNER_BYTES * blocks + skipped);
    }

    /// The program is handed a lasting description of each input and output.
    fn describe_ends(&mut self) {
        let main = &self.contents.graph.subgraphs[0];
        for ends in [&main.inputs, &main.outputs] {
            self.keep(self.sizes.pointer * ends.len() as u64, ALIGNMENT);
            for &end in ends {
                self.description(end).into_iter().for_each(|(bytes, alignment)| self.keep(bytes, alignment));
            }
        }
    }

    /// The sizes and alignments of a `TfLiteTensor`, its quantisation, and its zero points.
    fn description(&self, tensor: TensorId) -> Vec<(u64, u64)> {
        let (pointer, scales) = (self.sizes.pointer, self.contents.scales[tensor]);
        let parts = [(8 * pointer, pointer), (3 * pointer, pointer), (4 + 4 * scales, 4)];
        parts[..if scales > 0 { 3 } else { 1 }].to_vec()
    }
}
