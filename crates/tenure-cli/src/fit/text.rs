//! The summaries.

use std::path::Path;

use tenure::ByteSize;
use tenure_model::{FitReport, Session, SplitReport, Tradeoff};

use crate::firmware;
use crate::output::{count, table};

const BAR_WIDTH: u64 = 30;
const SPLITS_SHOWN: usize = 12;
const FOR_MICRO: &str = "The fitted file is for TFLite Micro. For LiteRT keep the original: this one is larger, and pieces are slower there.";
const NOT_PORTABLE: &str =
    "This size needs operators that OpenVINO does not load. A larger --ram does without it.";

pub fn fitted(name: &str, report: &FitReport, has_target: bool, output: Option<&Path>) -> String {
    let what = if report.arena.is_some() { "an arena" } else { "a session" };
    let (before, after) = (ByteSize(report.original_ram_bytes), ByteSize(report.ram_bytes));
    let mut parts = vec![match (report.changed, report.splits.is_empty()) {
        _ if !report.unpriced().is_empty() => format!(
            "{name} is not known to fit. It needs an arena of at least {after}, and what {:?} take.",
            report.unpriced()
        ),
        (false, _) => format!("{name} fits as it is, with {what} of {after}."),
        (true, true) if report.arena.is_some() => {
            format!("{name} fits without being split, in {what} of {after}.")
        }
        (true, true) => {
            format!("{name} fits without being split, with {what} of {after} instead of {before}.")
        }
        (true, false) => format!("{name} fits in pieces, with {what} of {after} instead of {before}."),
    }];
    if report.changed {
        parts.push(costs(report));
    }
    if !report.splits.is_empty() {
        parts.push(splits(&report.splits, "").join("\n"));
    }
    parts.push(match &report.arena {
        Some(arena) if has_target => firmware::describe(arena),
        Some(arena) => format!(
            "With no --target every one counts, and this needs the most.\n{}",
            firmware::describe(arena)
        ),
        None => sessions(report),
    });
    if report.changed && report.arena.is_some() {
        parts.push(FOR_MICRO.into());
    }
    parts.extend((!report.portable).then(|| NOT_PORTABLE.into()));
    parts.push(output.map_or("Nothing was written; -o names the file.".into(), |path| {
        format!("Wrote {}.", path.display())
    }));
    parts.join("\n\n")
}

fn change(before: u64, after: u64) -> String {
    format!("{:+.1}%", 100.0 * (after as f64 - before as f64) / before.max(1) as f64)
}

fn memory(unpriced: &[String]) -> &'static str {
    if unpriced.is_empty() { "memory" } else { "memory, at least" }
}

fn costs(report: &FitReport) -> String {
    let row =
        |label: &str, before, after| vec![label.into(), count(before), count(after), change(before, after)];
    let (time, ratio) = report
        .measured_time_ratio
        .map_or(("time, estimated", report.time_ratio), |it| ("time, measured", it));
    table(&[
        ["", "before", "after"].map(String::from).into(),
        row(memory(report.unpriced()), report.original_ram_bytes, report.ram_bytes),
        row("multiplications", report.original_multiplications, report.multiplications),
        row(
            if report.arena.is_some() { "flash" } else { "file" },
            report.original_file_bytes,
            report.file_bytes,
        ),
        vec![time.into(), String::new(), String::new(), format!("{:+.1}%", 100.0 * (ratio - 1.0))],
    ])
}

/// The parts of an ONNX model's memory, and how they were found.
fn sessions(report: &FitReport) -> String {
    let sessions =
        [(report.original_session.filter(|_| report.changed), "before"), (report.session, "after")];
    let sessions: Vec<_> =
        sessions.into_iter().filter_map(|(session, when)| Some((session?, when))).collect();
    let row = |label: &str, bytes: fn(&Session) -> u64| {
        [label.into()]
            .into_iter()
            .chain(sessions.iter().map(|it| ByteSize(bytes(&it.0)).to_string()))
            .collect()
    };
    let head = |(session, when): &(Session, &str)| {
        let how = if session.is_measured { "measured" } else { "predicted" };
        if report.changed { format!("{when}, {how}") } else { how.into() }
    };
    let parts = table(&[
        [String::new()].into_iter().chain(sessions.iter().map(head)).collect(),
        row("inputs", |it| it.input_bytes),
        row("weights and runtime", |it| it.model_bytes),
        row("arena, with scratch and outputs", |it| it.arena_bytes),
        row("more, while loading", |it| it.loading_bytes.saturating_sub(it.arena_bytes)),
    ]);
    let outputs = match (report.changed, report.outputs_compared) {
        (false, _) => "",
        (true, true) => " Both models were run, and gave the same outputs.",
        (true, false) => " The outputs were not compared.",
    };
    format!(
        "{parts}\nThat is the rise in resident memory, for ONNX Runtime on the CPU with its default options.{outputs}"
    )
}

fn splits(all: &[SplitReport], indent: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for split in all.iter().take(SPLITS_SHOWN) {
        let SplitReport { first, last, operators, shape, axes, pieces, .. } = split;
        let joined = |numbers: Vec<String>, between| numbers.join(between);
        let pieces = joined(pieces.iter().map(u64::to_string).collect(), " x ");
        let along = if axes.len() == 1 { "axis" } else { "axes" };
        let axes = joined(axes.iter().map(usize::to_string).collect(), " and ");
        let (before, after) = (ByteSize(split.original_peak_bytes), ByteSize(split.peak_bytes));
        lines.push(match operators {
            1 => format!("{indent}{first} needed {before}."),
            _ => format!("{indent}{operators} operators, from {first} to {last}, needed {before}."),
        });
        lines.push(format!("{indent}  In {pieces} pieces along {along} {axes} of {shape:?}: {after}."));
        lines.extend(splits(&split.splits, &format!("{indent}    ")));
    }
    lines.extend(
        (all.len() > SPLITS_SHOWN)
            .then(|| format!("{indent}--json lists {} more.", all.len() - SPLITS_SHOWN)),
    );
    lines
}

pub fn tradeoffs(name: &str, tradeoffs: &[Tradeoff]) -> String {
    let Some(whole) = tradeoffs.first() else { return String::new() };
    let row = |it: &Tradeoff| {
        let (more, time) =
            (change(whole.multiplications, it.multiplications), format!("{:.2} x", it.time_ratio));
        vec![ByteSize(it.ram_bytes).to_string(), count(it.ram_bytes), more, time, it.splits.to_string()]
    };
    let head = [memory(&whole.unpriced), "bytes", "multiplications", "time, estimated", "splits"]
        .map(String::from)
        .into();
    let table = table(&[head].into_iter().chain(tradeoffs.iter().map(row)).collect::<Vec<_>>());
    let bar = |it: &Tradeoff| {
        let length = (BAR_WIDTH * it.ram_bytes).div_ceil(whole.ram_bytes.max(1)) as usize;
        format!("  {}{}", "#".repeat(length), if it.portable { "" } else { "  not for OpenVINO" })
    };
    let bars = [String::new()].into_iter().chain(tradeoffs.iter().map(bar));
    let lines: Vec<_> = table.lines().zip(bars).map(|(line, bar)| format!("{line}{bar}")).collect();
    let (verb, caveat) = match &whole.unpriced[..] {
        [] => ("can run in", String::new()),
        unpriced => ("needs at least", firmware::lower_bound(unpriced) + "\n"),
    };
    format!(
        "{name} {verb}:\n\n{}\n\n{caveat}--ram SIZE -o OUT writes the quickest that fits.",
        lines.join("\n")
    )
}
