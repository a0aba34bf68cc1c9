//! Which variables keep a line's blocks, and which statement stores them there.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::PyTraceback;
use tenure_profile::source::Source;
use tenure_profile::{Finding, Frame, Holding, Link};
use tenure_runtime::profile::{Block, PILE_BLOCKS};

use super::lines::{Graph, LEAST_REPEATS, Line};
use super::paths::{self, Path};
use super::search::{Holder, Search};
use super::sources::Sources;
use super::variables::Scope;
use super::{objects, statements};

/// The share of a line's bytes that a pile must have, and that which a few blocks must.
const LEAST_SHARE: f64 = 0.02;
const LARGE_SHARE: f64 = 0.4;
const MOST_SITES: usize = 1000;
/// A container that the source names is looked for among this many.
const MOST_CONTAINERS: usize = 200;
const LEAST_UNUSED_BYTES: f64 = (4 << 20) as f64;

pub struct Look<'a, 'py> {
    pub search: &'a Search<'a, 'py>,
    pub graphs: &'a [Graph],
    /// A frame in each of the user's files.
    pub files: Vec<Frame>,
    pub sources: Sources<'py>,
}

impl Look<'_, '_> {
    pub fn holdings(&mut self, line: &Line<'_>) -> Vec<Holding> {
        let search = self.search;
        // Of several that hold a block, the one that is deepest in a container keeps it for longest.
        let keeper = |&(block, sharers): &(Block, &[Holder])| {
            let own = sharers.iter().map(|holder| holder.node).filter(|&node| search.is_the_users(node));
            own.max_by_key(|&node| search.nodes[node].parent.is_some())
                .map(|node| (node, block.bytes as f64 * search.nodes[node].weight, block.stack))
        };
        let kept: Vec<_> = line.found.iter().filter_map(keeper).collect();
        let share = |bytes: f64| (bytes / line.live_bytes as f64).min(1.0);
        let mut found = Vec::new();
        for path in paths::find(search, kept.iter().map(|it| (it.0, it.1))) {
            let count: f64 = path.items.iter().map(|&it| search.nodes[kept[it].0].weight).sum();
            let share = share(path.items.iter().map(|&it| kept[it].1).sum());
            if count >= LEAST_REPEATS && share >= LEAST_SHARE || share >= LARGE_SHARE {
                let mut chain = search.ancestors(kept[path.items[0]].0);
                let has_traceback =
                    chain.any(|node| search.nodes[node].object.is_instance_of::<PyTraceback>());
                let mut sites: BTreeMap<_, f32> = BTreeMap::new();
                for &(_, bytes, stack) in path.items.iter().map(|&it| &kept[it]) {
                    *sites.entry(stack).or_default() +=
                        line.sites.get(&stack).map_or(0.0, |&live| bytes / live as f64) as f32;
                }
                let sites = sites.into_iter().take(MOST_SITES).collect();
                found.push(Holding { sites, has_traceback, ..self.holding(line, &path, Link::Plain, share) });
            }
        }
        // A graph keeps what nothing else was seen to.
        let (rest, most) =
            (1.0 - share(kept.iter().map(|it| it.1).sum()), line.nodes.values().copied().fold(0.0, f64::max));
        for (&index, &nodes) in line.nodes.iter().filter(|it| rest >= LEAST_SHARE && *it.1 >= most / 2.0) {
            let graph = &self.graphs[index];
            found.push(self.holding(line, &graph.path, graph.link, rest * nodes / most));
        }
        if found.iter().all(|it| f64::from(it.share) < LARGE_SHARE) && line.live_blocks >= PILE_BLOCKS {
            found.extend(self.by_source(line, rest));
        }
        found
    }

