//! Runs a trace through one allocator: once touching every page, then many times for the calls alone.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tenure::Stats;
use tenure_formats::trace::Event;

use super::allocator::{Allocator, Blocks, Stop};
use super::process;
use super::wire::Program;
use crate::failure::Failure;
use crate::progress::Progress;

/// The rows after this many `step` rows are warm. The first usually ends the loading of a model.
const COLD_STEPS: usize = 3;
/// The rows up to this many `step` rows are the loading and the first iteration.
const FIRST_STEPS: usize = 2;
/// The calls alone are timed for this long, or for one pass.
const CALL_TIME: Duration = Duration::from_millis(100);
/// Reserved bytes are read at about this many rows.
const SAMPLES: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub allocator: String,
    /// Above what the process held before it began.
    pub peak_rss_bytes: Option<u64>,
    /// The same, and what RSS hid at the end of the trace.
    pub peak_physical_bytes: Option<u64>,
    #[serde(flatten)]
    pub whole: Cost,
    /// Each is `None` if the trace has too few steps.
    pub first_step: Option<Cost>,
    pub warm: Option<Cost>,
    pub nanoseconds_per_pair: Option<f64>,
    pub peak_reserved_bytes: Option<u64>,
    /// For tenure: rows, each with the most reserved since the one before.
    pub reserved: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub page_faults: Option<u64>,
    pub backend_calls: Option<Calls>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Calls {
    pub acquires: u64,
    pub releases: u64,
    pub moves: u64,
    pub moved_bytes: u64,
    pub stream_waits: u64,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self { block: None, failure }
    }
}

/// The clock and the counters at one moment.
struct Mark {
    time: Instant,
    faults: Option<u64>,
    stats: Option<Stats>,
}

impl Mark {
    fn now(allocator: &impl Allocator) -> Self {
        Self { stats: allocator.stats(), faults: process::page_faults(), time: Instant::now() }
    }

    fn since(&self, earlier: &Self) -> Cost {
        Cost {
            seconds: (self.time - earlier.time).as_secs_f64(),
            page_faults: self.faults.zip(earlier.faults).map(|(now, then)| now - then),
            backend_calls: self.stats.zip(earlier.stats).map(|(now, then)| Calls {
                acquires: now.backend_acquires - then.backend_acquires,
                releases: now.backend_releases - then.backend_releases,
                moves: now.backend_moves - then.backend_moves,
                moved_bytes: now.moved_bytes - then.moved_bytes,
                stream_waits: now.stream_waits - then.stream_waits,
            }),
        }
    }
}

pub fn run<A: Allocator>(
    label: &str,
    program: &Program,
    make: impl Fn() -> Result<A, Failure>,
) -> Result<Figures, Stop> {
    let progress = Progress::new(program.events.len() as u64, format!("replaying through {label}"));
    // Written, not merely zero, so that its pages are resident before the count begins.
    let table = || program.blocks.iter().map(|_| std::hint::black_box(None)).collect();
    let (live, resident) = (table(), process::resident_bytes());
    let mut blocks = Blocks::new(make()?, &program.blocks, live);

    let steps = program.events.iter().enumerate().filter(|(_, event)| **event == Event::Step);
    let allocates = |event: &Event| matches!(event, Event::Alloc(_));
    let first_until = steps.clone().map(|(row, _)| row).nth(FIRST_STEPS - 1);
    let warm_from = steps
        .map(|(row, _)| row)
        .nth(COLD_STEPS - 1)
        .filter(|&row| program.events[row..].iter().any(allocates));
    let (cold, warm) = program.events.split_at(warm_from.unwrap_or(program.events.len()));
    let (first, cold) = cold.split_at(first_until.unwrap_or(0));
    let mut touching_pass = |events: &[Event], done: usize| -> Result<Mark, Stop> {
        const ROWS_PER_UPDATE: usize = 256;
        for (index, chunk) in events.chunks(ROWS_PER_UPDATE).enumerate() {
            pass(&mut blocks, chunk, true)?;
            progress.set_position((done + index * ROWS_PER_UPDATE) as u64);
        }
        Ok(Mark::now(&blocks.allocator))
    };
    let (start, started) = (touching_pass(&[], 0)?, touching_pass(first, 0)?);
    let (warmed, end) = (touching_pass(cold, first.len())?, touching_pass(warm, first.len() + cold.len())?);
    let peak_rss_bytes =
        process::peak_resident_bytes().zip(resident).map(|(peak, before)| peak.saturating_sub(before));
    let peak_rss_bytes = peak_rss_bytes.filter(|_| blocks.allocator.is_on_host());

    let figures = Figures {
        allocator: label.to_owned(),
        peak_rss_bytes,
        peak_physical_bytes: peak_rss_bytes.and_then(|rss| Some(rss + process::hidden_bytes()?)),
        first_step: first_until.map(|_| started.since(&start)),
        whole: end.since(&start),
        warm: warm_from.map(|_| end.since(&warmed)),
        peak_reserved_bytes: blocks.allocator.peak_reserved_bytes(),
        nanoseconds_per_pair: time_calls(&mut blocks, program),
        reserved: Vec::new(),
    };
    drop(blocks);
    if end.stats.is_none() {
        return Ok(figures);
    }
    let reserved = sample_reserved(&mut Blocks::new(make()?, &program.blocks, table()), program)?;
    Ok(Figures { reserved, ..figures })
}

#[inline]
fn pass<A: Allocator>(blocks: &mut Blocks<'_, A>, events: &[Event], touch: bool) -> Result<(), Stop> {
    for event in events {
        match *event {
            Event::Alloc(block) => blocks.allocate(block, touch)?,
            Event::Free(block) => blocks.free(block),
            Event::Step => {}
        }
    }
    Ok(())
}

/// `None` if the trace allocates nothing, or a later pass does not fit the limit.
fn time_calls<A: Allocator>(blocks: &mut Blocks<'_, A>, program: &Program) -> Option<f64> {
    blocks.free_all();
    let (start, mut pairs) = (Instant::now(), 0);
    while start.elapsed() < CALL_TIME && !program.blocks.is_empty() {
        pass(blocks, &program.events, false).ok()?;
        blocks.free_all();
        pairs += program.blocks.len();
    }
    (pairs > 0).then(|| start.elapsed().as_secs_f64() * 1e9 / pairs as f64)
}

/// A pass of its own through a new pool, because reading the figures would disturb the timing.
fn sample_reserved<A: Allocator>(
    blocks: &mut Blocks<'_, A>,
    program: &Program,
) -> Result<Vec<(usize, u64)>, Stop> {
    let (mut samples, mut row, mut peak) = (Vec::new(), 0, 0);
    for chunk in program.events.chunks(program.events.len().div_ceil(SAMPLES).max(1)) {
        pass(blocks, chunk, false)?;
        row += chunk.len();
        let stats = blocks.allocator.stats().unwrap_or_default();
        let most =
            if stats.peak_reserved_bytes > peak { stats.peak_reserved_bytes } else { stats.reserved_bytes };
        peak = stats.peak_reserved_bytes;
        samples.push((row, most as u64));
    }
    Ok(samples)
}
