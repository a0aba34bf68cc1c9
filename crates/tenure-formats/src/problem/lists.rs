//! The cells that hold lists, with spaces between entries: gaps and overlaps.

use std::borrow::Cow;

use tenure_plan::Gap;

/// Reads `a-b` or `a-b@low:high`. `extra` is 1 where `b` is inclusive.
pub fn parse_gap(text: &str, extra: i64) -> Option<Gap> {
    let (time, bytes) = text.split_once('@').unwrap_or((text, "0:0"));
    // The first character may be a minus sign.
    let dash = 1 + time.get(1..)?.find('-')?;
    let (start, end) = (time[..dash].parse().ok()?, time[dash + 1..].parse::<i64>().ok()?);
    let (low, high) = bytes.split_once(':')?;
    Some(Gap::using(start..end.checked_add(extra)?, low.parse().ok()?..high.parse().ok()?))
}

pub fn format_gap(gap: &Gap) -> String {
    let (time, used) = (gap.time(), gap.used());
    let window = if used.is_empty() { String::new() } else { format!("@{}:{}", used.start, used.end) };
    format!("{}-{}{window}", time.start, time.end)
}

/// Reads `ID@DISTANCE`.
pub fn parse_overlap(text: &str) -> Option<(String, u64)> {
    let (id, distance) = text.rsplit_once('@')?;
    Some((id.replace("%20", " ").replace("%25", "%"), distance.parse().ok()?))
}

pub fn format_overlap(id: &str, distance: u64) -> String {
    format!("{}@{distance}", id.replace('%', "%25").replace(' ', "%20"))
}

pub fn entries(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(' ').filter(|entry| !entry.is_empty())
}

/// Text as a cell that any reader takes for one piece of text.
pub fn cell(text: &str) -> Cow<'_, str> {
    if text.contains([',', ';', '|', '\t', '"', '\n', '\r', '#']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text.into()
    }
}
