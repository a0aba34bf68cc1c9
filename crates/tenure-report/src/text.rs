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
const SOURCE_WIDTH: usize = 70;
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
    for place in [&figures.main].into_iter().chain(&figures.other_places) {
        rows.push(String::new());
        rows.extend(peak(figures, place));
    }
    for section in [leaks(figures), rss(figures), hints(figures), processes(figures)] {
        if !section.is_empty() {
            rows.push(String::new());
            rows.extend(section);
        }
    }
    rows.iter().map(|row| printable(row.trim_end())).collect::<Vec<_>>().join("\n")
}

fn heading(figures: &Figures) -> Vec<String> {
    let mut facts = vec![counted(figures.allocations, "allocation", "allocations")];
    facts.extend((figures.steps > 0).then(|| counted(figures.steps, "step", "steps")));
    facts.extend((figures.processes.len() > 1).then(|| format!("{} processes", figures.processes.len())));
    facts.extend(figures.seconds.map(|seconds| format!("{seconds:.1} s")));
    let mut rows = vec![format!("{}: {}", figures.file, facts.join(", "))];
    rows.extend((!figures.complete).then(|| format!("Incomplete: {}.", figures.ending)));
    if let Some(refusal) = &figures.refusal {
        let (bytes, place) = (ByteSize(refusal.bytes), &refusal.place);
        rows.push(format!("Out of {place} memory: {bytes} was refused to {}", located(&refusal.location, 0)));
    }
    rows
}

fn peak(figures: &Figures, peak: &Peak) -> Vec<String> {
    let place = if peak.place == "host" && figures.other_places.is_empty() {
        String::new()
    } else {
        format!(" on {}", peak.place)
    };
    let time = peak.peak_seconds.map_or(String::new(), |seconds| format!(", at {seconds:.1} s"));
    let mut rows = vec![format!("The peak{place}: {} live{time}", ByteSize(peak.peak_live_bytes))];
    let note = |index: usize| {
        format!("{:>4.0}%", peak.peak[index].bytes as f64 * 100.0 / peak.peak_live_bytes as f64)
    };
    rows.extend(lines(&peak.peak.iter().collect::<Vec<_>>(), note));
    rows
}

fn leaks(figures: &Figures) -> Vec<String> {
    if figures.leaks.is_empty() {
        return vec!["Nothing grows from step to step.".to_owned()];
    }
    let note = |index: usize| {
        let leak = &figures.leaks[index];
        let rate =
            leak.bytes_per_step.map_or(String::new(), |bytes| format!(" {:>9} a step", ByteSize(bytes)));
        if figures.other_places.is_empty() { rate } else { format!("{rate} on {:<8}", leak.place) }
    };
    let mut rows = vec!["Growing from step to step".to_owned()];
    rows.extend(lines(&figures.leaks.iter().map(|leak| &leak.line).collect::<Vec<_>>(), note));
    rows
}

/// The leading lines with their parts, and then the rest as one.
fn lines(lines: &[&Line], note: impl Fn(usize) -> String) -> Vec<String> {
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
        let start = format!("{:>11} {} ", ByteSize(line.bytes), note(index));
        rows.push(format!("{start} {}", located(&line.location, width)));
        let parts = line.parts.iter().take(PARTS).filter(|part| part.bytes >= least);
        // One function of a package adds little to the line that calls it.
        let is_telling = parts.clone().count() > 1
            || line.location.file.is_none()
            || line.parts.iter().any(|part| part.origin.module.is_some() || part.origin.backward);
        if is_telling && parts.clone().any(|part| !part.origin.label().is_empty()) {
            for part in parts {
                let label = Some(part.origin.label()).filter(|label| !label.is_empty());
                let label = label.as_deref().unwrap_or(if line.location.file.is_some() {
                    "the line itself"
                } else {
                    "unknown"
                });
                rows.push(format!("{}  {:>9}  {label}", " ".repeat(start.len()), ByteSize(part.bytes)));
            }
        }
    }
    rows.extend(
        (!rest.is_empty()).then(|| format!("{:>11}  in {} other lines", ByteSize(sum(rest)), rest.len())),
    );
    rows
}

fn rss(figures: &Figures) -> Vec<String> {
    let Some(rss) = figures.rss else { return Vec::new() };
    let process =
        if figures.processes.len() > 1 { format!(", in process {}", rss.pid) } else { String::new() };
    let parts = rss.parts().into_iter().filter(|&(_, bytes)| bytes > 0);
    let row = |(name, bytes)| {
        format!("{:>11} {:>4.0}%  {name}", ByteSize(bytes), bytes as f64 * 100.0 / rss.bytes as f64)
    };
    [format!("RSS at its highest: {}{process}", ByteSize(rss.bytes))]
        .into_iter()
        .chain(parts.map(row))
        .collect()
}

fn hints(figures: &Figures) -> Vec<String> {
    let mut rows: Vec<_> = figures.hints.first().map(|_| "What would help".to_owned()).into_iter().collect();
    for hint in figures.hints.iter().take(LINES) {
        let first = hint.location.file.as_ref().map(|_| located(&hint.location, 0));
        for (index, text) in
            first.into_iter().chain(hint.text.split_inclusive(". ").map(String::from)).enumerate()
        {
            rows.push(format!("{}{text}", if index == 0 { "  - " } else { "    " }));
        }
    }
    rows
}

fn processes(figures: &Figures) -> Vec<String> {
    if figures.kind != Kind::Profile || figures.processes.len() < 2 {
        return Vec::new();
    }
    let mut processes: Vec<_> = figures.processes.iter().collect();
    processes[1..].sort_by_key(|process| Reverse(process.peak_live_bytes));
    let mut rows =
        vec![format!("{:<26}{:>11}{:>11}  its peak's first line", "Processes", "peak live", "peak RSS")];
    for process in processes.iter().take(PROCESSES) {
        let rss = process.rss.map_or(String::new(), |rss| ByteSize(rss.bytes).to_string());
        let line = process.peak.first().map_or(String::new(), |line| position(&line.location));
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
    let Some((file, line)) = location.file.as_ref().zip(location.line) else {
        return "no line of yours".to_owned();
    };
    let near = std::env::current_dir().ok().filter(|it| it.parent().is_some());
    let near = near.and_then(|folder| Path::new(file).strip_prefix(folder).ok());
    format!("{}:{line}", near.unwrap_or(Path::new(file)).display())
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
