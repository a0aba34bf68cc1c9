//! Picks among the divisions, by what their files really need.

use crate::error::Result;
use crate::splitting::{Candidate, Division, Rewriter, Style, divisions};

/// The share of the budget below which the search does not go at first.
const FLOOR: f64 = 0.5;
/// An estimate may be too high by this much, so divisions that seem not to fit are built too.
const DOUBT: f64 = 1.02;
const MAX_BUILDS: usize = 32;
/// Where memory is only predicted, this much more time buys room for error, down to that share of the budget.
const HEADROOM_TIME: f64 = 0.02;
const HEADROOM: f64 = 0.6;
/// How many of the smallest divisions are built to find the least size.
const SMALLEST: usize = 4;
const TRADEOFFS: usize = 12;

pub type Built = (Division, Candidate);

/// The quickest file that fits, or else the smallest.
pub fn best(rewriter: &dyn Rewriter, ram: u64) -> Result<Built> {
    let budget = ram.saturating_sub(rewriter.overhead()) as f64;
    let frontier = divisions(rewriter.network(), (budget * FLOOR) as u64);
    let mut rest = &frontier[frontier.partition_point(|division| division.bytes() as f64 > budget * DOUBT)..];
    if rewriter.network().style == Style::DynamicLoop {
        rest = &rest[rest.partition_point(|division| division.bytes() as f64 > budget)..];
        let most =
            rest.first().map_or(0.0, |first| first.cost.time) + HEADROOM_TIME * rewriter.network().time();
        let affordable = rest.partition_point(|division| division.cost.time <= most).saturating_sub(1);
        rest = &rest
            [affordable.min(rest.partition_point(|division| division.bytes() as f64 > budget * HEADROOM))..];
    }
    // A plan alone may do, whatever the estimate says.
    for division in frontier[..1].iter().chain(rest.iter().filter(|it| !it.is_whole())).take(MAX_BUILDS) {
        let candidate = rewriter.build(division)?;
        if candidate.ram_bytes <= ram {
            return Ok((division.clone(), candidate));
        }
    }
    let found = tradeoffs(rewriter)?;
    let (division, _) = found.iter().find(|&&(_, bytes)| bytes <= ram).unwrap_or(&found[found.len() - 1]);
    Ok((division.clone(), rewriter.build(division)?))
}

/// Divisions from the whole network to the smallest, spread evenly, each with less memory than the last.
pub fn tradeoffs(rewriter: &dyn Rewriter) -> Result<Vec<(Division, u64)>> {
    let (frontier, mut found) = (divisions(rewriter.network(), 0), Vec::<(Division, u64)>::new());
    let size = |division: &Division| (division.bytes() + rewriter.overhead()) as f64;
    let step = (size(&frontier[frontier.len() - 1]) / size(&frontier[0])).powf(1.0 / TRADEOFFS as f64);
    for (at, division) in frontier.iter().enumerate() {
        if found.last().is_none_or(|(last, _)| size(division) <= size(last) * step)
            || at + SMALLEST >= frontier.len()
        {
            let bytes = rewriter.build(division)?.ram_bytes;
            if found.last().is_none_or(|&(_, least)| bytes < least) {
                found.push((division.clone(), bytes));
            }
        }
    }
    Ok(found)
}
