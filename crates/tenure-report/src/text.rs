//! The report for a terminal.

use std::cmp::Reverse;
use std::path::Path;

use tenure::ByteSize;

use crate::analysis::lines::{Line, Location};
use crate::analysis::{Figures, Peak};
use crate::job::Kind;

const LINES: usize = 10;
const PARTS: usize = 6;
const PROCESSES: usize = 12;
const SOURCE_WIDTH: usize = 160;
/// A line or a part is named if it has this share of the whole.
const LEAST_SHARE: u64 = 100;

/// Users' text, with nothing that a terminal would act on.
pub fn printable(text: &str) -> String {
    let reorders =
        |it| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}');
    let escape =
        |it: char| if it.is_control() || reorders(it) { it.escape_default().to_string() } else { it.into() };
    text.chars().map(escape).collect()
}

pub fn report(figures: &Figures) -> String {
    let mut rows = heading(figures);
    let has_census = !figures.census.resident.is_empty();
    let places = [&figures.main].into_iter().chain(&figures.other_places);
    let peaks =
        places.filter(|place| place.peak_live_bytes > 0 || !has_census).map(|place| peak(figures, place));
    let sections = [against(figures), hints(figures), leaks(figures), resident(figures), parts(figures)];
    for section in sections.into_iter().chain(peaks).chain([ram(figures), processes(figures)]) {
        if !section.is_empty() {
            rows.push(String::new());
            rows.extend(section);
        }
    }
    rows.iter().map(|row| printable(row.trim_end())).collect::<Vec<_>>().join("\n")
}

fn heading(figures: &Figures) -> Vec<String> {
    let mut facts = Vec::new();
    if figures.allocations > 0 || figures.census.resident.is_empty() {
        facts.push(counted(figures.allocations, "allocation", "allocations"));
    }
    facts.extend((figures.steps > 0).then(|| counted(figures.steps, "step", "steps")));
    facts.extend((figures.processes.len() > 1).then(|| format!("{} processes", figures.processes.len())));
    facts.extend(figures.seconds.map(|seconds| format!("{seconds:.1} s")));
    let mut rows =
        vec![figures.verdict.clone(), String::new(), format!("{}: {}", figures.file, facts.join(", "))];
    rows.extend(figures.job_bytes.map(|bytes| format!("The job's total: {}", ByteSize(bytes))));
    for machine in figures.machines.iter().filter(|_| figures.machines.len() > 1) {
        rows.push(format!(
            "{:>11}  on {}",
            ByteSize(machine.job_bytes),
            machine.name.as_deref().unwrap_or("an unknown machine")
        ));
    }
    rows.extend((!figures.complete).then(|| format!("Incomplete: {}.", figures.ending)));
    if let Some(refusal) = &figures.refusal {
        let (bytes, place) = (ByteSize(refusal.bytes), &refusal.place);
        rows.push(format!("Out of {place} memory: {bytes} was refused to {}", located(&refusal.location, 0)));
    }
    rows
}

fn resident(figures: &Figures) -> Vec<String> {
    let Some((bytes, pid)) = figures.census.resident_bytes.zip(figures.census.resident_pid) else {
        return Vec::new();
    };
    let process = if figures.processes.len() > 1 { format!(", in process {pid}") } else { String::new() };
    let all = &figures.census.resident;
    let mut rows = vec![format!("Memory at its highest: {}{process}", ByteSize(bytes))];
    rows.extend(lines(&all.iter().collect::<Vec<_>>(), |index| percent(all[index].bytes, bytes), |_| None));
    rows.extend(
        all.iter().any(|line| line.estimate).then(|| format!("{:>11}  marks an estimate, from samples", "~")),
    );
    rows
}

fn percent(bytes: u64, of: u64) -> String {
    format!("{:>4.0}%", bytes as f64 * 100.0 / of as f64)
}