    fn holding(&mut self, line: &Line<'_>, path: &Path, link: Link, share: f64) -> Holding {
        let whole = path.text.len();
        // What follows the name that the program stores under is the inside of someone else's object.
        let stores = |(name, end): &(String, usize)| {
            let test = |source: &Source, at| {
                statements::stores_in(&source.0[at], name) || statements::caches(source, at, name)
            };
            Some((self.nearest(line, test)?, *end))
        };
        let found = match link {
            Link::GradientGraph => {
                self.nearest(line, |source, at| source.0[at].code().contains("create_graph")).zip(Some(whole))
            }
            _ => path.names.iter().rev().find_map(stores),
        };
        let (store, end) = found.unzip();
        let is_global = self.search.variables.all[path.variable].scope == Scope::Global;
        Holding { is_global, link, store, ..line.holding(&path.text[..end.unwrap_or(whole)], share) }
    }

    /// No reference leads from a native object, such as an image, to its blocks, and none to a graph that holds itself. But
    /// the source may say where a result goes.
    fn by_source(&mut self, line: &Line<'_>, share: f64) -> Option<Holding> {
        let frame = line.frames.first().filter(|_| share >= LARGE_SHARE && line.nodes.is_empty())?;
        let source = self.sources.of(frame);
        let index = source.find(frame.line)?;
        let (search, store) = (self.search, |at| Some(statements::frame(&source, &frame.file, at)));
        if let Some((path, at)) = statements::context_of_result(&source, index) {
            return Some(Holding { store: store(at), ..line.holding(path, share) });
        }
        let (name, at) = statements::container_of_result(&source, index)?;
        let is_pile = |&node: &usize| {
            search.is_the_users(node) && objects::holds_native_objects(&search.nodes[node].object)
        };
        let piles = (0..search.nodes.len()).filter(is_pile).take(MOST_CONTAINERS);
        let mut paths = piles.flat_map(|node| paths::find(search, [(node, 1.0)].into_iter()));
        let path = paths.find(|path| path.is_exact && path.names.last().is_some_and(|it| it.0 == name))?;
        let is_global = search.variables.all[path.variable].scope == Scope::Global;
        Some(Holding { is_global, store: store(at), ..line.holding(&path.text, share) })
    }

    /// Of the statements that pass a test, the nearest to a line or to one of its callers.
    fn nearest(&mut self, line: &Line<'_>, test: impl Fn(&Source, usize) -> bool) -> Option<Frame> {
        let mut found = Vec::new();
        for (is_far, near) in
            line.frames.iter().map(|it| (false, it)).chain(self.files.iter().map(|it| (true, it)))
        {
            if is_far && !found.is_empty() {
                break;
            }
            let source = self.sources.of(near);
            // A result is stored after it is made.
            let distance = |at: usize| {
                (*source.0[at].lines.end() < near.line, source.0[at].lines.start().abs_diff(near.line))
            };
            let best = (0..source.0.len()).filter(|&at| test(&source, at)).min_by_key(|&at| distance(at));
            found.extend(best.map(|at| (distance(at), statements::frame(&source, &near.file, at))));
        }
        found.into_iter().min_by_key(|it| it.0).map(|it| it.1)
    }

    pub fn unused(&mut self, line: &Line<'_>) -> Vec<Finding> {
        let (search, mut variables) = (self.search, BTreeMap::<usize, f64>::new());
        for (block, sharers) in line.found.iter().filter(|_| search.is_complete) {
            let first = &search.nodes[sharers[0].node];
            let is_its_own =
                |node: usize| search.nodes[node].variable == first.variable && !search.nodes[node].is_shared;
            if sharers.iter().all(|holder| search.ancestors(holder.node).all(is_its_own)) {
                *variables.entry(first.variable).or_default() += block.bytes as f64 * first.weight;
            }
        }
        let finding = |(variable, bytes): (usize, f64)| {
            let variable = Some(&search.variables.all[variable]).filter(|_| bytes >= LEAST_UNUSED_BYTES)?;
            let running = &search.variables.frames[variable.frame?];
            let last_use =
                Box::new(statements::last_use(&self.sources.of(running), running, &variable.name)?);
            let share = (bytes / line.live_bytes as f64).min(1.0) as f32;
            Some(Finding::Unused {
                stack: line.stack,
                variable: Frame::clip(&variable.name),
                share,
                last_use,
            })
        };
        variables.into_iter().filter_map(finding).collect()
    }
}
