//! The value ordering: which of several buffers to try first.

use super::skyline::Skyline;
use crate::solve::item::Span;
use crate::solve::random::Random;

pub struct ValueOrdering {
    /// Each buffer's rank, from 0 to 1, by tightness, by length and by area.
    ranks: [Vec<f32>; 3],
    /// Each buffer's rank in one of those, plus noise. Drawn again at each restart.
    scores: Vec<f32>,
    /// The weight of the bonus for meeting a valley's walls and ending level with them.
    fit_weight: f32,
}

impl ValueOrdering {
    pub fn new(skyline: &Skyline) -> Self {
        let buffers = skyline.spans.len();
        let features: Vec<_> = (skyline.spans.iter().zip(&skyline.sizes))
            .map(|(span, &size)| {
                let tightness = -skyline.start_limits[span.range()].iter().min().unwrap_or(&0);
                [tightness, span.len().into(), (size as i64).saturating_mul(span.len().into())]
            })
            .collect();
        let rank_by = |key: fn([i64; 3]) -> [i64; 3]| {
            let mut order: Vec<_> = (0..buffers).collect();
            order.sort_by_key(|&buffer| key(features[buffer]));
            let mut ranks = vec![0.0; buffers];
            for (rank, &buffer) in order.iter().enumerate() {
                ranks[buffer] = rank as f32 / buffers as f32;
            }
            ranks
        };
        let ranks = [
            rank_by(|[tightness, length, area]| [tightness, length, area]),
            rank_by(|[tightness, length, area]| [length, area, tightness]),
            rank_by(|[tightness, length, area]| [area, length, tightness]),
        ];
        Self { ranks, scores: vec![0.0; buffers], fit_weight: 0.0 }
    }

    pub fn randomise(&mut self, random: &mut Random) {
        let ranks = &self.ranks[random.below(self.ranks.len())];
        let noise = random.pick(&[0.0, 0.1, 0.3]);
        for (score, rank) in self.scores.iter_mut().zip(ranks) {
            *score = rank + noise * random.fraction();
        }
        self.fit_weight = random.pick(&[0.1, 0.4]);
    }

    pub fn best(
        &self,
        skyline: &Skyline,
        valley: Span,
        buffers: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let [left, right] = skyline.walls(valley);
        let score = |buffer: usize| {
            let span = skyline.spans[buffer];
            let top = skyline.floors[span.start as usize] + skyline.sizes[buffer];
            let fit = |meets: bool, boundary: u32, sides: [u64; 2]| match (meets, sides) {
                (false, _) => 0.0,
                (_, [u64::MAX, _] | [_, u64::MAX]) => 1.0,
                (_, [before, after]) => {
                    3.0 - 0.5 * buffers_to_level(skyline, buffer, boundary, before as i64 - after as i64)
                }
            };
            let fit = fit(span.start == valley.start, span.start, [left, top])
                + fit(span.end == valley.end, span.end, [top, right]);
            (self.scores[buffer] + self.fit_weight * fit, buffer)
        };
        buffers.map(score).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, buffer)| buffer)
    }
}

/// The fewest unplaced buffers that start or end at a boundary, and whose sizes cancel a `step` in the
/// skyline there; 4 if three cannot. A buffer that is placed across a step leaves a hole beneath it.
fn buffers_to_level(skyline: &Skyline, placed: usize, boundary: u32, step: i64) -> f32 {
    const LOOKED_AT: usize = 10;
    if step == 0 {
        return 0.0;
    }
    let starting =
        skyline.index.starting_in(Span { start: boundary, end: boundary + 1 }).map(|buffer| (buffer, 1));
    let before = skyline.index.covering(boundary as usize - 1);
    let ending = before.filter(|&buffer| skyline.spans[buffer].end == boundary).map(|buffer| (buffer, -1));
    let open = starting.chain(ending).filter(|&(buffer, _)| buffer != placed && !skyline.is_placed(buffer));
    let (mut rises, mut fewest) = ([0; LOOKED_AT], 4.0f32);
    for (count, (buffer, sign)) in open.take(LOOKED_AT).enumerate() {
        rises[count] = sign * skyline.sizes[buffer] as i64;
        let (earlier, rest) = (&rises[..count], step - rises[count]);
        if rest == 0 {
            return 1.0;
        } else if earlier.contains(&rest) {
            fewest = 2.0;
        } else if (0..count).any(|at| earlier[..at].contains(&(rest - earlier[at]))) {
            fewest = fewest.min(3.0);
        }
    }
    fewest
}
