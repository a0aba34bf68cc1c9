//! What has grown and shrunk since an earlier run, by line, across edits that move lines.

use std::cmp::Reverse;

use serde::Serialize;

use super::lines::{Line, Location, by_line};
use super::resident::Census;
use crate::job::Job;

/// Only this many of each run's lines are paired, from the largest.
const MOST_LINES: usize = 1000;
/// Two lines of one function are the same if their sources are this alike.
const LEAST_LIKENESS: f64 = 0.6;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub file: String,
    /// The totals of both runs, by the same measure.
    pub bytes: u64,
    pub old_bytes: u64,
    /// The largest change first.
    pub lines: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    /// Where it is now, or where it was if it is gone.
    #[serde(flatten)]
    pub location: Location,
    pub old_line: Option<u32>,
    pub bytes: u64,
    pub old_bytes: u64,
    pub change_bytes: i64,
}

/// A run's lines: each process's at its highest, less what it has from its parent.
pub fn lines(job: &Job) -> Vec<Line> {
    let shares = job.processes.iter().enumerate().flat_map(|(index, process)| {
        Census::own_shares(process, job.leaders.contains(&index))
            .map(|(stack, bytes)| (&process.stacks, stack, bytes))
    });
    by_line(shares)
}

impl Comparison {
    /// Each run has its total and its lines.
    pub fn new(file: String, (bytes, new): (u64, &[Line]), (old_bytes, old): (u64, &[Line])) -> Self {
        let [mut new, mut old] = [new, old].map(|lines| {
            let mut lines: Vec<_> = lines.iter().take(MOST_LINES).collect();
            // Lines that read the same are paired in their order.
            lines.sort_by_key(|line| (&line.location.file, line.location.line));
            lines
        });
        let mut lines = Vec::new();
        for level in 0..4 {
            new.retain(|line| {
                let scores = old.iter().enumerate().filter_map(|(at, it)| {
                    Some((likeness(level, &line.location, &it.location)?, Reverse(at)))
                });
                let Some((_, Reverse(at))) = scores.max() else { return true };
                lines.push(Change::new(Some(line), Some(old.remove(at))));
                false
            });
        }
        lines.extend(new.into_iter().map(|line| Change::new(Some(line), None)));
        lines.extend(old.into_iter().map(|line| Change::new(None, Some(line))));
        lines.retain(|line| line.change_bytes != 0);
        lines.sort_by_key(|line| Reverse(line.change_bytes.unsigned_abs()));
        Self { file, bytes, old_bytes, lines }
    }
}

/// `None` unless two lines are the same at a level, each of which is laxer than the one before.
fn likeness(level: usize, new: &Location, old: &Location) -> Option<u32> {
    let name = |it: &Location| it.file.as_ref().and_then(|file| file.rsplit('/').next().map(String::from));
    let (is_in_function, has_source) = (new.function == old.function, new.source.is_some());
    let is_same = match level {
        0 => {
            is_in_function
                && new.source == old.source
                && name(new) == name(old)
                && (has_source || new.line == old.line)
        }
        1 => is_in_function && has_source && new.source == old.source,
        2 => has_source && new.source == old.source,
        _ => {
            let (new, old) = new.source.as_ref().zip(old.source.as_ref()).filter(|_| is_in_function)?;
            let has_target =
                new.split_once(" = ").is_some_and(|(target, _)| old.starts_with(&format!("{target} = ")));
            let likeness = strsim::sorensen_dice(new, old) + if has_target { LEAST_LIKENESS } else { 0.0 };
            return (likeness >= LEAST_LIKENESS).then_some((likeness * 1000.0) as u32);
        }
    };
    is_same.then_some(0)
}

impl Change {
    fn new(new: Option<&Line>, old: Option<&Line>) -> Self {
        let [bytes, old_bytes] = [new, old].map(|line| line.map_or(0, |line| line.bytes));
        Self {
            location: new.or(old).map(|line| line.location.clone()).unwrap_or_default(),
            old_line: old.and_then(|line| line.location.line),
            bytes,
            old_bytes,
            change_bytes: (bytes as i64).saturating_sub(old_bytes as i64),
        }
    }
}
