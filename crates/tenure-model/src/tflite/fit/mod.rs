//! Fits a TFLite model: writes its stages with builtin operators, plans the result, and prices that
//! file as the interpreter would.

mod carried;
mod draft;
mod fold;
mod guard;
mod known;
mod rewrite;
mod sparse;
mod steps;
mod survey;
mod turn;

use super::arena::{operator_record_bytes, tensor_record_bytes};
use super::{ALIGNMENT, PresentPlan, read, write};
use crate::content::Content;
use crate::error::Result;
use crate::graph::{Scratch, Sharing, Storage, Subgraph};
use crate::planning::{self, Loads, Schedule, feedback, survey_planner};
use crate::splitting::{Division, Network, Prices, Style};
use crate::{Error, Model, Options, Ram, Target};
use survey::Survey;

/// The times are those of the reference kernels. The records are estimates, in tensors' records.
const PRICES: Prices = Prices { copy: 1.0, reread: 0.0, call: 300.0, loop_records: 40, slice_records: 8 };

pub struct Tflite {
    /// With its weights folded.
    model: Model,
    is_folded: bool,
    options: Options,
    /// With none stated, the result must suit all.
    targets: Vec<Target>,
    pub network: Network,
    survey: Survey,
    /// What the interpreter needs beyond a division's bytes.
    pub record_bytes: u64,
    /// Why nothing in the model can be split, if so.
    pub obstacle: Option<String>,
    /// As [`Ram::unpriced`], for the model as it is.
    pub unpriced: Vec<String>,
}

/// A file, and the memory that it needs.
pub struct Candidate {
    pub content: Content,
    pub ram: Ram,
    pub changed: bool,
}

impl Tflite {
    pub fn new(model: &Model, options: &Options) -> Result<Self> {
        let folded = fold::fold(&model.bytes)?.map(Model::from_bytes).transpose()?;
        let (is_folded, model) = (folded.is_some(), folded.unwrap_or_else(|| model.clone()));
        // A plan for the target with the most scratch leaves room for the others'.
        let targets = options.targets();
        let (planned_for, most_records) = (targets[0], targets[targets.len() - 1]);
        let stored = Schedule::of(feedback::guard(read::read_for(&model.bytes, planned_for)?, options))?;
        let Schedule { graph, timeline } = &*stored;
        let (mut survey, mut steps) = (Survey::default(), Vec::new());
        read::inspect(&model.bytes, None, &mut |kernel| steps.push(survey.step(kernel)))?;
        steps.truncate(graph.subgraphs[0].operators.len());

        let present = PresentPlan::of(&model.bytes)?;
        let obstacle = read::stale_shape(graph).or_else(|| present.as_ref()?.dependence(graph));
        let is_regular = obstacle.is_none() && !timeline.irregular.contains(&true);
        let tensor = tensor_record_bytes(most_records);
        let Subgraph { inputs, outputs, .. } = &graph.subgraphs[0];
        let Ram { unpriced, .. } = Ram::largest(&model.bytes, &targets)?;
        let mut warned = graph.clone();
        warned.warnings.extend(
            (!unpriced.is_empty()).then(|| format!("every size is a lower bound, because of {unpriced:?}")),
        );
        let mut network = Network {
            graph: warned.into(),
            steps: Vec::new(),
            outputs: outputs.iter().chain(inputs.iter().filter(|_| graph.keeps_inputs)).copied().collect(),
            style: if options.unrolled { Style::Unrolled } else { Style::FixedLoop },
            prices: Prices {
                loop_records: PRICES.loop_records * tensor,
                slice_records: PRICES.slice_records * tensor,
                ..PRICES
            },
        };
        let (records, loads) =
            (operator_record_bytes(&model.bytes, most_records)?, Loads::of(graph, timeline, ALIGNMENT));
        let times: Vec<_> = timeline
            .operators(graph)
            .map(|(at, _)| at)
            .filter(|&at| timeline.steps[at].subgraph == 0)
            .collect();
        for (index, (mut step, operator)) in steps.into_iter().zip(&graph.subgraphs[0].operators).enumerate()
        {
            step.operator = index;
            step.records = records[0][index] + tensor * step.outputs.len() as u64;
            step.stateful = operator.stateful;
            step.in_place = matches!(operator.sharing, Sharing::InPlace { .. } | Sharing::Views { .. });
            // A crop after a PAD would copy what was just copied, to save a row or two.
            step.croppable = !index
                .checked_sub(1)
                .is_some_and(|last| graph.subgraphs[0].operators[last].kind.starts_with("PAD"));
            if let Scratch::AtMost(bytes) = operator.scratch {
                step.fixed_scratch = bytes;
            }
            if let (false, Some(&next)) = (operator.calls.is_empty(), times.get(index + 1)) {
                step.fixed_scratch = (times[index]..next)
                    .map(|at| loads.at(at).saturating_sub(loads.at(times[index])))
                    .max()
                    .unwrap_or(0);
            }
            let is_plain = is_regular
                && operator.scratch != Scratch::Unknown
                && step.outputs.iter().all(|&output| graph.tensors[output].storage == Storage::Arena);
            step.rules =
                step.rules.iter().filter(|rule| is_plain && rule.suits(graph, &step)).cloned().collect();
            network.steps.push(step);
        }
        let record_bytes = Ram::of(&model.bytes, most_records)?.record_bytes;
        let options = Options::new()
            .target(planned_for)
            .overwrite_inputs(options.overwrite_inputs)
            .planner(survey_planner());
        Ok(Self { model, is_folded, options, targets, network, survey, record_bytes, obstacle, unpriced })
    }

    fn candidate(&self, file: Vec<u8>, changed: bool) -> Result<Candidate> {
        let ram = Ram::largest(&file, &self.targets)?;
        let changed = changed || self.is_folded;
        Ok(Candidate { ram, content: file.into(), changed })
    }

    fn with_plan(&self, file: &[u8]) -> Result<Vec<u8>> {
        let mut graph = feedback::guard(read::read_with(file, &self.options)?, &self.options);
        let merged = carried::merge(&mut graph);
        let (layout, _) = planning::plan(&Schedule::of(graph)?, ALIGNMENT, &self.options)?;
        if layout.plan.arena_bytes() > i32::MAX as u64 {
            return Err(Error::bad_input("the arena is beyond TFLite Micro's 32-bit offsets"));
        }
        let mut offsets = layout.offsets();
        for (tensor, kept) in merged {
            offsets[tensor] = offsets[kept];
        }
        write::with_plan(file, &offsets, None)
    }

    /// Its weights are folded, since it would not load otherwise. A plan that holds only for some kernels is
    /// not kept, even if the model fits with it.
    pub fn original(&self) -> Result<Candidate> {
        let fault =
            PresentPlan::of(&self.model.bytes)?.and_then(|plan| plan.fault(&self.network, &self.options));
        match fault.filter(|_| self.obstacle.is_none()) {
            Some(_) => self.build(&Division::default()),
            None => self.candidate(self.model.copy()?, false),
        }
    }

    pub fn build(&self, division: &Division) -> Result<Candidate> {
        if division.is_whole() {
            let embedded = self.model.plan(&self.options)?.embed()?;
            return self.candidate(embedded.model, embedded.changed);
        }
        let entries = division.entries(&self.network);
        let file = rewrite::rewrite(&self.model.bytes, &self.survey, &self.network, &entries)?;
        self.candidate(self.with_plan(&file)?, true)
    }
}
