//! The plan that a file already has.

use std::sync::Arc;

use tenure_plan::{Buffer, Planner};

use super::flatbuffer::{File, ints};
use super::schema::{metadata, model};
use super::{PLAN_ENTRY, read, resolver};
use crate::error::Result;
use crate::graph::{Graph, Operator, Sharing, Storage, Subgraph, TensorId};
use crate::planning::{Layout, Loads, Schedule, survey_planner};
use crate::{Kernels, Options, Rule};

pub struct PresentPlan {
    /// By tensor. `None` leaves one to the runtime.
    pub offsets: Vec<Option<u64>>,
}

impl PresentPlan {
    /// Of several entries, the runtime takes the last.
    pub fn of(bytes: &[u8]) -> Result<Option<Self>> {
        let file = File::new(bytes);
        let root = file.root()?;
        for entry in root.tables(model::METADATA)?.iter().rev() {
            if entry.text(metadata::NAME)? == PLAN_ENTRY {
                let buffers = root.tables(model::BUFFERS)?;
                let buffer = *read::item(&buffers, entry.int(metadata::BUFFER, 0)?, "buffer")?;
                let content = read::content(&file, buffer)?;
                let count = ints(content).nth(2).unwrap_or(0) as usize;
                let offsets = ints(content).skip(3).take(count).map(|offset| offset.try_into().ok());
                return Ok(Some(Self { offsets: offsets.collect() }));
            }
        }
        Ok(None)
    }

    pub fn offset(&self, tensor: TensorId) -> Option<u64> {
        *self.offsets.get(tensor)?
    }

    /// An operator that may hold the plan's addresses, as the commands that Vela compiles do.
    pub fn dependant<'a>(&self, graph: &'a Graph) -> Option<&'a Operator> {
        graph
            .operators()
            .find(|operator| operator.kind == "ethos-u" || resolver::method(&operator.kind).is_none())
    }

    pub fn is_aligned(&self, alignment: u64) -> bool {
        self.offsets.iter().flatten().all(|offset| offset.is_multiple_of(alignment))
    }

    /// Why it must stay.
    pub fn dependence(&self, graph: &Graph) -> Option<String> {
        match self.dependant(graph) {
            Some(operator) => {
                Some(format!("the model has a plan that its operator {} may depend on", operator.label()))
            }
            None => self
                .places_variables(graph)
                .then(|| "the model has a plan that also places its variables".into()),
        }
    }

    /// A variable in the arena has to be kept clear of everything else.
    fn places_variables(&self, graph: &Graph) -> bool {
        let mut tensors = graph.tensors.iter().zip(&self.offsets);
        tensors.any(|(tensor, offset)| tensor.storage == Storage::Variable && offset.is_some())
    }

    /// Why it cannot be used with these options, as the end of a sentence about it.
    pub fn fault(&self, graph: &Graph, options: &Options) -> Option<String> {
        if self.offsets.len() != graph.tensors.len() {
            return Some("has the wrong number of offsets".into());
        }
        let meet = |a: TensorId, b: TensorId| {
            let starts = self.offset(a).zip(self.offset(b));
            starts.is_some_and(|(x, y)| x.max(y) < (x + graph.bytes(a)).min(y + graph.bytes(b)))
        };
        let Subgraph { inputs, outputs, .. } = &graph.subgraphs[0];
        let covers_input = |&output: &TensorId| inputs.iter().any(|&it| it != output && meet(it, output));
        if graph.keeps_inputs && outputs.iter().any(covers_input) {
            return Some("puts an output over an input, which spoils state that is copied back".into());
        }
        let is_off = |rule| options.disabled.contains(&rule);
        let is_forbidden = |operator: &&Operator| match operator.sharing {
            Sharing::Nothing => false,
            Sharing::Views { .. } => is_off(Rule::Views),
            Sharing::InPlace { .. } => is_off(Rule::InPlace),
            Sharing::Concatenation { .. } => is_off(Rule::Concatenation),
            Sharing::Overlap { .. } => options.kernels != Kernels::Reference,
        };
        let shares = |operator: &&Operator| match &operator.sharing {
            Sharing::Views { source: whole, parts } | Sharing::Concatenation { output: whole, parts } => {
                parts.iter().any(|&(part, _)| meet(*whole, part))
            }
            Sharing::InPlace { output, inputs } => inputs.iter().any(|&input| meet(input, *output)),
            &Sharing::Overlap { input, output, .. } => meet(input, output),
            Sharing::Nothing => false,
        };
        let operator = graph.operators().filter(is_forbidden).find(shares)?;
        let condition = match operator.sharing {
            Sharing::Overlap { .. } => "holds only for the reference kernels",
            _ => "needs a rule that is off",
        };
        Some(format!("lets {} write over its input, which {condition}", operator.label()))
    }

    /// The plan as one block, in which its tensors lie however they overlap.
    pub fn layout(&self, stored: &Arc<Schedule>, alignment: u64, planner: &Planner) -> Result<Layout> {
        let Schedule { graph, timeline } = &**stored;
        let mut layout = Layout::survey(stored, Default::default(), alignment, &survey_planner())?;
        let placed = || {
            timeline
                .tensors()
                .enumerate()
                .filter_map(|(at, (id, steps))| Some((at, id, steps, self.offset(id)?)))
        };
        let bytes = placed().map(|(_, id, _, offset)| offset + graph.bytes(id)).max().unwrap_or(0);
        let (mut problem, all_steps) = (layout.problem, 0..timeline.steps.len());
        let block = Buffer::new("the model's own plan", 0..all_steps.end as i64, bytes);
        let block = problem.add(block.with_alignment(alignment).with_pin(0))?;
        let mut loads = Loads::of(graph, timeline, alignment);
        loads.add(&all_steps, bytes as i64);
        for (at, id, steps, offset) in placed() {
            problem.nest(at, block, offset)?;
            loads.add(&steps, -(graph.bytes(id).next_multiple_of(alignment) as i64));
            layout.families.places[id] = (TensorId::MAX, offset);
        }
        layout.families.loads = loads;
        layout.plan = planner.plan(&problem)?;
        layout.problem = problem;
        Ok(layout)
    }
}
