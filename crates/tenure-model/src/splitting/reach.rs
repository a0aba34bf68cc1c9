//! How far back a stage can reach from its last operator, along given axes of that one's output.

use std::collections::HashMap;

use super::network::{Network, Rule, Step, gcd};
use crate::graph::{Dim, TensorId};

/// The largest numerator or denominator of a rate.
const MAX_TERM: Dim = 1 << 31;

/// What becomes of a step that lies within a stage's range.
#[derive(Clone, Debug)]
pub enum Role {
    /// Its result is needed whole, so it runs before the loop.
    Before,
    /// It runs in the loop. By cut.
    Member(Vec<Frame>),
    /// The loop does not need it.
    After,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// Its index in the step's rules.
    pub rule: usize,
    /// How many strides the step moves while the last step moves one.
    pub rate: Ratio,
}

/// In lowest terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ratio {
    pub over: Dim,
    pub under: Dim,
}

impl Ratio {
    fn scaled(self, over: Dim, under: Dim) -> Self {
        let (over, under) = (self.over * over, self.under * under);
        let common = gcd(over, under);
        Self { over: over / common, under: under / common }
    }
}

/// By cut, the axis and rate at which a tensor is read. `None` if it is needed whole.
type Demand = Option<Vec<(usize, Ratio)>>;

/// The roles of the steps before `end`, the last first, for at most `most` steps. A step's role does
/// not depend on where the stage begins. The list ends with a member, or is empty.
pub fn roles(network: &Network, end: usize, axes: &[usize], most: usize) -> Vec<Role> {
    let (mut roles, mut demands) = (Vec::new(), HashMap::<TensorId, Demand>::new());
    for step in network.steps[..end].iter().rev().take(most).take_while(|step| !step.stateful) {
        let wanted: Vec<_> = step.outputs.iter().filter_map(|output| demands.remove(output)).collect();
        let role = match &wanted[..] {
            _ if roles.is_empty() => last_frames(step, axes).map_or(Role::Before, Role::Member),
            [] => Role::After,
            [Some(first), rest @ ..] if rest.iter().all(|other| other.as_ref() == Some(first)) => {
                frames(step, first).map_or(Role::Before, Role::Member)
            }
            _ => Role::Before,
        };
        let inputs = step.inputs.iter().enumerate().filter_map(|(at, input)| Some((at, (*input)?)));
        for (position, input) in inputs {
            let demand = match &role {
                Role::Member(frames) => demand(step, frames, position),
                Role::Before => None,
                Role::After => continue,
            };
            let known = demands.entry(input).or_insert_with(|| demand.clone());
            known.take_if(|known| Some(&*known) != demand.as_ref());
        }
        let is_first_refused = roles.is_empty() && matches!(role, Role::Before);
        roles.push(role);
        if is_first_refused {
            break;
        }
    }
    roles.truncate(roles.iter().rposition(|role| matches!(role, Role::Member(_))).map_or(0, |last| last + 1));
    roles
}

/// The same roles, with each step that waits for the loop drawn into it if it can follow the members that it
/// reads. `None` if there is no such step.
pub fn with_branches(network: &Network, end: usize, roles: &[Role]) -> Option<Vec<Role>> {
    // By tensor: how the loop makes it, or `None` if it is made afterward.
    let (mut made, mut found, mut is_changed) = (HashMap::<TensorId, Demand>::new(), Vec::new(), false);
    for (step, role) in network.steps[end - roles.len()..end].iter().zip(roles.iter().rev()) {
        let drawn = matches!(role, Role::After).then(|| following(step, &made)).flatten();
        // A kernel's steps stay together.
        if step.fused && matches!((role, &drawn, found.last()), (Role::After, None, Some(Role::Member(_)))) {
            return None;
        }
        is_changed |= drawn.is_some();
        let role = drawn.map_or_else(|| role.clone(), Role::Member);
        let supply = |frame: &Frame| {
            let rule = &step.rules[frame.rule];
            (rule.axis, frame.rate.scaled(rule.window.spread, 1))
        };
        match &role {
            Role::Member(frames) => {
                made.extend(step.outputs.iter().map(|&it| (it, Some(frames.iter().map(supply).collect()))))
            }
            Role::After => made.extend(step.outputs.iter().map(|&output| (output, None))),
            Role::Before => {}
        }
        found.push(role);
    }
    found.reverse();
    is_changed.then_some(found)
}

/// The frames in which a step reads what the loop makes, just as it is made.
fn following(step: &Step, made: &HashMap<TensorId, Demand>) -> Option<Vec<Frame>> {
    let inputs =
        || step.inputs.iter().enumerate().filter_map(|(at, input)| Some((at, made.get(input.as_ref()?)?)));
    let (position, supply) = inputs().next()?;
    let output = |&(axis, rate): &(usize, Ratio)| {
        let rule = step.rules.iter().find(|rule| rule.input(position) == Some(axis))?;
        let rate = rate.scaled(1, rule.window.stride);
        (rate.over.max(rate.under) < MAX_TERM).then(|| (rule.axis, rate.scaled(rule.window.spread, 1)))
    };
    let frames = frames(step, &supply.as_ref()?.iter().map(output).collect::<Option<Vec<_>>>()?)?;
    inputs().all(|(at, supply)| supply.is_some() && demand(step, &frames, at) == *supply).then_some(frames)
}

fn rule_for(step: &Step, axis: usize) -> Option<(usize, &Rule)> {
    step.rules.iter().enumerate().find(|(_, rule)| rule.axis == axis)
}

fn last_frames(step: &Step, axes: &[usize]) -> Option<Vec<Frame>> {
    let demand =
        |&axis: &usize| Some((axis, Ratio { over: rule_for(step, axis)?.1.window.spread, under: 1 }));
    frames(step, &axes.iter().map(demand).collect::<Option<Vec<_>>>()?)
}

fn frames(step: &Step, demand: &[(usize, Ratio)]) -> Option<Vec<Frame>> {
    let frame = |&(axis, rate): &(usize, Ratio)| {
        let (index, rule) = rule_for(step, axis)?;
        let rate = rate.scaled(1, rule.window.spread);
        (rate.over.max(rate.under) < MAX_TERM).then_some(Frame { rule: index, rate })
    };
    let frames = demand.iter().map(frame).collect::<Option<Vec<_>>>()?;
    (!matches!(&frames[..], [a, b] if step.rules[a.rule].collides(&step.rules[b.rule]))).then_some(frames)
}

fn demand(step: &Step, frames: &[Frame], position: usize) -> Demand {
    let along = |frame: &Frame| {
        let rule = &step.rules[frame.rule];
        Some((rule.input(position)?, frame.rate.scaled(rule.window.stride, 1)))
    };
    frames.iter().map(along).collect()
}
