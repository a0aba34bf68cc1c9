//! Seeded problems.

use tenure_plan::{Buffer, Gap, Problem};

pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1)
    }

    /// A number in `0..end`.
    pub fn below(&mut self, end: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % end
    }

    pub fn one_in(&mut self, chances: u64) -> bool {
        self.below(chances) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

#[derive(Clone, Copy, Default)]
pub struct Features {
    pub alignments: bool,
    pub pins: bool,
    pub children: bool,
    pub overlaps: bool,
    pub gaps: bool,
}

/// A problem small enough for brute force. Its pins may contradict each other.
pub fn tiny(seed: u64, features: Features) -> Problem {
    let dice = &mut Dice::new(seed);
    let mut problem = Problem::new();
    let alignments = dice.pick(&[&[1, 1, 2, 3, 4][..], &[2, 4], &[4], &[1, 1, 1, 2]]);
    let scale = dice.pick(&[1, 1, 1, 2]);
    let roots = 3 + dice.below(5) as usize;
    for index in 0..roots {
        let (start, length, size) =
            (dice.below(7) as i64 - 2, 1 + dice.below(4) as i64, scale * dice.below(6));
        let alignment = if features.alignments { dice.pick(alignments) } else { 1 };
        let mut buffer =
            Buffer::new(format!("b{index}"), start..start + length, size).with_alignment(alignment);
        if features.pins && dice.one_in(5) {
            buffer = buffer.with_pin(alignment * dice.below(10 / alignment));
        } else if dice.one_in(8) {
            buffer = buffer.with_hint(dice.below(12));
        }
        if features.gaps && dice.one_in(2) {
            let from = start + dice.below(length as u64) as i64;
            let to = from + 1 + dice.below((start + length - from) as u64) as i64;
            let low = dice.below(size + 1);
            buffer = buffer.with_gap(Gap::using(from..to, low..low + dice.below(size - low + 1)));
        }
        problem.add(buffer).unwrap();
    }
    for index in 0..if features.children { dice.below(4) } else { 0 } {
        let parent = dice.below(problem.buffers().len() as u64) as usize;
        let room = problem.buffers()[parent].size();
        let (start, offset) = (dice.below(7) as i64 - 2, dice.below(room + 1));
        let mut child = Buffer::new(format!("c{index}"), start..start + 2, dice.below(room - offset + 1));
        if parent < roots && offset % 2 == 0 && dice.one_in(2) {
            child = child.with_alignment(2);
        } else if features.pins && dice.one_in(6) {
            child = child.with_pin(offset + dice.below(6));
        }
        let child = problem.add(child).unwrap();
        problem.nest(child, parent, offset).unwrap();
    }
    for first in 0..roots {
        for second in 0..first {
            if features.overlaps && dice.one_in(4) {
                let (below, above) = dice.pick(&[(first, second), (second, first)]);
                problem.permit_overlap(below, above, dice.below(4)).unwrap();
            }
        }
    }
    problem
}

/// Independent lifetimes and sizes, about 20 of them live at a time.
pub fn scattered(seed: u64, count: u64) -> Vec<Buffer> {
    let dice = &mut Dice::new(seed);
    let buffer = |index: u64| {
        let start = dice.below(count) as i64;
        Buffer::new(index.to_string(), start..start + 1 + dice.below(40) as i64, 1 + dice.below(5000))
    };
    (0..count).map(buffer).collect()
}

/// Rectangles dropped into the lowest hole of a strip until it is exactly full, so that the
/// optimum is `height` and leaves no byte unused. Each comes with its offset.
pub fn brickwork(seed: u64, length: usize, height: u64) -> Vec<(Buffer, u64)> {
    let dice = &mut Dice::new(seed);
    let (mut tops, mut bricks) = (vec![0; length], Vec::new());
    while let Some(start) = (0..length).min_by_key(|&time| tops[time]).filter(|&time| tops[time] < height) {
        let floor = tops[start];
        let width = tops[start..].iter().take_while(|&&top| top == floor).count();
        let end = start + width.min(1 + dice.below(length as u64 / 2) as usize);
        let walls = [start.checked_sub(1).map(|time| tops[time]), tops.get(end).copied()];
        let flush = walls.into_iter().flatten().filter(|&top| top > floor).min().filter(|_| !dice.one_in(4));
        let top = flush.unwrap_or(floor + 1 + dice.below(height / 4)).min(height);
        tops[start..end].fill(top);
        bricks.push((Buffer::new(bricks.len().to_string(), start as i64..end as i64, top - floor), floor));
    }
    bricks
}

/// Too tight and too large for any search to finish.
pub fn endless() -> Problem {
    let dice = &mut Dice::new(7);
    problem_of(brickwork(7, 300, 100_000).into_iter().flat_map(|(brick, _)| {
        let (time, thin) = (brick.lifetime(), brick.size() / 3);
        let sizes = [thin + dice.below(50), brick.size() - thin];
        [0, 1].map(|half| {
            Buffer::new(format!("{}.{half}", brick.name()), time.start..time.end + half, sizes[half as usize])
        })
    }))
}

pub fn problem_of(buffers: impl IntoIterator<Item = Buffer>) -> Problem {
    let mut problem = Problem::new();
    for buffer in buffers {
        problem.add(buffer).unwrap();
    }
    problem
}