fn size(bytes: u64, is_estimate: bool) -> String {
    format!("{}{}", if is_estimate { "~" } else { "" }, ByteSize(bytes))
}

fn peak(figures: &Figures, peak: &Peak) -> Vec<String> {
    let place = if peak.place == "host" && figures.other_places.is_empty() {
        String::new()
    } else {
        format!(" on {}", peak.place)
    };
    let tensors = if figures.kind == Kind::Profile { " of tensors" } else { "" };
    let time = peak.peak_seconds.map_or(String::new(), |seconds| format!(", at {seconds:.1} s"));
    let mut rows = vec![format!("The peak{tensors}{place}: {} live{time}", ByteSize(peak.peak_live_bytes))];
    rows.extend(peak.roles.map(|roles| {
        let parts = roles
            .parts()
            .into_iter()
            .filter(|part| part.1 > 0)
            .map(|(name, bytes)| format!("{name} {}", ByteSize(bytes)));
        format!("  By role: {}", parts.collect::<Vec<_>>().join(", "))
    }));
    let note = |index: usize| percent(peak.peak[index].bytes, peak.peak_live_bytes);
    rows.extend(lines(&peak.peak.iter().collect::<Vec<_>>(), note, |_| None));
    rows
}

/// What is said of a job that has no leak.
pub fn growth(figures: &Figures) -> String {
    match figures.growth_bytes {
        0 => "Nothing grows from step to step.".to_owned(),
        bytes => format!(
            "Memory rose steadily, by {}, but no line piles up as a leak does. It may be data being loaded, or a cache that fills.",
            ByteSize(bytes)
        ),
    }
}

fn leaks(figures: &Figures) -> Vec<String> {
    if figures.leaks.is_empty() {
        return vec![growth(figures)];
    }
    let note = |index: usize| {
        let leak = &figures.leaks[index];
        let rate =
            leak.bytes_per_step.map_or(String::new(), |bytes| format!(" {:>9} a step", ByteSize(bytes)));
        if figures.other_places.is_empty() { rate } else { format!("{rate} on {:<8}", leak.place) }
    };
    let mut rows = vec!["Growing from step to step".to_owned()];
    let keepers = |index: usize| {
        let leak = Some(&figures.leaks[index]).filter(|leak| !leak.held_by.is_empty())?;
        let store = leak
            .stored_at
            .as_ref()
            .map_or(String::new(), |store| format!(", stored at {}", located(store, 0)));
        Some(format!("held by {}{store}", leak.held_by.join(", ")))
    };
    rows.extend(lines(&figures.leaks.iter().map(|leak| &leak.line).collect::<Vec<_>>(), note, keepers));
    rows
}

/// The leading lines with their parts, and then the rest as one. A note goes before a line, and a remark under it.
fn lines(
    lines: &[&Line],
    note: impl Fn(usize) -> String,
    remark: impl Fn(usize) -> Option<String>,
) -> Vec<String> {
    let sum = |lines: &[&Line]| lines.iter().map(|line| line.bytes).fold(0, u64::saturating_add);
    let least = sum(lines) / LEAST_SHARE;
    let named = lines.iter().take(LINES).take_while(|line| line.bytes >= least).count();
    let (named, rest) = lines.split_at(if named == 0 || named + 1 == lines.len() {
        lines.len().min(LINES + 1)
    } else {
        named
    });
    let width = named.iter().map(|line| position(&line.location).chars().count()).max().unwrap_or(0);
    let mut rows = Vec::new();
    for (index, line) in named.iter().enumerate() {
        let start = format!("{:>11} {} ", size(line.bytes, line.estimate), note(index));
        rows.push(format!("{start} {}", located(&line.location, width)));
        let indent = " ".repeat(start.len());
        rows.extend(remark(index).map(|remark| format!("{indent} {remark}")));
        let parts = line.parts.iter().take(PARTS).filter(|part| part.bytes >= least);
        // One function of a package adds little to the line that calls it.
        let is_telling = parts.clone().count() > 1
            || line.location.file.is_none()
            || line.parts.iter().any(|part| part.origin.module.is_some() || part.origin.backward);
        if is_telling && parts.clone().any(|part| !part.origin.label().is_empty()) {
            let rest = parts.clone().fold(line.bytes, |rest, part| rest.saturating_sub(part.bytes));
            for part in parts {
                let label = Some(part.origin.label()).filter(|label| !label.is_empty());
                let label = label.as_deref().unwrap_or(match line.location.file {
                    _ if line.parts.iter().any(|it| it.origin.content != part.origin.content) => {
                        part.origin.content.label()
                    }
                    Some(_) => "the line itself",
                    None => "unknown",
                });
                let bytes = size(part.bytes, part.origin.content.is_estimate());
                rows.push(format!("{indent} {bytes:>10}  {label}"));
            }
            rows.extend((rest > least).then(|| format!("{indent} {:>10}  in other parts", ByteSize(rest))));
        }
    }
    rows.extend(
        (!rest.is_empty()).then(|| format!("{:>11}  in {} other lines", ByteSize(sum(rest)), rest.len())),
    );
    rows
}

