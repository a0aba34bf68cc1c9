//! Which of several tiles to try first.

use super::skyline::Skyline;
use crate::solve::item::Span;
use crate::solve::random::Random;

pub struct Taste {
    /// For each order of preference, each tile's place in it, from 0 to 1.
    ranks: [Vec<f32>; 3],
    /// Each tile's appeal until the next restart.
    appeal: Vec<f32>,
    /// How much a snug fit adds to that.
    fit_weight: f32,
}

impl Taste {
    pub fn new(skyline: &Skyline) -> Self {
        let tiles = skyline.spans.len();
        let traits: Vec<_> = (skyline.spans.iter().zip(&skyline.sizes))
            .map(|(span, &size)| {
                let tightness = -skyline.rooms[span.range()].iter().min().unwrap_or(&0);
                [tightness, span.len().into(), (size as i64).saturating_mul(span.len().into())]
            })
            .collect();
        let rank_by = |key: fn([i64; 3]) -> [i64; 3]| {
            let mut order: Vec<_> = (0..tiles).collect();
            order.sort_by_key(|&tile| key(traits[tile]));
            let mut ranks = vec![0.0; tiles];
            order.iter().enumerate().for_each(|(rank, &tile)| ranks[tile] = rank as f32 / tiles as f32);
            ranks
        };
        let ranks = [
            rank_by(|[tightness, length, area]| [tightness, length, area]),
            rank_by(|[tightness, length, area]| [length, area, tightness]),
            rank_by(|[tightness, length, area]| [area, length, tightness]),
        ];
        Self { ranks, appeal: vec![0.0; tiles], fit_weight: 0.0 }
    }

    pub fn redraw(&mut self, random: &mut Random) {
        let ranks = &self.ranks[random.below(self.ranks.len())];
        let noise = random.pick(&[0.0, 0.1, 0.3]);
        for (appeal, rank) in self.appeal.iter_mut().zip(ranks) {
            *appeal = rank + noise * random.fraction();
        }
        self.fit_weight = random.pick(&[0.1, 0.4]);
    }

    pub fn favourite(
        &self,
        skyline: &Skyline,
        valley: Span,
        tiles: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let [left, right] = skyline.walls(valley);
        let appeal = |tile: usize| {
            let span = skyline.spans[tile];
            let top = skyline.floors[span.start as usize] + skyline.sizes[tile];
            let fit = |meets: bool, boundary: u32, sides: [u64; 2]| match (meets, sides) {
                (false, _) => 0.0,
                (_, [u64::MAX, _] | [_, u64::MAX]) => 1.0,
                (_, [before, after]) => {
                    3.0 - 0.5 * tiles_to_level(skyline, tile, boundary, before as i64 - after as i64)
                }
            };
            let fit = fit(span.start == valley.start, span.start, [left, top])
                + fit(span.end == valley.end, span.end, [top, right]);
            (self.appeal[tile] + self.fit_weight * fit, tile)
        };
        tiles.map(appeal).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, tile)| tile)
    }
}

/// How few more tiles, starting or ending at a boundary, would level a `step` down across it; 4 if
/// three will not. Until it is level, whatever crosses there leaves a hole.
fn tiles_to_level(skyline: &Skyline, placed: usize, boundary: u32, step: i64) -> f32 {
    const LOOKED_AT: usize = 10;
    if step == 0 {
        return 0.0;
    }
    let starting =
        skyline.index.starting_in(Span { start: boundary, end: boundary + 1 }).map(|tile| (tile, 1));
    let before = skyline.index.covering(boundary as usize - 1);
    let ending = before.filter(|&tile| skyline.spans[tile].end == boundary).map(|tile| (tile, -1));
    let open = starting.chain(ending).filter(|&(tile, _)| tile != placed && !skyline.is_placed(tile));
    let (mut rises, mut fewest) = ([0; LOOKED_AT], 4.0f32);
    for (count, (tile, sign)) in open.take(LOOKED_AT).enumerate() {
        rises[count] = sign * skyline.sizes[tile] as i64;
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
