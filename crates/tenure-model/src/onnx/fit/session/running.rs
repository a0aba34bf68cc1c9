//! Plays a model's runs on the arena.

use std::collections::HashSet;

use super::arena::{Arena, Chunk};
use super::graph::{Call, Graph, ValueId};
use super::schedule::{Schedule, Scheduled};

/// Later runs find other free chunks than the first did, and so touch more pages.
const RUNS: usize = 3;
/// A loop's later turns are like these. Their pieces are allocated in at most so many parts.
const TURNS: u64 = 3;
const PARTS: u64 = 16;

/// How a model is run.
pub struct Play {
    /// Each run first takes and frees so many bytes.
    pub reserved_bytes: u64,
    /// Every other request is this many times as large.
    pub excess: f64,
    /// Graphs other than loops' have memory patterns.
    pub has_patterns: bool,
    /// The main graph is a branch.
    pub is_wrapped: bool,
    /// The first request is for a few bytes, which last.
    pub starts_small: bool,
}

impl Default for Play {
    fn default() -> Self {
        Self { reserved_bytes: 0, excess: 1.0, has_patterns: true, is_wrapped: false, starts_small: false }
    }
}

impl Play {
    /// The arena's resident bytes once the model has run a few times.
    pub fn arena_bytes(&self, main: &Schedule) -> u64 {
        let mut player = Player { play: self, arena: Arena::new(), have_run: HashSet::new() };
        player.allocate(self.starts_small.into());
        for _ in 0..RUNS {
            let reservation = (self.reserved_bytes > 0).then(|| player.arena.allocate(self.reserved_bytes));
            player.free([reservation]);
            let counts = vec![1; main.graph.outputs.len()];
            let outputs =
                if self.is_wrapped { player.branch(main, &counts) } else { player.run(main, true, &counts) };
            player.free(outputs);
        }
        player.arena.resident_bytes()
    }
}

/// `None` for a tensor that lies in a pattern, or in a stack.
type Held = Option<Chunk>;

struct Player<'a> {
    play: &'a Play,
    arena: Arena,
    have_run: HashSet<*const Graph>,
}

impl Player<'_> {
    fn allocate(&mut self, bytes: u64) -> Held {
        (bytes > 0).then(|| self.arena.allocate((bytes as f64 * self.play.excess) as u64))
    }

    fn free(&mut self, all: impl IntoIterator<Item = Held>) {
        all.into_iter().flatten().for_each(|chunk| self.arena.free(chunk));
    }

    /// Returns the graph's outputs. `counts` says for how many of each it must find room: for none if an outer
    /// graph has the room, and for a whole stack in a Scan's first turn.
    fn run(&mut self, schedule: &Schedule, learns: bool, counts: &[u64]) -> Vec<Held> {
        let Graph { values, outputs, .. } = schedule.graph;
        let has_pattern = learns && !self.have_run.insert(schedule.graph);
        let pattern = self.allocate(if has_pattern { schedule.pattern_bytes } else { 0 });
        let count = |buffer: &ValueId| {
            outputs.iter().position(|it| it == buffer).map_or(u64::from(!has_pattern), |at| counts[at])
        };
        let mut buffers = vec![None; values.len()];
        for Scheduled { node, allocates, frees, called } in &schedule.steps {
            if let Some((call, called)) = node.call.as_ref().zip(called.as_ref()) {
                let results = self.call(call, called, &Vec::from_iter(node.outputs.iter().map(count)));
                node.outputs.iter().zip(results).for_each(|(&output, result)| buffers[output] = result);
            } else {
                allocates.iter().for_each(|it| buffers[*it] = self.allocate(count(it) * values[*it].bytes));
                let output = node.outputs.first().map_or(0, |&output| values[output].bytes);
                let sizes = node
                    .kernel
                    .scratch
                    .iter()
                    .map(|times| (times * output as f64) as u64)
                    .chain([node.fixed_scratch]);
                let scratch: Vec<_> = sizes.map(|bytes| self.allocate(bytes)).collect();
                self.free(scratch);
            }
            self.free(frees.iter().map(|&buffer| buffers[buffer].take()));
        }
        self.free([pattern]);
        outputs.iter().map(|&output| buffers[output].take()).collect()
    }

    /// An If allocates the results whose shapes it knows before it runs its branch.
    fn branch(&mut self, schedule: &Schedule, counts: &[u64]) -> Vec<Held> {
        let outputs =
            || schedule.graph.outputs.iter().map(|&output| &schedule.graph.values[output]).zip(counts);
        let early: Vec<_> =
            outputs().map(|(it, count)| self.allocate(u64::from(it.is_static) * count * it.bytes)).collect();
        let counts: Vec<_> = outputs().map(|(it, count)| u64::from(!it.is_static) * count).collect();
        let late = self.run(schedule, self.play.has_patterns, &counts);
        early.into_iter().zip(late).map(|(early, late)| early.or(late)).collect()
    }

    fn call(&mut self, call: &Call, called: &Schedule, counts: &[u64]) -> Vec<Held> {
        let &Call::Loop { turns, ref body, is_scan, is_fixed } = call else {
            return self.branch(called, counts);
        };
        let (played, stacked) = (turns.min(TURNS), Vec::from_iter(counts.iter().map(|count| count * turns)));
        let sizes = || body.outputs.iter().map(|&piece| body.values[piece].bytes);
        let stack = |player: &mut Self| -> Vec<_> {
            sizes().zip(&stacked).map(|(bytes, count)| player.allocate(bytes * count)).collect()
        };
        if is_scan {
            let stacks = if is_fixed { stack(self) } else { self.run(called, true, &stacked) };
            self.run(called, true, &vec![0; counts.len()]);
            self.run(called, true, &vec![0; counts.len()]);
            return stacks;
        }
        let mut pieces: Vec<_> =
            (0..played).flat_map(|_| self.run(called, true, &vec![1; counts.len()])).collect();
        let parts = (turns - played).min(PARTS);
        for _ in 0..parts {
            let pattern = self.allocate(called.pattern_bytes);
            pieces.extend(sizes().map(|bytes| self.allocate(bytes * (turns - played) / parts)));
            self.free([pattern]);
        }
        let stacks = stack(self);
        self.free(pieces);
        stacks
    }
}
