//! Searches for the order of the main graph's operators with the lowest peak.
//!
//! What is alive depends only on which operators have run, not on their order, so the search keeps
//! one state for each such set. It is exact until a level outgrows its share of the work, and then
//! goes on from that level's best states. Its costs are estimates: the caller plans the result, and
//! keeps it only if it is smaller.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::families::Rules;
use super::layout::Schedule;
use crate::graph::{Graph, Operator, Sharing, TensorId};

/// In words copied and operators looked at: a second or so.
const WORK: usize = 100_000_000;
/// What allocating and hashing a state costs, in the same unit.
const STATE_WORK: usize = 100;
/// The most ready operators that are tried from one state.
const MAX_CHOICES: usize = 64;

/// The graph in the best order found.
pub fn search(stored: &Schedule, rules: Rules, alignment: u64) -> Graph {
    let mut graph = stored.graph.clone();
    match Search::new(stored, rules, alignment).run() {
        Some(order) => {
            let operators = &stored.graph.subgraphs[0].operators;
            graph.subgraphs[0].operators = order.iter().map(|&at| operators[at].clone()).collect();
        }
        None => graph.warnings.push("the graph is too large to search for a better order".into()),
    }
    graph
}

/// A tensor with its whole views.
#[derive(Clone, Default)]
struct Block {
    bytes: u64,
    readers: Vec<usize>,
    is_output: bool,
}

#[derive(Clone, Default)]
struct Task {
    before: Vec<usize>,
    after: Vec<usize>,
    reads: Vec<TensorId>,
    makes: Vec<TensorId>,
    /// Blocks that its output can lie in if they die here, with the bytes that each then saves.
    reuses: Vec<(TensorId, u64)>,
    /// The most that those can save together.
    most_reused: u64,
}

#[derive(Clone)]
struct State {
    done: Vec<u64>,
    count: usize,
    ready: Vec<usize>,
    live: u64,
    peak: u64,
    /// The last entry of its order in [`Search::trail`].
    last: Option<usize>,
}

impl State {
    fn has_run(&self, task: usize) -> bool {
        self.done[task / 64] >> (task % 64) & 1 == 1
    }
}

struct Search {
    blocks: Vec<Block>,
    tasks: Vec<Task>,
    input_bytes: u64,
    /// Every state's order, as a tree: a task, and the entry before it.
    trail: Vec<(usize, Option<usize>)>,
    work: usize,
}

impl Search {
    fn new(Schedule { graph, timeline }: &Schedule, rules: Rules, alignment: u64) -> Self {
        let main = &graph.subgraphs[0];
        let mut blocks = vec![Block::default(); graph.tensors.len()];
        for (tensor, _) in timeline.tensors() {
            blocks[tensor].bytes = graph.bytes(tensor).next_multiple_of(alignment);
        }
        let mut block_of: Vec<TensorId> = (0..blocks.len()).collect();
        let mut tasks = vec![Task::default(); main.operators.len()];
        for (at, (operator, task)) in main.operators.iter().zip(&mut tasks).enumerate() {
            let mut reuse = |inputs: &mut dyn Iterator<Item = TensorId>, output: TensorId, distance: u64| {
                task.most_reused = blocks[output].bytes.saturating_sub(distance);
                task.reuses = inputs.map(|input| (block_of[input], blocks[input].bytes)).collect();
            };
            match &operator.sharing {
                Sharing::InPlace { output, inputs } if rules.in_place => {
                    reuse(&mut inputs.iter().copied(), *output, 0)
                }
                Sharing::Overlap { input, output, distance } if rules.overlap => {
                    reuse(&mut [*input].into_iter(), *output, *distance)
                }
                Sharing::Views { source, parts } if rules.views => {
                    for &(part, _) in parts {
                        if blocks[part].bytes == blocks[*source].bytes && !timeline.irregular[part] {
                            block_of[part] = block_of[*source];
                        }
                    }
                }
                _ => {}
            }
            task.reads = operator.reads.iter().map(|&tensor| block_of[tensor]).collect();
            task.reads.sort_unstable();
            task.reads.dedup();
            task.reads.iter().for_each(|&block| blocks[block].readers.push(at));
            task.makes =
                operator.writes.iter().copied().filter(|&tensor| block_of[tensor] == tensor).collect();
        }
        let kept = main.inputs.iter().filter(|_| graph.keeps_inputs);
        main.outputs.iter().chain(kept).for_each(|&tensor| blocks[block_of[tensor]].is_output = true);
        link(&mut tasks, &main.operators, &timeline.irregular);
        let input_bytes = main.inputs.iter().map(|&input| blocks[input].bytes).fold(0, u64::saturating_add);
        Self { blocks, tasks, input_bytes, trail: Vec::new(), work: 0 }
    }

