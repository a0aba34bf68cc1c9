//! Decides whether a plan goes into the model.

use super::flatbuffer::File;
use super::{ALIGNMENT, PresentPlan, arena, read, scratch, write};
use crate::error::Result;
use crate::planning::{Layout, Schedule};
use crate::{Error, Kernels, Model, Options, Ram, Target};

/// The result of [`ModelPlan::embed`](crate::ModelPlan::embed).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embedded {
    /// The file to write.
    pub model: Vec<u8>,
    /// False if it is the original, because a plan would not help or would do harm.
    pub changed: bool,
    /// What the plan gains in TFLite Micro, or why it was left out.
    pub explanation: String,
    /// With a target: the whole arena for this file.
    pub ram: Option<Ram>,
}

pub struct Embedding<'a> {
    pub model: &'a Model,
    pub stored: &'a Schedule,
    pub layout: &'a Layout,
    pub order: Option<&'a [usize]>,
    pub options: &'a Options,
}

/// A sentence on what the plan gains, or on why it is left out.
enum Verdict {
    Gains(String),
    LeftOut(String),
}

impl Embedding<'_> {
    pub fn run(&self) -> Result<Embedded> {
        self.check_format()?;
        let (model, graph) = (self.model, &self.stored.graph);
        let present = PresentPlan::of(&model.bytes)?;
        if let Some(reason) = read::stale_shape(graph).or_else(|| present.as_ref()?.dependence(graph)) {
            return self.result(model.copy()?, false, reason);
        }
        let planned = write::with_plan(&model.bytes, &self.layout.offsets(), self.order)?;
        let Some(fault) = present.as_ref().and_then(|plan| plan.fault(graph, self.options)) else {
            return match self.judge(&model.bytes, &planned, present.is_some())? {
                Verdict::Gains(gain) => self.result(planned, true, gain),
                Verdict::LeftOut(reason) => self.result(model.copy()?, false, reason),
            };
        };
        // That plan must go, so ours competes with one that leaves every tensor to the runtime.
        let unplanned = write::with_plan(&model.bytes, &vec![None; graph.tensors.len()], None)?;
        let (file, outcome) = match self.judge(&unplanned, &planned, false)? {
            Verdict::Gains(gain) => (planned, gain),
            Verdict::LeftOut(_) if self.order.is_none() => {
                (unplanned, "the runtime places its tensors".into())
            }
            Verdict::LeftOut(_) => (unplanned, "the runtime places its tensors, in the stored order".into()),
        };
        self.result(file, true, format!("{outcome}; its earlier plan {fault}"))
    }

    fn result(&self, model: Vec<u8>, changed: bool, explanation: String) -> Result<Embedded> {
        let ram = self.options.target.map(|target| Ram::of(&model, target)).transpose()?;
        Ok(Embedded { model, changed, explanation, ram })
    }

    fn check_format(&self) -> Result<()> {
        let (alignment, bytes) = (self.layout.alignment, self.bytes());
        if !alignment.is_multiple_of(ALIGNMENT) {
            Err(Error::bad_input(format!(
                "TFLite Micro needs a multiple of 16 as the alignment, not {alignment}"
            )))
        } else if bytes > i32::MAX as u64 {
            Err(Error::bad_input(format!(
                "cannot embed an arena of {bytes} bytes: TFLite Micro's offsets are 32-bit, and end at {}",
                i32::MAX
            )))
        } else {
            Ok(())
        }
    }

    fn bytes(&self) -> u64 {
        self.layout.plan.arena_bytes().next_multiple_of(ALIGNMENT)
    }

    /// A plan changes only the head of the arena, so that is what is compared.
    fn judge(&self, rival: &[u8], planned: &[u8], has_plan: bool) -> Result<Verdict> {
        let heads = |target| {
            Ok::<_, Error>((arena(rival, target)?.tensor_bytes, arena(planned, target)?.tensor_bytes))
        };
        let (theirs, ours) = heads(self.options.target.unwrap_or(Target::X86_64))?;
        if ours >= theirs {
            return Ok(Verdict::LeftOut(match has_plan {
                true => format!("the model has a plan as good, of {theirs} bytes"),
                false => format!(
                    "a plan would not help: TFLite Micro's own needs {theirs} bytes for these tensors"
                ),
            }));
        }
        if !scratch::leaves_room(self.stored, self.layout)? {
            return Ok(Verdict::LeftOut(
                "a plan might not help: the kernels' scratch may fit worse around it".into(),
            ));
        }
        if self.options.target.is_none() && self.options.kernels == Kernels::Any {
            for target in [Target::CortexM4, Target::CortexM55] {
                let (theirs, ours) = heads(target)?;
                if ours > theirs {
                    return Ok(Verdict::LeftOut(format!(
                        "on a {target}, CMSIS-NN's scratch would need {} bytes more around this plan; \
                         with --target, a plan leaves room for it",
                        ours - theirs
                    )));
                }
            }
        }
        Ok(Verdict::Gains(format!("its tensors take {ours} bytes in TFLite Micro, instead of {theirs}")))
    }
}

/// Writes the new order into `copy`, unless the model has a plan, which holds for the old order only.
pub fn reorder_unplanned(bytes: &[u8], order: &[usize], copy: &mut [u8]) -> Result<()> {
    if PresentPlan::of(bytes)?.is_some() {
        return Err(Error::bad_input(
            "the model has a plan that holds only for its stored order; use --embed to replace both",
        ));
    }
    write::reorder(File::new(bytes).root()?, order, copy)
}
