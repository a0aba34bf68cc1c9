//! A plan's figures as a summary or as JSON.

use std::time::Duration;

use serde::Serialize;
use tenure::ByteSize;
use tenure::plan::{Plan, Problem, Usage};
use tenure_formats::quoted;

use crate::output::{count, table};

const LARGEST_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Report<'a> {
    input: String,
    buffers: u64,
    total_bytes: u64,
    peak_live_bytes: u64,
    arena_bytes: u64,
    lower_bound: u64,
    optimal: bool,
    seconds: f64,
    peak_time: i64,
    largest_at_peak: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    bytes: u64,
    offset: u64,
}

impl<'a> Report<'a> {
    pub fn new(input: String, problem: &'a Problem, usage: &Usage, plan: &Plan, time: Duration) -> Self {
        let entry = |&index: &usize| {
            let buffer = &problem.buffers()[index];
            Entry { name: buffer.name(), bytes: buffer.size(), offset: plan.offsets()[index] }
        };
        Self {
            input,
            buffers: problem.buffers().len() as u64,
            total_bytes: usage.total_bytes,
            peak_live_bytes: usage.peak_bytes,
            arena_bytes: plan.arena_bytes(),
            lower_bound: plan.lower_bound(),
            optimal: plan.is_optimal(),
            seconds: time.as_secs_f64(),
            peak_time: usage.peak_time,
            largest_at_peak: usage.at_peak.iter().take(LARGEST_SHOWN).map(entry).collect(),
        }
    }

    pub fn text(&self) -> String {
        let row = |label: &str, bytes: u64| vec![label.to_owned(), count(bytes), ByteSize(bytes).to_string()];
        let verdict = if self.optimal { "optimal" } else { "not proved optimal" };
        let mut rows = vec![
            row("without reuse", self.total_bytes),
            row("arena", self.arena_bytes),
            row("lower bound", self.lower_bound),
            vec![
                "gap".into(),
                count(self.arena_bytes - self.lower_bound),
                gap(self.arena_bytes, self.lower_bound),
            ],
        ];
        if !self.largest_at_peak.is_empty() {
            rows.extend([
                vec![],
                row(&format!("live at time {}, the peak", self.peak_time), self.peak_live_bytes),
            ]);
            rows.extend(
                self.largest_at_peak
                    .iter()
                    .map(|entry| row(&format!("  {}", quoted(entry.name)), entry.bytes)),
            );
        }
        format!(
            "{}: {} buffers, {verdict} after {:.2} s\n\n{}",
            self.input,
            count(self.buffers),
            self.seconds,
            table(&rows)
        )
    }
}

/// How far an arena is above the lower bound.
pub fn gap(arena_bytes: u64, lower_bound: u64) -> String {
    match 100.0 * (arena_bytes - lower_bound) as f64 / lower_bound.max(1) as f64 {
        0.0 => "0%".into(),
        ..0.01 => "under 0.01%".into(),
        percent => format!("{percent:.2}%"),
    }
}
