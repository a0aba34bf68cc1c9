//! The sentence that a report opens with: what to change, or else where the memory is.

use tenure::ByteSize;

use super::advice::Hint;
use super::comparison::Comparison;
use super::leaks::Leak;
use super::lines::{Line, Location, shorten};
use crate::job::Job;

pub struct Evidence<'a> {
    pub job: &'a Job,
    pub total: u64,
    /// What that is made of.
    pub lines: &'a [Line],
    pub leaks: &'a [Leak],
    pub hints: &'a [Hint],
    pub advice: &'a [Hint],
    pub target: Option<u64>,
}

fn position(job: &Job, location: &Location) -> Option<String> {
    let files = job.processes.iter().flat_map(|process| process.stacks.frames());
    Some(shorten(files, location.file.as_ref()?, location.line.unwrap_or(0)))
}

pub fn of(evidence: &Evidence<'_>) -> String {
    let &Evidence { job, total, lines, leaks, hints, advice, target } = evidence;
    match (target, advice.first()) {
        (Some(size), _) if total <= size => {
            return format!("The job takes {}, and fits in {}.", ByteSize(total), ByteSize(size));
        }
        (Some(_), Some(first)) if first.reaches == Some(true) => return first.text.clone(),
        (Some(size), _) => {
            return format!(
                "No single change that tenure knows brings the job's {} down to {}.",
                ByteSize(total),
                ByteSize(size)
            );
        }
        (None, _) => {}
    }
    // Where a variable keeps results and their graphs, the graphs go at no loss. So they come first if they are much.
    let first = hints.first().map(|first| {
        hints.iter().find(|it| it.kind == "kept_graph" && it.bytes >= first.bytes / 2).unwrap_or(first)
    });
    let unheld = leaks
        .iter()
        .find(|leak| leak.held_by.is_empty() && first.is_none_or(|hint| hint.bytes < leak.line.bytes / 2));
    if let Some((leak, position)) = unheld.and_then(|leak| Some((leak, position(job, &leak.line.location)?)))
    {
        let size = ByteSize(leak.line.bytes);
        let is_figure = leak
            .line
            .parts
            .iter()
            .any(|it| it.origin.inside.as_ref().is_some_and(|it| it.contains(" in matplotlib/")));
        return match is_figure {
            true => format!(
                "Call plt.close() for each figure: pyplot keeps them all, with {size} that {position} makes."
            ),
            false => format!(
                "Close or free what {position} makes: it piles up, to {size}, and no variable of yours was seen to keep it."
            ),
        };
    }
    // A small pile that the peak has nothing of is not the news.
    if let Some(hint) = first.filter(|it| it.saved_bytes > 0 || it.bytes >= total / 10) {
        return hint.text.clone();
    }
    let opening = match job.leaders.iter().any(|&leader| job.was_killed(leader)) {
        true => format!("The job was killed, and had taken {}", ByteSize(total)),
        false => format!("The job takes {}", ByteSize(total)),
    };
    match lines.iter().find_map(|line| Some((line.bytes, position(job, &line.location)?))) {
        Some((bytes, position)) => {
            format!("{opening}, and its largest line is {position}, with {}.", ByteSize(bytes))
        }
        None => format!("{opening}."),
    }
}

pub fn of_comparison(job: &Job, comparison: &Comparison) -> String {
    let &Comparison { bytes, old_bytes, .. } = comparison;
    let has_grown = bytes >= old_bytes;
    let opening = format!(
        "The job takes {} {} than before",
        ByteSize(bytes.abs_diff(old_bytes)),
        if has_grown { "more" } else { "less" }
    );
    let mut lines = comparison.lines.iter().filter(|line| (line.change_bytes > 0) == has_grown);
    match lines.find_map(|line| Some((line.change_bytes.unsigned_abs(), position(job, &line.location)?))) {
        Some((bytes, position)) => format!(
            "{opening}, and {position} {} most, by {}.",
            if has_grown { "grew" } else { "shrank" },
            ByteSize(bytes)
        ),
        None => format!("{opening}."),
    }
}
