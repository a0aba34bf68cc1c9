//! One way to run a graph: an order, the tensors that share bytes, and offsets for them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use tenure_plan::{Buffer, Plan, Planner, Problem};

use super::families::{Families, Rules};
use super::timeline::Timeline;
use crate::error::Result;
use crate::graph::{Graph, Operator, Scratch, Sharing};

/// A graph in one order.
#[derive(Debug)]
pub struct Schedule {
    pub graph: Graph,
    pub timeline: Timeline,
}

impl Schedule {
    pub fn of(graph: Graph) -> Result<Arc<Self>> {
        let mut timeline = Timeline::of(&graph)?;
        if graph.keeps_inputs {
            timeline.keep_to_the_end(&graph.subgraphs[0].inputs);
        }
        Ok(Arc::new(Self { timeline, graph }))
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub schedule: Arc<Schedule>,
    pub families: Families,
    pub alignment: u64,
    /// Its buffers are the timeline's tensors, in order, and then room for scratch.
    pub problem: Problem,
    pub plan: Plan,
}

impl Layout {
    /// Applies the rules, and makes a first plan.
    pub fn survey(schedule: &Arc<Schedule>, rules: Rules, alignment: u64, planner: &Planner) -> Result<Self> {
        let Schedule { graph, timeline } = &**schedule;
        let mut families = Families::new(graph, timeline, Rules { partial_views: true, ..rules }, alignment);
        let has_slice = |operator: &Operator| match &operator.sharing {
            Sharing::Views { source, parts } => {
                parts.iter().any(|&(part, _)| graph.bytes(part) != graph.bytes(*source))
            }
            _ => false,
        };
        if rules.views && graph.operators().any(has_slice) {
            // A slice that is copied can free a large source early, and then be overwritten freely.
            let copied = Families::new(graph, timeline, rules, alignment);
            if copied.loads.peak() < families.loads.peak() {
                families = copied;
            }
        }
        let problem = state_problem(schedule, &families, alignment, &[])?;
        let plan = planner.plan(&problem)?;
        Ok(Self { schedule: schedule.clone(), families, alignment, problem, plan })
    }

    /// Searches on from the present offsets.
    pub fn improve(&self, planner: &Planner) -> Result<Plan> {
        Ok(planner.plan(&state_problem(
            &self.schedule,
            &self.families,
            self.alignment,
            self.plan.offsets(),
        )?)?)
    }

    /// By tensor. `None` for one that the plan does not place.
    pub fn offsets(&self) -> Vec<Option<u64>> {
        let mut offsets = vec![None; self.schedule.graph.tensors.len()];
        for ((tensor, _), &offset) in self.schedule.timeline.tensors().zip(self.plan.offsets()) {
            offsets[tensor] = Some(offset);
        }
        offsets
    }
}

fn state_problem<'a>(
    schedule: &'a Schedule,
    families: &Families,
    alignment: u64,
    hints: &[u64],
) -> Result<Problem> {
    let Schedule { graph, timeline } = schedule;
    let (mut problem, mut names) = (Problem::new(), HashSet::<Cow<str>>::with_capacity(graph.tensors.len()));
    let mut add = |mut name: Cow<'a, str>, start: usize, end: usize, bytes: u64| {
        let index = problem.buffers().len();
        // TFLite's names may be empty or repeated, and so may those of ONNX's subgraphs.
        while name.is_empty() || !names.insert(name.clone()) {
            name = format!("{name}#{index}").into();
        }
        let buffer = Buffer::new(name, start as i64..end as i64, bytes).with_alignment(alignment);
        problem.add(hints.get(index).into_iter().fold(buffer, |buffer, &hint| buffer.with_hint(hint)))
    };
    let mut buffers = vec![0; graph.tensors.len()];
    for (tensor, lifetime) in timeline.tensors() {
        buffers[tensor] =
            add(Cow::from(&graph.tensors[tensor].name), lifetime.start, lifetime.end, graph.bytes(tensor))?;
    }
    for (step, operator) in timeline.operators(graph) {
        if let Scratch::AtMost(bytes) = operator.scratch {
            add(format!("scratch of {}", operator.label()).into(), step, step + 1, bytes)?;
        }
    }
    for (tensor, &(root, offset)) in families.places.iter().enumerate() {
        if root != tensor {
            problem.nest(buffers[tensor], buffers[root], offset)?;
        }
    }
    for &(below, above, distance) in &families.overlaps {
        problem.permit_overlap(buffers[below], buffers[above], distance)?;
    }
    Ok(problem)
}