fn parts(figures: &Figures) -> Vec<String> {
    let Some(rss) = figures.rss else { return Vec::new() };
    let process =
        if figures.processes.len() > 1 { format!(", in process {}", rss.pid) } else { String::new() };
    let (heading, total) = match figures.census.resident_bytes {
        Some(bytes) => ("What it is".to_owned(), bytes),
        None => (format!("RSS at its highest: {}{process}", ByteSize(rss.bytes)), rss.bytes),
    };
    let parts = figures.parts().into_iter().filter(|part| part.1 >= total / 1000);
    let rows =
        parts.map(|(name, bytes)| format!("{:>11} {}  {name}", ByteSize(bytes), percent(bytes, total)));
    let files = figures.census.resident_bytes.map(|_| {
        format!(
            "  RSS also counts {} of mapped files, which the kernel can take back.",
            ByteSize(rss.file_bytes)
        )
    });
    [heading].into_iter().chain(rows).chain(files).collect()
}

fn hints(figures: &Figures) -> Vec<String> {
    let all = figures.suggestions();
    let heading = figures
        .target_bytes
        .map_or("What would help".to_owned(), |size| format!("To fit in {}", ByteSize(size)));
    let mut rows = vec![format!("{heading}, with the total after each change")];
    for hint in all.iter().take(LINES) {
        let start = format!("{:>11}  ", ByteSize(hint.predicted_bytes));
        let (code, miss) =
            (hint.location.file.as_ref().map(|_| located(&hint.location, 0)), "That alone is not enough.");
        let sentences = hint.text.split_inclusive(". ").chain((hint.reaches == Some(false)).then_some(miss));
        for (index, text) in sentences.map(String::from).chain(code).enumerate() {
            rows.push(format!("{:<width$}{text}", if index == 0 { &start } else { "" }, width = start.len()));
        }
    }
    if all.is_empty() { Vec::new() } else { rows }
}

fn against(figures: &Figures) -> Vec<String> {
    let Some(against) = &figures.against else { return Vec::new() };
    let [now, before] = [against.bytes, against.old_bytes].map(ByteSize);
    let least = against.bytes.max(against.old_bytes) / 1000;
    let changes: Vec<_> =
        against.lines.iter().take(2 * LINES).filter(|it| it.change_bytes.unsigned_abs() > least).collect();
    let width = changes.iter().map(|it| position(&it.location).chars().count()).max().unwrap_or(0);
    let rows = changes.into_iter().map(|it| {
        let change = format!(
            "{}{}",
            if it.change_bytes > 0 { '+' } else { '-' },
            ByteSize(it.change_bytes.unsigned_abs())
        );
        format!(
            "{change:>11} {:>10} to {:>10}  {}",
            ByteSize(it.old_bytes),
            ByteSize(it.bytes),
            located(&it.location, width)
        )
    });
    [format!("Against {}: from {before} to {now}", against.file)].into_iter().chain(rows).collect()
}

