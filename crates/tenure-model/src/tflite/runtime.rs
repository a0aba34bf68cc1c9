//! What TFLite Micro needs without our plan, and the room that ours must leave for its scratch.
//!
//! The runtime fits each kernel's scratch around a plan. Where its size is unknown, the plan is safe
//! if that step's tensors end no higher than their sizes add up to: any scratch then ends no higher
//! than it must without the plan.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use tenure_plan::{Buffer, Plan, Planner};

use super::ALIGNMENT;
use crate::error::Result;
use crate::graph::{Scratch, Storage};
use crate::planning::{Layout, Loads, Schedule, survey_planner};

/// Imitating the runtime takes quadratic time, as it does on the device.
const MAX_IMITATED_TENSORS: usize = 20_000;

/// The bytes that the runtime takes for the tensors that we would place.
pub struct Baseline {
    /// If no kernel has scratch, this is exact.
    pub likely: u64,
    /// Whatever the scratch.
    pub at_least: u64,
}

/// The runtime keeps the `fixed` offsets, and puts the other tensors, largest first, each in the
/// lowest gap.
pub fn baseline(stored: &Schedule, fixed: &[Option<u64>]) -> Baseline {
    let Schedule { graph, timeline } = stored;
    let peak = if fixed.is_empty() { Loads::of(graph, timeline, ALIGNMENT).peak() } else { 0 };
    let mut baseline = Baseline { likely: peak, at_least: peak };
    let fixed = |tensor: usize| fixed.get(tensor).copied().flatten();
    let size = |tensor: usize| graph.bytes(tensor).next_multiple_of(ALIGNMENT);
    let mut tensors: Vec<_> = timeline.tensors().filter(|&(tensor, _)| size(tensor) > 0).collect();
    if tensors.len() > MAX_IMITATED_TENSORS {
        return baseline;
    }
    tensors.sort_by_key(|&(tensor, _)| (fixed(tensor).is_none(), Reverse((size(tensor), tensor))));
    // Tensors larger than any scratch are placed before it, so it cannot move them.
    let scratch = timeline.operators(graph).map(|(_, operator)| match operator.scratch {
        Scratch::None => 0,
        Scratch::AtMost(bytes) => bytes,
        Scratch::Unknown => u64::MAX,
    });
    let largest_scratch = scratch.max().unwrap_or(0);
    let mut placed: Vec<(Range<u64>, Range<usize>)> = Vec::new();
    for (tensor, lifetime) in tensors {
        let offset = fixed(tensor).unwrap_or_else(|| lowest_gap(&placed, &lifetime, size(tensor)));
        let end = offset + size(tensor);
        placed.insert(placed.partition_point(|(bytes, _)| bytes.start <= offset), (offset..end, lifetime));
        baseline.likely = baseline.likely.max(end);
        if fixed(tensor).is_some() || size(tensor) > largest_scratch {
            baseline.at_least = baseline.at_least.max(end);
        }
    }
    baseline
}

fn lowest_gap(placed: &[(Range<u64>, Range<usize>)], lifetime: &Range<usize>, size: u64) -> u64 {
    let mut offset = 0;
    for (bytes, _) in
        placed.iter().filter(|(_, other)| other.start < lifetime.end && lifetime.start < other.end)
    {
        if bytes.start >= offset + size {
            break;
        }
        offset = offset.max(bytes.end);
    }
    offset
}

/// The steps whose scratch is unknown, each with the height that its tensors must stay under.
fn ceilings(stored: &Schedule, planned: &Schedule) -> Vec<(usize, u64)> {
    let unknown = |Schedule { graph, timeline }: &Schedule| {
        let steps = timeline.operators(graph).filter(|(_, operator)| operator.scratch == Scratch::Unknown);
        steps
            .map(|(step, operator)| (step, (timeline.steps[step].subgraph, operator.position)))
            .collect::<Vec<_>>()
    };
    let loads = Loads::of(&stored.graph, &stored.timeline, ALIGNMENT);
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

pub fn leaves_room_for_scratch(stored: &Schedule, layout: &Layout) -> bool {
    stays_under(&ceilings(stored, &layout.schedule), &layout.schedule, layout.plan.offsets())
}

/// Other offsets that leave room for scratch of any size, if the layout's do not and such are found.
/// `planner` has the last word on whether they fit its capacity.
pub fn make_room_for_scratch(stored: &Schedule, layout: &Layout, planner: &Planner) -> Result<Option<Plan>> {
    let ceilings = ceilings(stored, &layout.schedule);
    if stays_under(&ceilings, &layout.schedule, layout.plan.offsets()) {
        return Ok(None);
    }
    let least = layout.plan.arena_bytes().next_multiple_of(ALIGNMENT);
    let most = Loads::of(&stored.graph, &stored.timeline, ALIGNMENT).peak().max(least);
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
            let plan = layout.problem.verify(offsets)?;
            return Ok(fits(planner, plan.arena_bytes()).then_some(plan));
        }
    }
    Ok(None)
}

fn fits(planner: &Planner, bytes: u64) -> bool {
    let mut problem = tenure_plan::Problem::new();
    problem.add(Buffer::new("arena", 0..1, bytes)).is_ok() && planner.plan(&problem).is_ok()
}

/// Whether a plan puts a variable in the arena, which then has to be kept clear of everything else.
pub fn places_variables(stored: &Schedule, offsets: &[Option<u64>]) -> bool {
    let mut tensors = stored.graph.tensors.iter().zip(offsets);
    tensors.any(|(tensor, offset)| tensor.storage == Storage::Variable && offset.is_some())
}
