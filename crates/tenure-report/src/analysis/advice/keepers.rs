//! Hints about the variables that keep more than they need.

use std::collections::{BTreeMap, BTreeSet};

use tenure::ByteSize;
use tenure_profile::{Finding, Frame, Holding, Link, Process, StackId};

use super::hint::Hint;
use super::model::{Effect, Model};
use crate::analysis::leaks::Pile;
use crate::analysis::lines::{Location, short_position};
use crate::job::Job;

/// One thing to change, in all of the processes that run it.
#[derive(Default)]
struct Cause<'a> {
    effect: Effect,
    /// What it would set free, if it is a leak.
    leaked: u64,
    /// The most of that which one site makes, with its process and its stack.
    largest: Option<(u64, &'a Process, StackId)>,
    statement: Option<&'a Frame>,
    has_traceback: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Kept(Link),
    Views,
    Unused,
}

struct Causes<'a> {
    model: &'a Model<'a>,
    job: &'a Job,
    /// The paths in which results themselves pile up.
    stored: BTreeSet<&'a str>,
    by_path: BTreeMap<(Kind, &'a str), Cause<'a>>,
}

pub fn hints<'a>(job: &'a Job, model: &'a Model<'a>, piles: &[Pile<'a>]) -> Vec<Hint> {
    // Losses are next to nothing beside their graphs.
    let all: u64 = piles.iter().map(|pile| pile.growth.bytes).fold(0, u64::saturating_add);
    let keepers =
        piles.iter().flat_map(Pile::keepers).filter(|it| it.0.link == Link::Plain && it.1 >= all / 50);
    let mut causes =
        Causes { model, job, stored: keepers.map(|it| &*it.0.path).collect(), by_path: BTreeMap::new() };
    let piles: Vec<_> =
        piles.iter().filter(|pile| pile.place.to_string() == model.place.to_string()).collect();
    piles.iter().for_each(|pile| causes.add_pile(pile));
    for (index, process) in job.processes.iter().enumerate() {
        let is_pile = |stack| piles.iter().any(|it| it.process == index && it.growth.site.stack == stack);
        for finding in &process.findings {
            match *finding {
                Finding::Views { stack, ref variable, base_bytes, view_bytes } if !is_pile(stack) => {
                    causes.add_views(index, stack, variable, base_bytes, view_bytes)
                }
                Finding::Unused { stack, ref variable, share, ref last_use } => {
                    causes.add_unused(index, stack, variable, share.into(), last_use)
                }
                _ => {}
            }
        }
    }
    causes.by_path.into_iter().filter_map(|((kind, path), cause)| cause.hint(model, kind, path)).collect()
}

impl<'a> Causes<'a> {
    /// Notes that a change frees a share of a site's blocks, which is so many bytes.
    fn add(
        &mut self,
        key: (Kind, &'a str),
        process: usize,
        stack: StackId,
        share: f64,
        bytes: u64,
    ) -> &mut Cause<'a> {
        let cause = self.by_path.entry(key).or_default();
        if let Some(number) = self.model.number(process, stack) {
            let kept = cause.effect.shares.entry(number).or_insert(1.0);
            *kept = (*kept - share).clamp(0.0, 1.0);
        }
        if cause.largest.is_none_or(|largest| largest.0 < bytes) {
            cause.largest = Some((bytes, &self.job.processes[process], stack));
        }
        cause
    }

    fn add_pile(&mut self, pile: &Pile<'a>) {
        let (process, site) = (&*self.job.processes[pile.process], pile.growth.site);
        let views = process.findings.iter().find_map(|finding| match *finding {
            Finding::Views { stack, ref variable, base_bytes, view_bytes } if stack == site.stack => {
                Some((variable.as_str(), 1.0 - view_bytes as f64 / base_bytes.max(1) as f64))
            }
            _ => None,
        });
        let first = |is_plain| {
            pile.keepers().rev().filter(|it| (it.0.link == Link::Plain) == is_plain).max_by_key(|it| it.1)
        };
        let [(plain, in_plain), (graph, in_graph)] =
            [true, false].map(|is_plain| first(is_plain).map_or((None, 0), |it| (Some(it.0), it.1)));
        let mut found = Vec::new();
        found.extend(graph.map(|it| (Kind::Kept(it.link), &*it.path, in_graph, it.store.as_ref())));
        found.extend(
            pile.graph_variables(process)
                .next()
                .map(|it| (Kind::Kept(Link::Graph), it, pile.growth.bytes, None)),
        );
        found.extend(match (views, plain) {
            (Some((variable, share)), _) => {
                let (path, store) = plain.map_or((variable, None), |it| (&it.path, it.store.as_ref()));
                Some((Kind::Views, path, (pile.growth.bytes as f64 * share) as u64, store))
            }
            (None, plain) => {
                plain.map(|it| (Kind::Kept(Link::Plain), &*it.path, in_plain, it.store.as_ref()))
            }
        });
        // A result that is not stored keeps no graph either.
        let is_stored = |graph: &&Holding| self.stored.contains(&*graph.path);
        found.extend(
            graph
                .filter(is_stored)
                .map(|it| (Kind::Kept(Link::Plain), &*it.path, in_graph, it.store.as_ref())),
        );
        // One step's blocks are needed anyway.
        let most = site.live_bytes.max(pile.growth.bytes).max(1) as f64;
        let lasts = 1.0 - 1.0 / site.most_blocks.max(2) as f64;
        for (kind, path, bytes, store) in found {
            let cause = self.add((kind, path), pile.process, site.stack, lasts * bytes as f64 / most, bytes);
            (cause.leaked, cause.statement) = (cause.leaked.saturating_add(bytes), cause.statement.or(store));
            cause.has_traceback |= plain.is_some_and(|it| it.has_traceback);
        }
    }