fn ram(figures: &Figures) -> Vec<String> {
    let mut rows = Vec::new();
    if let Some(spill) = &figures.spill {
        let [ram, peak, written, read] =
            [spill.ram_bytes, spill.peak_bytes, spill.written_bytes, spill.read_bytes].map(ByteSize);
        rows.push(format!(
            "Under --ram {ram}, the job took {peak} at most. The figures above count what was on disk too."
        ));
        rows.push(format!("  It wrote {written}, read {read} and waited {:.1} s.", spill.waited_seconds));
    }
    rows.extend(
        figures.ram_estimates.first().map(|_| "Estimates for --ram, on a fast local disk".to_owned()),
    );
    for estimate in &figures.ram_estimates {
        let [ram, written, read] =
            [estimate.ram_bytes, estimate.written_bytes, estimate.read_bytes].map(ByteSize);
        let or_more = if estimate.is_lower_bound { ", or more if it uses its blocks again" } else { "" };
        rows.push(match estimate.seconds {
            Some(seconds) => format!("{ram:>11} {seconds:>7.1} s  writes {written}, reads {read}{or_more}"),
            None => format!("{ram:>11}  is too small for the memory that cannot go to disk"),
        });
    }
    rows
}

fn processes(figures: &Figures) -> Vec<String> {
    if figures.kind != Kind::Profile || figures.processes.len() < 2 {
        return Vec::new();
    }
    let mut processes: Vec<_> = figures.processes.iter().collect();
    processes[1..].sort_by_key(|process| Reverse((process.resident_bytes, process.peak_live_bytes)));
    let mut rows = vec![format!("{:<26}{:>11}{:>11}  its first line", "Processes", "tensors", "peak RSS")];
    for process in processes.iter().take(PROCESSES) {
        let rss = process.rss.map(|rss| rss.bytes).or(process.resident_bytes);
        let rss = rss.map_or(String::new(), |bytes| ByteSize(bytes).to_string());
        let first =
            process.resident.iter().find(|line| line.location.file.is_some()).or(process.peak.first());
        let line = first.map_or(process.command.clone(), |line| position(&line.location));
        let (pid, role, live) = (process.pid, &process.role, ByteSize(process.peak_live_bytes));
        let ending = if process.complete { String::new() } else { format!("  ({})", process.ending) };
        rows.push(format!("{pid:>9} {role:<16}{live:>11}{rss:>11}  {line}{ending}"));
    }
    rows.extend(
        processes.len().checked_sub(PROCESSES + 1).map(|more| format!("  and {} smaller ones", more + 1)),
    );
    rows
}

/// The file and line, from the current folder if the file is under it.
fn position(location: &Location) -> String {
    let Some(file) = &location.file else { return "no line of yours".to_owned() };
    let line = location.line.map_or(String::new(), |line| format!(":{line}"));
    let near = std::env::current_dir().ok().filter(|it| it.parent().is_some());
    let near = near.and_then(|folder| Path::new(file).strip_prefix(folder).ok());
    format!("{}{line}", near.unwrap_or(Path::new(file)).display())
}

fn located(location: &Location, width: usize) -> String {
    let code = match (&location.source, &location.function) {
        (Some(source), _) => match source.char_indices().nth(SOURCE_WIDTH) {
            Some((end, _)) => format!("{}…", &source[..end]),
            None => source.clone(),
        },
        (None, function) => function.as_ref().map_or(String::new(), |function| format!("in {function}")),
    };
    format!("{:<width$}  {code}", position(location))
}

fn counted(count: u64, one: &str, many: &str) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {}", groups.join(","), if count == 1 { one } else { many })
}
