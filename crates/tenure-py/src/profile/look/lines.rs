//! Sorts what a search has found by the line that made it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use tenure_profile::{Content, Frame, Holding, Link, Place, StackId};
use tenure_runtime::profile::{Block, Recorder};

use super::graphs;
use super::paths::{self, Path};
use super::search::{Holder, Search};

/// Lines that hold less are left out, and so are all but the largest.
pub const LEAST_BYTES: u64 = 32 << 10;
const MOST_LINES: usize = 40;
/// A variable that keeps fewer of a line's results may only have the latest.
pub const LEAST_REPEATS: f64 = 4.0;
/// The most nodes of graphs that are walked from one path, and the most paths.
const MOST_NODES: usize = 12_000;
const MOST_GRAPHS: usize = 8;

/// One of the user's lines, as it was called.
#[derive(Default)]
pub struct Line<'a> {
    pub stack: StackId,
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// The live bytes of each stack in it.
    pub sites: HashMap<StackId, u64>,
    /// The user's frames, from its own out.
    pub frames: Vec<Frame>,
    /// Its blocks that were found, each with all that hold it.
    pub found: Vec<(Block, &'a [Holder])>,
    /// For each path to a graph, by its index: the nodes that the line has recorded there.
    pub nodes: BTreeMap<usize, f64>,
}

impl Line<'_> {
    /// That a path keeps a share of it, with nothing known of how.
    pub fn holding(&self, path: &str, share: f64) -> Holding {
        let (stack, line_bytes, path, share) = (self.stack, self.live_bytes, Frame::clip(path), share as f32);
        Holding {
            stack,
            path,
            is_global: false,
            link: Link::Plain,
            share,
            line_bytes,
            sites: Vec::new(),
            has_traceback: false,
            store: None,
        }
    }
}

/// A path to tensors that have graphs, with the nodes' sequence numbers, and how many each stands for.
pub struct Graph {
    pub path: Path,
    pub link: Link,
    pub numbers: Vec<u64>,
    pub weight: f64,
}

pub fn find_graphs(search: &Search<'_, '_>) -> Vec<Graph> {
    let tensors: Vec<_> =
        search.tensors.iter().filter(|it| it.1.requires_grad && search.is_the_users(it.0)).collect();
    let last_nodes = graphs::last_nodes(&tensors.iter().map(|it| it.1.address).collect::<Vec<_>>());
    let mut found = Vec::new();
    for (side, link) in [Link::Graph, Link::GradientGraph].into_iter().enumerate() {
        let roots: Vec<_> = tensors
            .iter()
            .zip(&last_nodes)
            .map(|(it, last)| (it.0, last[side]))
            .filter(|it| it.1 != 0)
            .collect();
        let mut paths = paths::find(search, roots.iter().map(|it| (it.0, search.nodes[it.0].weight)));
        paths.sort_by_key(|path| Reverse(path.items.len()));
        for mut path in paths.into_iter().take(MOST_GRAPHS) {
            let (numbers, walked) =
                graphs::walk(&path.items.iter().map(|&it| roots[it].1).collect::<Vec<_>>(), MOST_NODES);
            let weight =
                path.items.iter().map(|&it| search.nodes[roots[it].0].weight).sum::<f64>() / walked as f64;
            if link == Link::GradientGraph {
                path.text += if path.is_exact || path.text.ends_with('*') { ".grad" } else { ".*.grad" };
            }
            found.push(Graph { path, link, numbers, weight });
        }
    }
    found
}

/// The lines that hold the most, from the largest.
pub fn find_lines<'a>(recorder: &Recorder, search: &'a Search<'_, '_>, graphs: &[Graph]) -> Vec<Line<'a>> {
    let (process, mut lines) = (recorder.journal.process(), HashMap::<_, Line<'_>>::default());
    let (stacks, mut known) = (&process.stacks, HashMap::default());
    let mut line_of = |stack| *known.entry(stack).or_insert_with(|| stacks.line_of(stack));
    for account in &process.accounts {
        let is_tensor = |stack| stacks.content(stack) == Content::Tensors;
        for site in account
            .sites()
            .iter()
            .filter(|it| it.live_bytes > 0 && is_tensor(it.stack) != (account.place == Place::Process))
        {
            let line = lines.entry(line_of(site.stack)).or_default();
            line.sites.insert(site.stack, site.live_bytes);
            (line.live_bytes, line.live_blocks) =
                (line.live_bytes + site.live_bytes, line.live_blocks.max(site.live_blocks));
        }
    }
    for sharers in search.holders.chunk_by(|a, b| a.block == b.block) {
        let Some(block) = recorder.block_at(sharers[0].block) else { continue };
        lines.entry(line_of(block.stack)).or_default().found.push((block, sharers));
    }
    for (index, graph) in graphs.iter().enumerate() {
        let mut counts: HashMap<StackId, f64> = HashMap::default();
        for stack in graph.numbers.iter().filter_map(|&number| recorder.attribution.of_node(number)) {
            *counts.entry(stack).or_default() += graph.weight;
        }
        // One operation may record several nodes, but only a pile of graphs has every operation several times.
        if counts.values().all(|&count| count >= LEAST_REPEATS)
            || counts.values().sum::<f64>() >= 4.0 * LEAST_REPEATS * counts.len() as f64
        {
            for (stack, count) in counts {
                *lines.entry(line_of(stack)).or_default().nodes.entry(index).or_default() += count;
            }
        }
    }
    let mut lines: Vec<_> = lines.into_iter().map(|(stack, line)| Line { stack, ..line }).collect();
    lines.retain(|line| line.stack != 0 && line.live_bytes >= LEAST_BYTES);
    lines.sort_by_key(|line| (Reverse(line.live_bytes), line.stack));
    lines.truncate(MOST_LINES);
    for line in &mut lines {
        let frames = stacks.walk(line.stack).map(|it| &stacks.frames()[it as usize]);
        line.frames = frames.filter(|it| it.is_own()).cloned().collect();
    }
    lines
}