    fn run(mut self) -> Option<Vec<usize>> {
        let count = self.tasks.len();
        let start = State {
            done: vec![0; count.div_ceil(64)],
            count: 0,
            ready: (0..count).filter(|&task| self.tasks[task].before.is_empty()).collect(),
            live: self.input_bytes,
            peak: self.input_bytes,
            last: None,
        };
        let mut levels: Vec<HashMap<Vec<u64>, State>> = vec![HashMap::new(); count + 1];
        let start = self.settle(start);
        levels[start.count].insert(start.done.clone(), start);
        for level in 0..count {
            let mut states: Vec<_> = std::mem::take(&mut levels[level]).into_values().collect();
            states.sort_unstable_by_key(|state| (state.peak, state.live, state.last));
            let allowance = self.work + WORK.saturating_sub(self.work) / (count - level);
            for state in states {
                for &task in state.ready.iter().take(MAX_CHOICES) {
                    self.work += STATE_WORK + state.done.len() + state.ready.len();
                    let next = self.advance(state.clone(), task);
                    let next = self.settle(next);
                    match levels[next.count].entry(next.done.clone()) {
                        Entry::Occupied(known) if known.get().peak <= next.peak => {}
                        entry => drop(entry.insert_entry(next)),
                    }
                }
                if self.work > allowance {
                    break;
                }
            }
            if self.work > 4 * WORK {
                return None;
            }
        }
        let last = levels[count].values().next()?.last;
        let trail = std::iter::successors(last, |&entry| self.trail[entry].1);
        let mut order: Vec<_> = trail.map(|entry| self.trail[entry].0).collect();
        order.reverse();
        Some(order)
    }

    /// Runs the operators that raise neither the peak nor what stays alive: waiting cannot be better.
    fn settle(&mut self, mut state: State) -> State {
        let mut at = 0;
        while let Some(&task) = state.ready.get(at).filter(|_| self.work <= 4 * WORK) {
            let (during, after) = self.cost(&state, task);
            if during <= state.peak && after <= state.live {
                state = self.advance(state, task);
                at = 0;
            } else {
                at += 1;
            }
        }
        state
    }

    fn advance(&mut self, mut state: State, task: usize) -> State {
        let (during, after) = self.cost(&state, task);
        (state.peak, state.live) = (state.peak.max(during), after);
        state.done[task / 64] |= 1 << (task % 64);
        state.count += 1;
        self.work += state.ready.len();
        state.ready.retain(|&other| other != task);
        for &next in &self.tasks[task].after {
            self.work += 1;
            if self.tasks[next].before.iter().rev().all(|&earlier| state.has_run(earlier)) {
                state.ready.insert(state.ready.partition_point(|&other| other < next), next);
            }
        }
        self.trail.push((task, state.last));
        state.last = Some(self.trail.len() - 1);
        state
    }

    /// The bytes alive while the task runs, and afterwards.
    fn cost(&mut self, state: &State, index: usize) -> (u64, u64) {
        let task = &self.tasks[index];
        self.work += 4 + task.reads.len() + task.makes.len();
        let dies = |block: TensorId| {
            let Block { readers, is_output, .. } = &self.blocks[block];
            !is_output && readers.iter().rev().all(|&reader| reader == index || state.has_run(reader))
        };
        let bytes = |&block: &TensorId| self.blocks[block].bytes;
        let both = task.makes.iter().map(bytes).fold(state.live, u64::saturating_add);
        let freed = task.reads.iter().chain(&task.makes).filter(|&&block| dies(block)).map(bytes);
        let reused = task.reuses.iter().filter(|&&(block, _)| dies(block)).map(|&(_, bytes)| bytes).max();
        (
            both.saturating_sub(reused.unwrap_or(0).min(task.most_reused)),
            freed.fold(both, u64::saturating_sub),
        )
    }
}

/// An operator follows those that make its inputs. Stateful ones, and those that use a tensor with
/// no single writer, keep their order among themselves.
fn link(tasks: &mut [Task], operators: &[Operator], irregular: &[bool]) {
    let (mut writers, mut last_stateful) = (HashMap::new(), None);
    for (at, operator) in operators.iter().enumerate() {
        let needs = operator.reads.iter().chain(&operator.measures);
        let mut before: Vec<usize> = needs.filter_map(|tensor| writers.get(tensor).copied()).collect();
        if operator.stateful || operator.reads.iter().chain(&operator.writes).any(|&tensor| irregular[tensor])
        {
            before.extend(last_stateful.replace(at));
        }
        before.sort_unstable();
        before.dedup();
        before.iter().for_each(|&earlier| tasks[earlier].after.push(at));
        tasks[at].before = before;
        writers.extend(operator.writes.iter().map(|&tensor| (tensor, at)));
    }
}
