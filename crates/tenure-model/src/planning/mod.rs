//! From a graph to offsets: each rule is added in turn, and the most promising problem is searched.

mod families;
mod layout;
mod loads;
mod order;
mod timeline;

use std::sync::Arc;

use tenure_plan::Planner;

pub use layout::{Layout, Schedule};
pub use loads::Loads;
pub use timeline::Timeline;

use crate::error::Result;
use crate::{ErrorKind, Kernels, Options, Rule, Stage};
use families::Rules;

/// The effort for a figure that is only compared or reported: enough to prove most models' optimum.
const SURVEY_STEPS: u64 = 10_000_000;

pub fn survey_planner() -> Planner {
    Planner::new().steps(SURVEY_STEPS)
}

pub fn plan(stored: &Arc<Schedule>, alignment: u64, options: &Options) -> Result<(Layout, Vec<Stage>)> {
    let mut rules = Rules::default();
    let mut attempts = vec![("packing", Layout::survey(stored, rules, alignment, None)?)];
    let is_on = |rule| !options.disabled.contains(&rule);
    type Switch = fn(&mut Rules) -> &mut bool;
    let switches: [(_, _, Switch); 4] = [
        ("views", is_on(Rule::Views), |rules| &mut rules.views),
        ("in-place", is_on(Rule::InPlace), |rules| &mut rules.in_place),
        ("concatenation", is_on(Rule::Concatenation), |rules| &mut rules.concatenation),
        ("overlap", options.kernels == Kernels::Reference, |rules| &mut rules.overlap),
    ];
    for (name, _, switch) in switches.into_iter().filter(|&(_, wanted, _)| wanted) {
        *switch(&mut rules) = true;
        let previous = attempts.last().map(|(_, layout)| layout);
        attempts.push((name, Layout::survey(stored, rules, alignment, previous)?));
    }
    if options.reorder {
        let reordered = Schedule::of(order::search(stored, rules, alignment))?;
        attempts.push(("order", Layout::survey(&reordered, rules, alignment, None)?));
    }

    let chosen = search(&mut attempts, &options.planner)?;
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

/// Searches the problem with the lowest bound, and returns the index of the attempt to keep.
fn search(attempts: &mut [(&str, Layout)], planner: &Planner) -> Result<usize> {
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

    let outcome = attempts[promising].1.improve(planner);
    let reached = match &outcome {
        Ok(plan) => plan.arena_bytes(),
        Err(error) => match error.kind() {
            ErrorKind::Planner(tenure_plan::ErrorKind::NotFound { best_bytes, .. }) => best_bytes,
            _ => 0,
        },
    };
    let (chosen, plan) = if smallest != promising && plan(smallest).arena_bytes() <= reached {
        // The time is spent, so this only applies the capacity.
        (smallest, attempts[smallest].1.improve(&planner.clone().steps(SURVEY_STEPS))?)
    } else {
        (promising, outcome?)
    };
    attempts[chosen].1.plan = plan;
    Ok(chosen)
}
