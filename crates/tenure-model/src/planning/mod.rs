//! From a graph to offsets: each rule is added in turn, and the most promising problem is searched.

mod families;
pub mod feedback;
mod layout;
mod loads;
mod order;
mod timeline;

use std::sync::Arc;
use std::time::Instant;

use tenure_plan::Planner;

pub use layout::{Layout, Schedule};
pub use loads::Loads;
pub use timeline::Timeline;

use crate::error::Result;
use crate::graph::{Graph, Sharing};
use crate::{ErrorKind, Kernels, Options, Rule, Stage};
use families::Rules;

/// The effort for a figure that is only compared or reported: enough to prove most models' optimum.
const SURVEY_STEPS: u64 = 10_000_000;
/// With at most this many tensors every stage is surveyed, whatever the time limit: it takes milliseconds.
const ALWAYS_SURVEYED: usize = 1 << 13;

pub fn survey_planner() -> Planner {
    Planner::new().steps(SURVEY_STEPS)
}

pub fn plan(stored: &Arc<Schedule>, alignment: u64, options: &Options) -> Result<(Layout, Vec<Stage>)> {
    let start = Instant::now();
    let time_left = || options.planner.after(start);
    let surveyor = || time_left().preliminary().steps(SURVEY_STEPS);
    let mut steps = steps(&stored.graph, options);

    // All the rules nearly always give the best plan, so the time goes to that first.
    let (name, rules) = steps.pop().unwrap_or_default();
    let last = (name, Layout::survey(stored, rules, alignment, &surveyor())?);
    let cost = start.elapsed();
    let has_time = || {
        stored.graph.tensors.len() <= ALWAYS_SURVEYED
            || time_left().duration().is_none_or(|left| left > 2 * cost)
    };
    let mut attempts: Vec<(_, Layout)> = Vec::new();
    let mut previous = None;
    for (name, own) in steps.into_iter().take_while(|_| has_time()) {
        let layout = match attempts.last() {
            _ if own == rules => last.1.clone(),
            Some((_, layout)) if previous == Some(own) => layout.clone(),
            _ => Layout::survey(stored, own, alignment, &surveyor())?,
        };
        attempts.push((name, layout));
        previous = Some(own);
    }
    attempts.push(last);
    if options.reorder {
        let reordered = Schedule::of(order::search(stored, rules, alignment))?;
        attempts.push(("order", Layout::survey(&reordered, rules, alignment, &surveyor())?));
    }

    let chosen = search(&mut attempts, &time_left(), has_time())?;
    let arena_bytes = attempts[chosen].1.plan.arena_bytes();
    let mut least = u64::MAX;
    let stages = (attempts.iter().enumerate())
        .map(|(at, (name, layout))| {
            least = least.min(layout.plan.arena_bytes());
            Stage { name, arena_bytes: if at < chosen { least } else { arena_bytes } }
        })
        .collect();
    Ok((attempts.swap_remove(chosen).1, stages))
}

/// Each stage's name and rules. A rule that no operator offers stays off, so that equal stages show.
fn steps(graph: &Graph, options: &Options) -> Vec<(&'static str, Rules)> {
    let is_on = |rule| !options.disabled.contains(&rule);
    type Switch = fn(&mut Rules, &Sharing);
    let switches: [(_, _, Switch); 4] = [
        ("views", is_on(Rule::Views), |rules, it| rules.views |= matches!(it, Sharing::Views { .. })),
        ("in-place", is_on(Rule::InPlace), |rules, it| {
            rules.in_place |= matches!(it, Sharing::InPlace { .. })
        }),
        ("concatenation", is_on(Rule::Concatenation), |rules, it| {
            rules.concatenation |= matches!(it, Sharing::Concatenation { .. })
        }),
        ("overlap", options.kernels == Kernels::Reference, |rules, it| {
            rules.overlap |= matches!(it, Sharing::Overlap { .. })
        }),
    ];
    let mut rules = Rules::default();
    let mut steps = vec![("packing", rules)];
    for (name, _, switch) in switches.into_iter().filter(|&(_, wanted, _)| wanted) {
        graph.operators().for_each(|operator| switch(&mut rules, &operator.sharing));
        steps.push((name, rules));
    }
    steps
}

/// Searches the problem with the lowest bound, and returns the index of the attempt to keep.
fn search(attempts: &mut [(&str, Layout)], planner: &Planner, has_time: bool) -> Result<usize> {
    // Among equals, sharing is welcome since it saves copies, but an overlap or a new order ties the user down.
    let preference = |at: usize| match attempts[at].0 {
        "overlap" | "order" => at as isize,
        _ => -(at as isize),
    };
    let plan = |at: usize| &attempts[at].1.plan;
    let first_by = |key: &dyn Fn(usize) -> (u64, u64)| {
        (0..attempts.len()).min_by_key(|&at| (key(at), preference(at))).unwrap_or(0)
    };
    let promising = first_by(&|at| (plan(at).lower_bound(), plan(at).arena_bytes()));
    let smallest = first_by(&|at| (plan(at).arena_bytes(), 0));

    let accept = |at: usize| Ok(planner.accept(plan(at).clone())?);
    let may_improve = has_time && !plan(promising).is_optimal();
    let outcome = if may_improve { attempts[promising].1.improve(planner) } else { accept(promising) };
    let reached = match &outcome {
        Ok(plan) => plan.arena_bytes(),
        Err(error) => match error.kind() {
            ErrorKind::Planner(tenure_plan::ErrorKind::NotFound { best_bytes, .. }) => best_bytes,
            _ => 0,
        },
    };
    let (chosen, plan) = if smallest != promising && plan(smallest).arena_bytes() <= reached {
        (smallest, accept(smallest)?)
    } else {
        (promising, outcome?)
    };
    attempts[chosen].1.plan = plan;
    Ok(chosen)
}
