//! The room that a plan must leave for scratch whose size is unknown.
//!
//! The runtime fits each kernel's scratch around a plan. The plan is safe if that step's tensors end
//! no higher than their sizes add up to: any scratch then ends no higher than it must without the plan.

use std::collections::HashMap;

use tenure_plan::{Buffer, Plan};

use super::ALIGNMENT;
use crate::error::Result;
use crate::graph::{Graph, Scratch};
use crate::planning::{Layout, Loads, Schedule, Timeline, survey_planner};

/// The bytes in use at each step when the runtime places the tensors. It keeps no input for the caller.
fn unplanned_loads(graph: &Graph) -> Result<Loads> {
    Ok(Loads::of(graph, &Timeline::of(graph)?, ALIGNMENT))
}

/// The steps whose scratch is unknown, each with the height that its tensors must stay under.
fn ceilings(stored: &Schedule, loads: &Loads, planned: &Schedule) -> Vec<(usize, u64)> {
    let unknown = |Schedule { graph, timeline }: &Schedule| {
        let steps = timeline.operators(graph).filter(|(_, operator)| operator.scratch == Scratch::Unknown);
        steps
            .map(|(step, operator)| (step, (timeline.steps[step].subgraph, operator.position)))
            .collect::<Vec<_>>()
    };
    let live: HashMap<_, _> =
        unknown(stored).into_iter().map(|(step, place)| (place, loads.at(step))).collect();
    unknown(planned).into_iter().map(|(step, place)| (step, live[&place])).collect()
}

fn stays_under(ceilings: &[(usize, u64)], Schedule { graph, timeline }: &Schedule, offsets: &[u64]) -> bool {
    timeline.tensors().zip(offsets).all(|((tensor, lifetime), offset)| {
        let from = ceilings.partition_point(|&(step, _)| step < lifetime.start);
        let mut met = ceilings[from..].iter().take_while(|&&(step, _)| step < lifetime.end);
        graph.bytes(tensor) == 0 || met.all(|&(_, ceiling)| offset + graph.bytes(tensor) <= ceiling)
    })
}

fn has_unknown(graph: &Graph) -> bool {
    graph.operators().any(|operator| operator.scratch == Scratch::Unknown)
}

/// No placement is below the peak of live bytes, whatever the scratch.
pub fn leaves_room(stored: &Schedule, layout: &Layout) -> Result<bool> {
    let loads = unplanned_loads(&stored.graph)?;
    Ok(!has_unknown(&stored.graph)
        || layout.plan.arena_bytes() <= loads.peak()
            && stays_under(
                &ceilings(stored, &loads, &layout.schedule),
                &layout.schedule,
                layout.plan.offsets(),
            ))
}

/// Other offsets that leave room for scratch of any size, if the layout's do not and such are found.
pub fn make_room(stored: &Schedule, layout: &Layout) -> Result<Option<Plan>> {
    if !has_unknown(&stored.graph) {
        return Ok(None);
    }
    let loads = unplanned_loads(&stored.graph)?;
    let ceilings = ceilings(stored, &loads, &layout.schedule);
    if stays_under(&ceilings, &layout.schedule, layout.plan.offsets()) {
        return Ok(None);
    }
    let least = layout.plan.arena_bytes().next_multiple_of(ALIGNMENT);
    let most = loads.peak().max(least);
    let mut heights = [0, 1, 2, 4].map(|quarters| least + (most - least) / 4 * quarters).to_vec();
    heights.dedup();
    for height in heights {
        let mut problem = layout.problem.clone();
        for &(step, ceiling) in ceilings.iter().filter(|&&(_, ceiling)| ceiling < height) {
            let lid = Buffer::new(format!("\0lid {step}"), step as i64..step as i64 + 1, height - ceiling);
            problem.add(lid.with_pin(ceiling))?;
        }
        if let Ok(plan) = survey_planner().capacity(height).plan(&problem) {
            let offsets = plan.offsets()[..layout.problem.buffers().len()].to_vec();
            return Ok(Some(layout.problem.verify(offsets)?));
        }
    }
    Ok(None)
}
