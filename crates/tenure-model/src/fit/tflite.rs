//! Picks among a TFLite model's divisions, by what their files really need.

use super::refusal;
use super::report::{Divided, FitReport, Tradeoff, spread};
use crate::content::Content;
use crate::error::Result;
use crate::splitting::{Division, divisions};
use crate::tflite::{Candidate, Tflite};
use crate::{Model, Options};

/// The share of the budget below which the search does not go at first.
const FLOOR: f64 = 0.5;
/// An estimate may be too high by this much, so divisions that seem not to fit are built too.
const DOUBT: f64 = 1.02;
const MAX_BUILDS: usize = 32;
/// How many of the smallest divisions are built to find the least size.
const SMALLEST: usize = 4;

pub fn fit(model: &Model, ram: u64, options: &Options) -> Result<(Content, FitReport)> {
    let tflite = Tflite::new(model, options)?;
    let original = tflite.original()?;
    let original_bytes = original.ram.ram_bytes;
    let (division, Candidate { content, ram: arena, changed }) =
        match original_bytes <= ram || tflite.obstacle.is_some() {
            true => (Division::default(), original),
            false => best(&tflite, ram)?,
        };
    let result = divided(&tflite, &division);
    if arena.ram_bytes > ram {
        let least_bytes = arena.ram_bytes.min(original_bytes);
        return Err(refusal::for_tflite(
            ram,
            least_bytes,
            &arena,
            tflite.obstacle.as_deref(),
            &result,
            options,
        ));
    }
    let report = FitReport::new(
        model,
        &content,
        [&divided(&tflite, &Division::default()), &result],
        [original_bytes, arena.ram_bytes],
    );
    Ok((content, FitReport { changed, arena: Some(arena), ..report }))
}

pub fn tradeoffs(model: &Model, options: &Options) -> Result<Vec<Tradeoff>> {
    let (tflite, whole) = (Tflite::new(model, options)?, Division::default());
    let tradeoff = |(division, bytes): &(Division, u64)| Tradeoff {
        unpriced: tflite.unpriced.clone(),
        ..Tradeoff::new(&divided(&tflite, &whole), &divided(&tflite, division), *bytes)
    };
    Ok(sizes(&tflite)?.iter().map(tradeoff).collect())
}

fn divided<'a>(tflite: &'a Tflite, division: &'a Division) -> Divided<'a> {
    Divided { network: &tflite.network, division, time: tflite.network.time() + division.cost.time }
}

/// The quickest file that fits, or else the smallest.
fn best(tflite: &Tflite, ram: u64) -> Result<(Division, Candidate)> {
    let budget = ram.saturating_sub(tflite.record_bytes) as f64;
    let frontier = divisions(&tflite.network, (budget * FLOOR) as u64);
    let rest = &frontier[frontier.partition_point(|division| division.bytes() as f64 > budget * DOUBT)..];
    // A plan alone may do, whatever the estimate says.
    for division in frontier[..1].iter().chain(rest.iter().filter(|it| !it.is_whole())).take(MAX_BUILDS) {
        let candidate = tflite.build(division)?;
        if candidate.ram.ram_bytes <= ram {
            return Ok((division.clone(), candidate));
        }
    }
    let found = sizes(tflite)?;
    let (division, _) = found.iter().find(|&&(_, bytes)| bytes <= ram).unwrap_or(&found[found.len() - 1]);
    Ok((division.clone(), tflite.build(division)?))
}

/// Divisions from the whole network to the smallest, each with less memory than the last.
fn sizes(tflite: &Tflite) -> Result<Vec<(Division, u64)>> {
    let mut found = Vec::<(Division, u64)>::new();
    for division in spread(divisions(&tflite.network, 0), |it| it.bytes() + tflite.record_bytes, SMALLEST) {
        let bytes = tflite.build(&division)?.ram.ram_bytes;
        if found.last().is_none_or(|&(_, least)| bytes < least) {
            found.push((division, bytes));
        }
    }
    Ok(found)
}