    /// The views must be all that held the blocks: they outlived the making of them.
    fn add_views(&mut self, process: usize, stack: StackId, variable: &'a str, bases: u64, views: u64) {
        let source = self.model.number(process, stack).map(|number| &self.model.sources[number]);
        let Some(source) = source.filter(|it| it.site.live_bytes >= bases || it.site.most_blocks > 2) else {
            return;
        };
        let (freed, line) = (bases.saturating_sub(views), source.process.stacks.own_line(stack));
        // A single block is still made, and goes once the program has passed its line.
        let after = line.filter(|_| source.site.most_blocks == 1).cloned();
        let needed = if after.is_some() { 0 } else { source.mean_bytes() };
        let share = freed.saturating_sub(needed) as f64 / source.site.live_bytes.max(bases).max(1) as f64;
        self.add((Kind::Views, variable), process, stack, share, freed).effect.after = after;
    }

    fn add_unused(
        &mut self,
        process: usize,
        line: StackId,
        variable: &'a str,
        share: f64,
        last_use: &'a Frame,
    ) {
        let own = &*self.job.processes[process];
        let sites = own.account(self.model.place).into_iter().flat_map(|account| account.sites());
        // The line's temporaries are gone by then.
        for site in sites.filter(|site| own.stacks.line_of(site.stack) == line) {
            let cause = self.add((Kind::Unused, variable), process, site.stack, share, site.live_bytes);
            (cause.statement, cause.effect.after) = (Some(last_use), Some(last_use.clone()));
        }
    }
}

impl Cause<'_> {
    fn hint(self, model: &Model<'_>, kind: Kind, path: &str) -> Option<Hint> {
        let (_, process, stack) = self.largest?;
        let predicted = model.predict(&self.effect);
        let bytes = if self.leaked > 0 { self.leaked } else { model.total.saturating_sub(predicted) };
        if self.leaked == 0 && !model.is_worth(bytes) {
            return None;
        }
        let maker = process.stacks.own_line(stack);
        let position = |frame: Option<&Frame>| frame.map(|frame| short_position(&process.stacks, frame));
        let at = position(self.statement).map_or(String::new(), |position| format!(" at {position}"));
        let (size, made) = (ByteSize(bytes), position(maker).unwrap_or_else(|| "a library".to_owned()));
        let is_same_line = maker
            .zip(self.statement)
            .is_some_and(|(maker, store)| (&maker.file, &maker.detail) == (&store.file, &store.detail));
        let what = if is_same_line { size.to_string() } else { format!("{size} that {made} makes") };
        let is_cache = self.statement.is_some_and(|it| it.detail.starts_with('@'));
        let (name, text) = match kind {
            Kind::Kept(Link::Graph) => (
                "kept_graph",
                format!(
                    "Store .item() or .detach(){at}: `{path}` keeps each step's autograd graph, {size} in all."
                ),
            ),
            Kind::Kept(Link::GradientGraph) => (
                "kept_graph",
                format!(
                    "Set the gradients to None after each step, or use torch.autograd.grad{at}: with create_graph=True, `{path}` \
                     keeps each step's autograd graph, {size} in all."
                ),
            ),
            Kind::Kept(Link::Plain) if self.has_traceback => (
                "kept_results",
                format!(
                    "Store the exceptions' text, or clear their __traceback__{at}: through that, `{path}` keeps {what}."
                ),
            ),
            Kind::Kept(Link::Plain) if path.starts_with("ctx.") => (
                "kept_graph",
                format!(
                    "Use ctx.save_for_backward(){at}: a result in `{path}` keeps its own graph for good, {size} in all."
                ),
            ),
            Kind::Kept(Link::Plain) if is_cache => (
                "kept_results",
                format!("Give the cache{at} a small maxsize, or remove it: `{path}` keeps {what}."),
            ),
            Kind::Kept(Link::Plain) => (
                "kept_results",
                format!("Store less in `{path}`{at}, or empty it as you go: it keeps {what}."),
            ),
            Kind::Views => (
                "small_view",
                format!(
                    "Store a .copy() or a .clone() in `{path}`{at}: it holds small views, which keep {size} from {made} alive."
                ),
            ),
            Kind::Unused => (
                "unused_variable",
                format!(
                    "Add `del {path}` after the statement{at}: nothing names it later, and it adds {size} to the peak."
                ),
            ),
        };
        let location = self.statement.or(maker).map(Location::from).unwrap_or_default();
        Some(Hint { bytes, ..Hint::new(name, location, [model.total, predicted], text) })
    }
}
