//! The figures as a table or as JSON.

use serde::Serialize;
use tenure::ByteSize;
use tenure_formats::trace::{Event, Trace};

use super::contenders::Settings;
use super::measure::{Calls, Cost, Figures};
use crate::output::{count, table};

const RESERVED: &str = "peak reserved";

#[derive(Serialize)]
pub struct Report<'a> {
    trace: String,
    #[serde(flatten)]
    settings: Settings,
    allocations: u64,
    steps: u64,
    peak_live_bytes: u64,
    peak_reserved_bytes: u64,
    /// For a snapshot: the most that PyTorch's own allocator held.
    pytorch_reserved_bytes: Option<u64>,
    /// tenure first.
    runs: Vec<Run<'a>>,
}

#[derive(Serialize)]
struct Run<'a> {
    allocator: &'a str,
    peak_rss_bytes: Option<u64>,
    peak_physical_bytes: Option<u64>,
    peak_reserved_bytes: Option<u64>,
    #[serde(flatten)]
    whole: Cost,
    first_step: Option<Cost>,
    warm: Option<Cost>,
    nanoseconds_per_pair: Option<f64>,
}

impl<'a> Report<'a> {
    pub fn new(
        name: String,
        settings: Settings,
        trace: &Trace,
        tenure: &'a Figures,
        peers: &'a [Figures],
        pytorch_reserved_bytes: Option<u64>,
    ) -> Self {
        let run = |figures: &'a Figures| Run {
            allocator: &figures.allocator,
            peak_rss_bytes: figures.peak_rss_bytes,
            peak_physical_bytes: figures.peak_physical_bytes,
            peak_reserved_bytes: figures.peak_reserved_bytes,
            whole: figures.whole,
            first_step: figures.first_step,
            warm: figures.warm,
            nanoseconds_per_pair: figures.nanoseconds_per_pair,
        };
        Self {
            trace: name,
            settings,
            allocations: trace.blocks.len() as u64,
            steps: trace.events.iter().filter(|event| **event == Event::Step).count() as u64,
            peak_live_bytes: trace.peak_live_bytes,
            peak_reserved_bytes: run(tenure).peak_reserved_bytes.unwrap_or(0),
            pytorch_reserved_bytes,
            runs: [tenure].into_iter().chain(peers).map(run).collect(),
        }
    }

    pub fn text(&self) -> String {
        let memory = |bytes: u64| match self.peak_live_bytes {
            0 => ByteSize(bytes).to_string(),
            live => format!("{} ({:.3}×)", ByteSize(bytes), bytes as f64 / live as f64),
        };
        let time = |cost: Cost| format!("{:.1} ms", cost.seconds * 1e3);
        let calls = |calls: Calls| {
            format!("{} / {} / {}", count(calls.acquires), count(calls.releases), count(calls.moves))
        };
        let waits = |cost: Cost| {
            cost.backend_calls
                .filter(|_| self.settings.backend.is_a_device())
                .map(|calls| count(calls.stream_waits))
        };
        let rows = [
            self.row("", |run| Some(run.allocator.to_owned())),
            self.row("peak RSS", |run| run.peak_rss_bytes.map(memory)),
            self.row("peak physical", |run| run.peak_physical_bytes.map(memory)),
            self.row(RESERVED, |run| run.peak_reserved_bytes.map(memory)),
            self.row("time", |run| Some(time(run.whole))),
            self.row("  to the first step's end", |run| run.first_step.map(time)),
            self.row("  in warm steps", |run| run.warm.map(time)),
            self.row("page faults", |run| run.peak_rss_bytes.and(run.whole.page_faults).map(count)),
            self.row("  in warm steps", |run| run.peak_rss_bytes.and(run.warm?.page_faults).map(count)),
            self.row("allocate + free", |run| {
                run.nanoseconds_per_pair.map(|time| format!("{} ns", count(time.round() as u64)))
            }),
            self.row("acquire / release / move", |run| run.whole.backend_calls.map(calls)),
            self.row("  in warm steps", |run| run.warm?.backend_calls.map(calls)),
            self.row("waits for a stream", |run| waits(run.whole)),
            self.row("  in warm steps", |run| waits(run.warm?)),
        ];
        let (allocations, steps, live) =
            (count(self.allocations), count(self.steps), ByteSize(self.peak_live_bytes));
        let mut rows: Vec<_> = rows.into_iter().flatten().collect();
        if let Some(bytes) = self.pytorch_reserved_bytes {
            rows[0].push("PyTorch".to_owned());
            rows.iter_mut().filter(|row| row[0] == RESERVED).for_each(|row| row.push(memory(bytes)));
        }
        format!(
            "{}: {allocations} allocations, {steps} steps, {live} live at the peak\n\n{}",
            self.trace,
            table(&rows)
        )
    }

    /// `None` if no allocator has the figure.
    fn row(&self, label: &str, figure: impl Fn(&Run<'_>) -> Option<String>) -> Option<Vec<String>> {
        let cells = self.runs.iter().map(|run| figure(run).unwrap_or_default());
        self.runs
            .iter()
            .any(|run| figure(run).is_some())
            .then(|| [label.to_owned()].into_iter().chain(cells).collect())
    }
}
