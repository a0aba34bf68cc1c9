//! Predicts the resident memory of a session of ONNX Runtime, on the CPU and with the default options.
//!
//! `lowering` makes the graphs that the runtime would, `schedule` orders them and shares their buffers, and
//! `running` plays them on the `arena`.

mod arena;
mod graph;
mod inferred;
mod layouts;
mod loading;
mod lowering;
mod running;
mod schedule;

use super::analysis::{Design, Kernels, Outline, Source};
use crate::Session;
use crate::splitting::{Entry, Network};
pub use inferred::Inferred;
use loading::loading;
use lowering::Lowering;
use running::Play;
use schedule::Schedule;

/// A rewriting is stated this much larger, so that it seldom exceeds the size that it was fitted in.
const MARGIN: f64 = 1.04;
/// A small error in a size can cost the arena a region. So a rewriting is played with larger tensors too:
/// so many times as large, and with the result divided by this.
const EXCESSES: [(f64, f64); 3] = [(1.0, 1.0), (1.05, 1.0), (1.2, 1.15)];
/// The shares of an arena that are tried as a reservation. A little over half of a region takes all of it.
const RESERVED_SHARES: [u64; 4] = [2, 4, 8, 32];

pub struct Predictor<'a> {
    pub source: &'a Source<'a>,
    pub network: &'a Network,
    pub kernels: &'a Kernels,
    pub inferred: &'a Inferred,
}

impl Predictor<'_> {
    /// The model as it is, at best and at worst. Whether the arena's first request is a small one differs between loads.
    pub fn original(&self) -> [Session; 2] {
        let entries: Vec<_> = (0..self.network.steps.len()).map(Entry::Whole).collect();
        self.with_schedule(&entries, None, |schedule, session| {
            let play = |starts_small| Play { starts_small, ..Play::default() }.arena_bytes(schedule);
            let (large, small) = (play(false), play(true));
            [large.min(small), large.max(small)].map(|arena_bytes| Session { arena_bytes, ..session })
        })
    }

    /// A rewriting's session. Then that with the best reservation, and its bytes, if that helps and `is_near`.
    pub fn rewriting(
        &self,
        entries: &[Entry],
        design: Design,
        is_near: impl Fn(&Session) -> bool,
    ) -> Vec<(u64, Session)> {
        self.with_schedule(entries, Some(design), |schedule, session| {
            let is_wrapped = self.source.can_be_wrapped();
            let with = |reserved_bytes| {
                let has_patterns = !design.is_ort_only;
                let play =
                    |excess| Play { reserved_bytes, excess, has_patterns, is_wrapped, starts_small: true };
                let played =
                    EXCESSES.map(|(excess, divisor)| play(excess).arena_bytes(schedule) as f64 / divisor);
                let bytes = played.into_iter().fold(0.0, f64::max);
                (reserved_bytes, Session { arena_bytes: (bytes * MARGIN) as u64, ..session })
            };
            let (_, plain) = with(0);
            let shares = RESERVED_SHARES.iter().filter(|_| is_wrapped && is_near(&plain));
            let best = shares
                .map(|share| with(plain.arena_bytes.next_power_of_two() / share + 1))
                .min_by_key(|it| it.1.bytes());
            [(0, plain)].into_iter().chain(best.filter(|it| it.1.bytes() < plain.bytes())).collect()
        })
    }

    /// `work` gets the session without its arena. `design` is `None` for the model as it is.
    fn with_schedule<T>(
        &self,
        entries: &[Entry],
        design: Option<Design>,
        work: impl FnOnce(&Schedule, Session) -> T,
    ) -> T {
        let Self { source, network, kernels, inferred } = self;
        let outline = Outline::new(source, network, entries, design.unwrap_or_default());
        let main = Lowering::new(source, kernels, inferred, design).main(network, &outline, entries);
        let loading = loading(source, network, kernels, (entries, &outline), design.map(|it| it.copies));
        let stated = |bytes: f64| (bytes * if design.is_some() { MARGIN } else { 1.0 }) as u64;
        let total = |tensors: &[_]| tensors.iter().map(|&tensor| source.graph.bytes(tensor)).sum();
        let session = Session {
            input_bytes: total(&source.graph.subgraphs[0].inputs),
            model_bytes: stated(loading.held_bytes),
            loading_bytes: stated(loading.passing_bytes),
            arena_bytes: 0,
            output_bytes: total(&network.outputs),
            is_measured: false,
        };
        work(&Schedule::new(&main), session)
    }
}
