//! For each ceiling on memory, a shortest path through the steps gives the quickest division that stays under it.

use std::rc::Rc;

use super::cost::Usage;
use super::division::{Choice, Division};
use super::network::{Network, Step, Style};

pub struct Paths<'a> {
    pub network: &'a Network,
    pub usage: &'a Usage,
    /// No ceiling is lower.
    pub floor: u64,
    /// By the end of their range.
    pub choices: &'a [Vec<Rc<Choice>>],
}

/// How memory counts against a ceiling.
struct Scale {
    /// By step, where it runs whole.
    loads: Vec<u64>,
    /// By step: the bytes while its input is joined, if it runs whole after a stage.
    joins: Vec<u64>,
    work_weight: u64,
}

impl Scale {
    fn peak(&self, choice: &Choice) -> u64 {
        choice.cost.peak + (self.work_weight - 1) * choice.cost.turn_bytes
    }
}

impl Paths<'_> {
    /// The bytes of a turn, and of a whole step that could be split, count `work_weight` times.
    pub fn frontier(&self, work_weight: u64, ceilings: usize) -> Vec<Division> {
        let weigh =
            |(step, &load): (&Step, &u64)| if step.rules.is_empty() { load } else { load * work_weight };
        let joined = |(step, &live): (&Step, &u64)| {
            let largest =
                step.inputs.iter().flatten().map(|&input| self.network.charge(input)).max().unwrap_or(0);
            if self.network.style == Style::DynamicLoop { live + largest * work_weight } else { 0 }
        };
        let steps = || self.network.steps.iter();
        let (loads, joins) =
            (steps().zip(&self.usage.loads).map(weigh), steps().zip(&self.usage.crossing).map(joined));
        let scale = &Scale { loads: loads.collect(), joins: joins.collect(), work_weight };
        let whole = scale.loads.iter().copied().max().unwrap_or(0);
        let mut peaks: Vec<_> = self.choices.iter().flatten().map(|choice| scale.peak(choice)).collect();
        peaks.extend(scale.loads.iter().chain(&scale.joins));
        peaks.sort_unstable();
        peaks.dedup();
        let lowest = peaks.partition_point(|&ceiling| self.quickest(scale, ceiling, 0.0).is_none());
        let least = peaks.get(lowest).copied().unwrap_or(whole).max(self.floor).max(1) as f64;
        let ceiling = |at: usize| {
            (least * (whole as f64 / least).powf((at as f64 / ceilings as f64).powi(2))).ceil() as u64
        };
        // Records take memory too, so paths that spare them are tried beside the quickest.
        let per_byte = self.network.time() / least;
        let weights = if self.network.prices.slice_records == 0 { &[0.0][..] } else { &[0.0, 1.0, 30.0] };
        let mut found: Vec<_> = (0..ceilings)
            .flat_map(|at| weights.iter().map(move |weight| (ceiling(at), weight * per_byte)))
            .filter_map(|(ceiling, weight)| self.quickest(scale, ceiling, weight))
            .collect();
        found.sort_by(|a, b| a.cost.time.total_cmp(&b.cost.time).then(a.bytes().cmp(&b.bytes())));
        let mut frontier = vec![Division::whole(self.network)];
        for division in found {
            if frontier.last().is_some_and(|last| division.bytes() < last.bytes()) {
                frontier.push(division);
            }
        }
        frontier
    }

    /// The shortest path under a ceiling. A byte of records counts as `weight` of time.
    fn quickest(&self, scale: &Scale, ceiling: u64, weight: f64) -> Option<Division> {
        // By step: the least time up to there, where the path ends in a whole step, and where it ends in a stage.
        let (mut wholes, mut stages) = (vec![0.0], vec![(f64::INFINITY, None)]);
        let after_stage = |stages: &[(f64, _)], step: usize| {
            if scale.joins[step] <= ceiling { stages[step].0 } else { f64::INFINITY }
        };
        for (step, &load) in scale.loads.iter().enumerate() {
            wholes.push(if load <= ceiling {
                after_stage(&stages, step).min(wholes[step])
            } else {
                f64::INFINITY
            });
            let time = |choice: &Choice| {
                let start = choice.range.start;
                stages[start].0.min(wholes[start]) + choice.cost.time + choice.cost.records as f64 * weight
            };
            let fitting = self.choices[step + 1].iter().filter(|choice| scale.peak(choice) <= ceiling);
            let best = fitting.map(|choice| (time(choice), Some(choice))).min_by(|a, b| a.0.total_cmp(&b.0));
            stages.push(best.unwrap_or((f64::INFINITY, None)));
        }
        let (mut division, mut end) = (Division::default(), scale.loads.len());
        let mut staged = stages[end].0;
        if staged.min(wholes[end]).is_infinite() {
            return None;
        }
        while end > 0 {
            let total = &mut division.cost;
            let Some(choice) = stages[end].1.filter(|_| staged < wholes[end]) else {
                end -= 1;
                staged = after_stage(&stages, end);
                total.peak = total.peak.max(scale.loads[end]).max(if staged < wholes[end] {
                    scale.joins[end]
                } else {
                    0
                });
                continue;
            };
            total.peak = total.peak.max(scale.peak(choice));
            total.records += choice.cost.records;
            total.time += choice.cost.time;
            total.multiplications += choice.cost.multiplications;
            division.choices.push(choice.clone());
            (end, staged) = (choice.range.start, stages[choice.range.start].0);
        }
        division.choices.reverse();
        Some(division)
    }
}
