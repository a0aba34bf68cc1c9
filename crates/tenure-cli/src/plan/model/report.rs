//! A model's plan as a summary or as JSON.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use tenure::ByteSize;
use tenure_model::{Embedded, Format, PlacedTensor};

use crate::firmware;
use crate::output::{count, table};
use crate::plan::report::gap;

const LARGEST_SHOWN: usize = 5;
const LONGEST_NAME: usize = 48;

#[derive(Serialize)]
pub struct Report<'a> {
    input: &'a str,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    fits: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    embedded: Option<Embedding>,
    #[serde(flatten)]
    plan: &'a tenure_model::Report,
}

#[derive(Serialize)]
struct Embedding {
    output: String,
    changed: bool,
    explanation: String,
}

impl<'a> Report<'a> {
    pub fn new(
        input: &'a str,
        plan: &'a tenure_model::Report,
        fits: Option<bool>,
        embedded: Option<(&Path, Embedded)>,
        time: Duration,
    ) -> Self {
        let embedded = embedded.map(|(path, Embedded { changed, explanation, .. })| Embedding {
            output: path.display().to_string(),
            changed,
            explanation,
        });
        Self { input, seconds: time.as_secs_f64(), fits, embedded, plan }
    }

    pub fn text(&self) -> String {
        let plan = self.plan;
        let tensors =
            plan.tensors.len() + plan.subgraphs.iter().map(|graph| graph.tensors.len()).sum::<usize>();
        let verdict = if plan.optimal { "optimal" } else { "not proved optimal" };
        let mut parts = vec![
            format!(
                "{}: {} tensors, {verdict} after {:.2} s",
                self.input,
                count(tensors as u64),
                self.seconds
            ),
            self.sizes(),
            self.peak(),
            plan.ram.as_ref().map_or_else(|| self.left_out(), firmware::describe),
        ];
        if plan.order.is_some() && !self.embedded.as_ref().is_some_and(|embedded| embedded.changed) {
            parts.push("The plan needs a new order of operators, which --ordered-model writes.".into());
        }
        parts.extend(self.embedded.iter().map(|Embedding { output, changed, explanation }| match changed {
            true => format!("Wrote {output} with the plan: {explanation}."),
            false => format!("Wrote {output} unchanged: {explanation}."),
        }));
        parts.join("\n\n")
    }

    fn sizes(&self) -> String {
        let tenure_model::Report { total_bytes, arena_bytes, lower_bound, ref stages, .. } = *self.plan;
        let mut rows = vec![row("without reuse", total_bytes)];
        let mut before = total_bytes;
        for stage in stages {
            let saved = 100.0 * before.saturating_sub(stage.arena_bytes) as f64 / before.max(1) as f64;
            let mut cells = row(&format!("with {}", stage.name), stage.arena_bytes);
            cells.extend((saved >= 0.05).then(|| format!("-{saved:.1}%")));
            rows.push(cells);
            before = stage.arena_bytes;
        }
        let gap = vec!["gap".into(), count(arena_bytes - lower_bound), gap(arena_bytes, lower_bound)];
        rows.extend([row("arena", arena_bytes), row("lower bound", lower_bound), gap]);
        table(&rows)
    }

    fn peak(&self) -> String {
        let peak = &self.plan.peak;
        let tensor = |tensor: &PlacedTensor| {
            let shape: Vec<_> = tensor.shape.iter().map(u64::to_string).collect();
            [row(&format!("  {}", short_name(tensor)), tensor.bytes), vec![shape.join("x")]].concat()
        };
        let mut rows: Vec<_> = peak.tensors.iter().take(LARGEST_SHOWN).map(tensor).collect();
        if let Some(rest) = peak.tensors.get(LARGEST_SHOWN..).filter(|rest| !rest.is_empty()) {
            rows.push(row(&format!("  {} more", rest.len()), rest.iter().map(|tensor| tensor.bytes).sum()));
        }
        let place = peak.operator.as_deref().unwrap_or("a graph's inputs or outputs");
        format!("The peak, {}, is at step {}, {place}:\n{}", ByteSize(peak.bytes), peak.step, table(&rows))
    }

    fn left_out(&self) -> String {
        let sized = [("constants", self.plan.constant_bytes), ("variables", self.plan.variable_bytes)];
        let sized = sized.iter().filter(|(_, bytes)| *bytes > 0);
        let sized: String = sized.map(|(what, bytes)| format!("{} of {what}, ", ByteSize(*bytes))).collect();
        let rest = match self.plan.format {
            Format::Tflite => {
                "most kernels' scratch, and TFLite Micro's own records, which it keeps in its arena too.\n\
                 --target gives the whole arena"
            }
            _ => "kernels' scratch, and the runtime's own records",
        };
        format!("Not counted: {sized}{rest}.")
    }
}

fn row(label: &str, bytes: u64) -> Vec<String> {
    vec![label.to_owned(), count(bytes), ByteSize(bytes).to_string()]
}

/// The end of a long name, which is the part that differs.
fn short_name(tensor: &PlacedTensor) -> String {
    let excess = tensor.name.chars().count().saturating_sub(LONGEST_NAME);
    let end: String = tensor.name.chars().skip(excess).collect();
    let index = tensor.index.map(|index| format!("#{index} ")).unwrap_or_default();
    format!("{index}{}{end:?}", if excess > 0 { "…" } else { "" })
}
