use std::sync::Arc;

use tenure_plan::{Plan, Planner, Problem};

use crate::error::Result;
use crate::graph::Graph;
use crate::planning::{self, Layout, Schedule};
use crate::tflite::{Embedded, Embedding, PresentPlan};
use crate::{Error, Format, Model, Options, Ram, Report, Stage, onnx, tflite};

const MAX_ALIGNMENT: u64 = 1 << 30;

/// Offsets for a model's tensors, and the ways to hand them to a runtime.
#[derive(Clone, Debug)]
pub struct ModelPlan {
    pub(crate) model: Model,
    stored: Arc<Schedule>,
    layout: Layout,
    report: Report,
    pub(crate) options: Options,
}

// Its options hold no callback of the caller's.
impl std::panic::UnwindSafe for ModelPlan {}
impl std::panic::RefUnwindSafe for ModelPlan {}

impl Model {
    /// Finds every tensor's size and lifetime, and places it in one arena.
    ///
    /// For a TFLite model, the planner's capacity bounds the interpreter's
    /// [whole arena](ModelPlan::whole_arena) for the file that [`ModelPlan::embed`] gives.
    ///
    /// # Errors
    /// If the model is damaged, a size is unknown, or it is not known to fit the planner's capacity.
    pub fn plan(&self, options: &Options) -> Result<ModelPlan> {
        options.check(self.format())?;
        let mut options = options.clone();
        let capacity = if self.format() == Format::Tflite { options.planner.take_capacity() } else { None };
        let plan = self.search(&options)?;
        if let Some(capacity) = capacity {
            // A plan that cannot be embedded leaves the model as it is.
            plan.check_capacity(&plan.whole_arena(plan.embed().ok().as_ref())?, capacity)?;
        }
        Ok(plan)
    }

    fn search(&self, options: &Options) -> Result<ModelPlan> {
        let (graph, usual_alignment) = match self.format() {
            Format::Onnx => {
                (onnx::leave_outside(onnx::read(&self.bytes, options)?, &options.outside)?, onnx::ALIGNMENT)
            }
            Format::Tflite => (tflite::read_with(&self.bytes, options)?, tflite::ALIGNMENT),
        };
        let alignment = options.alignment.unwrap_or(usual_alignment);
        if !(1..=MAX_ALIGNMENT).contains(&alignment) {
            return Err(Error::bad_input(format!(
                "the alignment must be from 1 to {MAX_ALIGNMENT}, not {alignment}"
            )));
        }
        ModelPlan::new(self.clone(), graph, alignment, options)
    }
}

impl ModelPlan {
    fn new(model: Model, graph: Graph, alignment: u64, options: &Options) -> Result<Self> {
        let stored = Schedule::of(planning::feedback::guard(graph, options))?;
        let present = if model.format() == Format::Tflite { PresentPlan::of(&model.bytes)? } else { None };
        let (layout, lower_bound, stages) = match &present {
            Some(present) if present.dependant(&stored.graph).is_some() && present.is_aligned(alignment) => {
                let layout = present.layout(&stored, alignment, &options.planner)?;
                let (lower_bound, arena_bytes) = (layout.plan.lower_bound(), layout.plan.arena_bytes());
                (layout, lower_bound, vec![Stage { name: "its own plan", arena_bytes }])
            }
            _ => search(&stored, alignment, options)?,
        };
        let mut report = Report::new(model.format(), &layout, lower_bound, stages);
        report.ram = options.target.map(|target| Ram::of(&model.bytes, target)).transpose()?;
        let fault = present.and_then(|present| present.fault(&stored.graph, options));
        report.warnings.extend(fault.map(|fault| format!("the plan that the model has {fault}")));
        if !layout.families.overlaps.is_empty() {
            report.warnings.push(
                "this plan holds only for TFLite Micro's reference kernels; CMSIS-NN and other \
                 optimised kernels compute wrong results with it"
                    .into(),
            );
        }
        // The planner may hold a caller's channel or flag, which must not outlive the search.
        Ok(Self { model, stored, layout, report, options: options.clone().planner(Planner::new()) })
    }

    /// The figures and offsets.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The problem that was solved. Its buffers have the tensors' names, made unique.
    pub fn problem(&self) -> &Problem {
        &self.layout.problem
    }

    /// The verified offsets of [`problem`](Self::problem)'s buffers.
    pub fn plan(&self) -> &Plan {
        &self.layout.plan
    }

    /// The plan as a layout, from which `tenure::Arena::new` makes an arena. Its tensors have the names of
    /// [`problem`](Self::problem)'s buffers, and suit no other layout.
    ///
    /// # Errors
    /// If the alignment is not a power of two.
    pub fn layout(&self) -> Result<tenure_plan::Layout> {
        Ok(tenure_plan::Layout::from_plan(self.problem(), self.plan())?)
    }

    /// Each operator's step, with its kind and its name or position.
    pub fn operators(&self) -> impl Iterator<Item = (usize, String)> {
        let Schedule { graph, timeline } = &*self.layout.schedule;
        timeline.operators(graph).map(|(step, operator)| (step, operator.label()))
    }

    /// A C header with the arena's size and a table of offsets. Its identifiers start with `prefix`,
    /// in which anything but letters and digits becomes `_`.
    pub fn c_header(&self, prefix: &str) -> String {
        self.report.c_header(prefix)
    }

    /// The model with its operators in the order of this plan, and nothing else changed.
    ///
    /// # Errors
    /// If the file cannot be read again, or it is a TFLite model whose present plan would not hold in that order.
    pub fn ordered_model(&self) -> Result<Vec<u8>> {
        let model = self.model.whole()?;
        let mut copy = model.copy()?;
        match (&self.report.order, self.model.format()) {
            (None, _) => {}
            (Some(order), Format::Onnx) => onnx::reorder(&model.bytes, order, &mut copy)?,
            (Some(order), Format::Tflite) => tflite::reorder_unplanned(&model.bytes, order, &mut copy)?,
        }
        Ok(copy)
    }

    /// The TFLite model with this plan, and its order, where TFLite Micro reads them. The result
    /// needs no larger an arena than the original, on the target or, without one, on any of them.
    /// Only a plan that does not suit the options is replaced even by a larger one.
    ///
    /// # Errors
    /// If the model is not TFLite, or the alignment or an offset does not suit TFLite Micro.
    pub fn embed(&self) -> Result<Embedded> {
        self.require_tflite("can carry a plan; for ONNX, write it as JSON, CSV or a C header")?;
        let Self { model, stored, layout, report, options } = self;
        Embedding { model, stored, layout, order: report.order.as_deref(), options }.run()
    }

    pub(crate) fn require_tflite(&self, ability: &str) -> Result<()> {
        match self.model.format() {
            Format::Tflite => Ok(()),
            _ => Err(Error::bad_input(format!("only a TFLite model {ability}"))),
        }
    }
}

/// Returns the layout, its lower bound, and the stages that led to it.
fn search(stored: &Arc<Schedule>, alignment: u64, options: &Options) -> Result<(Layout, u64, Vec<Stage>)> {
    let (mut layout, mut stages) = planning::plan(stored, alignment, options)?;
    let lower_bound = layout.plan.lower_bound();
    if let Some(plan) = tflite::make_room_for_scratch(stored, &layout)? {
        stages.iter_mut().for_each(|stage| stage.arena_bytes = stage.arena_bytes.max(plan.arena_bytes()));
        layout.plan = plan;
    }
    Ok((layout, lower_bound, stages))
}
